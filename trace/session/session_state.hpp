#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include <reel/session.hpp>

#include "core/recent.hpp"
#include "core/slot.hpp"
#include "trace/plan/plan.hpp"

namespace reel::detail {

class SessionState {
 public:
  // A live session, a tracer's, uses the values that the graph's variables hold themselves.
  SessionState(std::shared_ptr<GraphState> graph, const SessionOptions& options, bool live)
      : graph_(std::move(graph)), options_(options), live_(live) {}

  std::vector<Tensor> run(std::span<const Fetch> fetches, const Feeds& feeds);

  // The handle on this session's value of a variable.
  Tensor resolve(const Tensor& handle);

 private:
  using Key = SmallVector<std::int64_t, 32>;

  std::optional<Endpoint> locate(const Fetch& fetch) const;
  static Tensor outside_value(const Fetch& fetch);
  Tensor fitted(const Tensor& value, Endpoint target) const;

  std::shared_ptr<GraphState> graph_;
  SessionOptions options_;
  bool live_;
  std::mutex handles_mutex_;
  std::unordered_map<const Slot*, Tensor> handles_;
  Recent<Key, const Plan, 64> plans_;
};

}  // namespace reel::detail
