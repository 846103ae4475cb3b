#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include <reel/session.hpp>

#include "base/fork.hpp"
#include "core/slot.hpp"
#include "trace/plan/plan.hpp"

namespace reel::detail {

// Fetches and fed targets, looked up.
struct PreparedRun {
  std::shared_ptr<SessionState> session;
  std::optional<std::chrono::milliseconds> timeout;
  std::vector<Endpoint> fetches{};
  std::vector<std::pair<std::size_t, Fetch>> outside{};  // fetches with no node, by their places
  Tensors targets{};
  PlanKey key{};  // for all of this
};

class SessionState : public std::enable_shared_from_this<SessionState> {
 public:
  // A live graph's session uses the values that the graph's variables hold themselves.
  SessionState(std::shared_ptr<GraphState> graph, const SessionOptions& options);

  const std::shared_ptr<GraphState>& graph() const { return graph_; }
  std::vector<std::string> devices() const;

  // To be followed by `add_target` for each feed.
  PreparedRun prepare(std::span<const Fetch> fetches, const RunOptions& options);
  void add_target(PreparedRun& prepared, const Fetch& target) const;
  std::vector<Tensor> run(const PreparedRun& prepared, std::span<const Tensor> values);
  // `feeds` fit their targets.
  std::string explain(const PreparedRun& prepared, std::span<const Tensor> feeds);

  // Warns once if the graph has grown before each of many runs.
  void watch_growth();

  // The handle on this session's value of a variable.
  Tensor resolve(const Tensor& handle);
  Tensor value_of(const Variable& variable);

  void close();
  // They hold on to constants.
  void forget_plans() { plans_.clear(); }
  bool is_closed() const { return closed_; }

 private:
  void require_not_closed() const;
  void require_devices() const;
  Tensor outside_value(const Fetch& fetch);
  inline std::shared_ptr<const Plan> plan_for(const PreparedRun& prepared,
                                              std::span<const Tensor> feeds);

  std::shared_ptr<GraphState> graph_;
  SessionOptions options_;
  std::atomic<bool> closed_ = false;
  int last_size_ = 0;  // this and the next are guarded by the graph's lock
  int growing_runs_ = 0;
  Mutex handles_mutex_;
  std::unordered_map<const Slot*, Tensor> handles_;
  PlanCache<Plan> plans_;
};

}  // namespace reel::detail
