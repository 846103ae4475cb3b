// What can end a run early.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <utility>

#include "base/fail.hpp"

namespace reel::detail {

// While it lives, the plans that this thread runs, and their waits, heed it.
class Interruption {
 public:
  using Clock = std::chrono::steady_clock;

  Interruption(const std::atomic<bool>& closed, std::optional<std::chrono::milliseconds> timeout)
      : closed_(closed),
        timeout_(timeout),
        start_(timeout ? Clock::now() : Clock::time_point()),
        outer_(std::exchange(current_, this)) {}
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption() { current_ = outer_; }

  static bool has_deadline() { return current_ != nullptr && current_->timeout_; }

  // Throws if the run is to end.
  static void check() {
    if (current_ == nullptr) return;
    for (const Interruption* each = current_; each != nullptr; each = each->outer_) {
      if (each->closed_) fail<Cancelled>("the session was closed during the run");
    }
    if (current_->timeout_ && std::chrono::ceil<std::chrono::milliseconds>(
                                  Clock::now() - current_->start_) > *current_->timeout_) {
      fail<DeadlineExceeded>("the run took more than its timeout of {} ms",
                             current_->timeout_->count());
    }
  }

 private:
  [[gnu::tls_model(
      "initial-exec")]] static inline constinit thread_local const Interruption* current_ = nullptr;

  const std::atomic<bool>& closed_;
  std::optional<std::chrono::milliseconds> timeout_;
  Clock::time_point start_;
  const Interruption* outer_;
};

}  // namespace reel::detail
