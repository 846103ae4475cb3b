#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace reel {

/// A line on standard output that shows how far a loop has come. On a terminal it is redrawn as the
/// loop runs; elsewhere only its last state is written.
class ProgressBar {
 public:
  /// A bar for `total` steps, which starts its clock.
  ProgressBar(std::string label, std::int64_t total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  /// Ends the line.
  ~ProgressBar();

  /// Counts one step, and shows `note` after the bar.
  void step(std::string_view note = {});

  /// The label, bar, count, time per step and note.
  std::string text() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  std::string note_;
  std::int64_t total_;
  std::int64_t done_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point stepped_ = start_;
  Clock::time_point drawn_ = start_;
};

}  // namespace reel
#pragma GCC visibility pop
