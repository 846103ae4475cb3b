#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/lru_cache.hpp"
#include "core/placement.hpp"
#include "trace/plan/executor.hpp"

namespace reel::detail {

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

// Small plans for a few hundred shapes in turn are all kept, from the second turn on.
template <class Value>
using PlanCache = LruCache<PlanKey, const Value, 64, 64 << 20>;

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
  // The same, for as many of the first fetches as there are `results`. It may empty those
  // of the feeds that are `donated`, and write over their buffers.
  void run(std::span<const Tensor> feeds, std::span<Tensor> results,
           const std::span<Tensor>& donated = {}) const;

  const Schedule& schedule() const { return schedule_; }
  // About what it holds between runs.
  std::size_t bytes() const;

 private:
  const Plan& unfused() const;
  const Plan& successor() const;
  bool execute_guessing(std::span<const Tensor> feeds, std::span<Tensor> results) const;

  const GraphState& graph_;
  Request request_;
  Schedule schedule_;
  Executor executor_;
  std::unique_ptr<Guesser> guesser_;  // null if there is nothing to guess
  mutable std::once_flag unfused_once_;
  mutable std::unique_ptr<const Plan> unfused_;  // for a NanCheck, which names a single op
  mutable std::atomic<bool> is_outdated_ = false;
  mutable std::once_flag successor_once_;
  mutable std::unique_ptr<const Plan> successor_;  // for where the variables are now
};

}  // namespace reel::detail
