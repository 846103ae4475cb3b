// Nodes whose rule is followed as the graph runs, when all ranks and values are known. So a rule
// that fails for good fails only the runs that need it.
#pragma once

#include <functional>

#include "trace/graph/foreign.hpp"

namespace reel::detail {

struct LateOp {
  std::function<Tensors(Inputs)> compute;
  Specs outputs;
  std::shared_ptr<const NodeOfFile> stored{};  // null for a gradient
};

struct LateAttributes {
  std::shared_ptr<const LateOp> op;
  bool operator==(const LateAttributes&) const = default;
};

// A late op as ordinary nodes, in a graph of their own.
struct Trial {
  std::shared_ptr<GraphState> graph;
  Tensors stand_ins{};  // a placeholder for each input that has no value
  Tensors results{};
};

// Nothing if its rule fails, or needs more than is known of `inputs`.
std::optional<Trial> try_late(const LateOp& op, Inputs inputs);

// There must be an input and an output.
Tensors apply_late(LateOp op, const std::vector<Tensor>& inputs, bool updates);

}  // namespace reel::detail
