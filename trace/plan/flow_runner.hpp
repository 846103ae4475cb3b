// Runs a branch or a loop. Each block is planned when it first runs, for the shapes that it gets.
#pragma once

#include <array>

#include "trace/plan/plan.hpp"

namespace reel::detail {

class FlowRunner {
 public:
  // How an input of the node arrives. One that is not needed has neither.
  struct Binding {
    int position =
        -1;  // among the inputs of `run`; for a handle, that of a value fed for its reads
    Tensor constant{};  // its value or handle, if that is the same on every run
  };

  // `flow` must outlive it.
  FlowRunner(const Flow& flow, std::vector<bool> outputs, std::vector<Binding> bindings,
             bool optimize, int most_gpus = INT_MAX);

  // Gives the outputs that are needed.
  Tensors run(Inputs inputs);

 private:
  struct BlockPlans {
    Request request;               // with the shapes that were recorded
    std::vector<std::size_t> fed;  // the input of the node behind each feed
    std::size_t results = 0;       // the first fetches; the collected ones follow
    std::size_t collected = 0;
    PlanCache<Plan> by_shapes;
  };

  class Passes;

  const Flow& flow_;
  std::vector<bool> outputs_;
  std::vector<Binding> bindings_;
  std::array<BlockPlans, 2> blocks_;
};

struct RunnerAttributes {
  std::shared_ptr<FlowRunner> runner;
  bool operator==(const RunnerAttributes&) const = default;
};

// The primitive that stands for a node of this kind in a plan. It has RunnerAttributes.
const Primitive& flow_step(const Primitive& node_kind);

// Whether that is a branch with effects.
bool is_branch(const Primitive& step);

}  // namespace reel::detail
