// Recording branches and loops as nodes. A recorder must be open.
#pragma once

#include <functional>
#include <vector>

#include "core/flow.hpp"

namespace reel::detail {

extern const Primitive while_op;
extern const Primitive stateless_while_op;

struct BlockResults {
  std::vector<Tensor> results;
  std::vector<Tensor> collected{};
};

struct BlockRecipe {
  std::function<BlockResults(Subgraph&, std::span<const Tensor> carried)> fill;
  ForwardBlock forward{};
};

struct LoopRecipe {
  Tensor limit;  // an int64 scalar
  std::vector<Tensor> initial;
  std::vector<Shape> shapes;  // that the carried values keep
  bool stops_early = false;
  bool reverse = false;
};

struct FlowResults {
  std::vector<Tensor> results;
  Tensor taken;                            // which branch, or how many passes
  std::vector<std::vector<Tensor>> lists;  // by block, for what its recipe collected
  const Flow* flow;
};

// The name and the dependencies of a node.
struct NodeLabel {
  std::string_view name;
  std::vector<Operation> after{};
};

FlowResults record_branches(const Tensor& condition, const BlockRecipe& if_true,
                            const BlockRecipe& if_false, const NodeLabel& label);

FlowResults record_loop(const LoopRecipe& loop, const BlockRecipe& body, const NodeLabel& label);

// Throws unless `next` can take the place of a carried value of this type and shape.
void require_carried(const Tensor& next, const Spec& spec, std::size_t position);

void flow_gradient(Backward& b);

}  // namespace reel::detail
