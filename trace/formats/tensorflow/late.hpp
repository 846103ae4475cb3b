// Nodes whose rule is followed as the graph runs, when all ranks and values are known. So a rule
// that fails for good fails only the runs that need it.
#pragma once

#include <functional>

#include "core/primitive.hpp"
#include "trace/formats/tensorflow/stored_graph.hpp"

namespace reel::detail {

struct LateOp {
  std::function<Tensors(Inputs)> compute;
  Specs outputs;
  std::shared_ptr<const StoredNode> stored{};  // null for a gradient
};

struct LateAttributes {
  std::shared_ptr<const LateOp> op;
  bool operator==(const LateAttributes&) const = default;
};

// There must be an input and an output.
Tensors apply_late(LateOp op, const std::vector<Tensor>& inputs, bool updates);

}  // namespace reel::detail
