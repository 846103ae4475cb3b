#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/fork.hpp"
#include "core/placement.hpp"
#include "trace/plan/schedule.hpp"

namespace reel::detail {

class Execution;
class Guesser;

using PlanKey = SmallVector<std::int64_t, 32>;

// Adds what a plan takes for granted of its feeds: their shapes and devices.
[[gnu::always_inline]] inline void add_shapes(PlanKey& key, std::span<const Tensor> feeds) {
  for (const Tensor& feed : feeds) {
    const Shape& shape = feed.shape();
    key.push_back(shape.rank() | key_of(feed.device()) << 32);
    for (const std::int64_t extent : shape) key.push_back(extent);
  }
}

// `result`, or a copy if it is a view that would keep much more than itself alive. Nothing is told.
Tensor trimmed(Tensor result);

// A request, compiled. Any number of threads may run it at once.
class Plan {
 public:
  // The graph must outlive the plan.
  Plan(const GraphState& graph, const Request& request);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  // `feeds` have the types and shapes of the request's. Tapes and recorders see nothing.
  std::vector<Tensor> run(std::span<const Tensor> feeds) const;
  // The same, for as many of the first fetches as there are `results`.
  void run(std::span<const Tensor> feeds, std::span<Tensor> results) const;

  const Schedule& schedule() const { return schedule_; }

 private:
  const Plan& unfused() const;
  const Plan& successor() const;
  // True if a variable was not on the device that it was planned for.
  bool execute(std::span<const Tensor> feeds, std::span<Tensor> results, Guesses* seen) const;
  bool execute_guessing(std::span<const Tensor> feeds, std::span<Tensor> results) const;

  const GraphState& graph_;
  Request request_;
  Schedule schedule_;
  std::unique_ptr<Guesser> guesser_;  // null if there is nothing to guess
  mutable std::once_flag unfused_once_;
  mutable std::unique_ptr<const Plan> unfused_;  // for a NanCheck, which names a single op
  mutable std::atomic<bool> is_outdated_ = false;
  mutable std::once_flag successor_once_;
  mutable std::unique_ptr<const Plan> successor_;  // for where the variables are now
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<Execution>> idle_;
};

}  // namespace reel::detail
