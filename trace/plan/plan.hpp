#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "trace/plan/schedule.hpp"

namespace reel::detail {

class Execution;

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

  const Schedule& schedule() const { return schedule_; }

 private:
  Schedule schedule_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Execution>> idle_;
};

}  // namespace reel::detail
