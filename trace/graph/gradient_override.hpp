// Nodes that give their first inputs back, but with a gradient rule of their own.
#pragma once

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// What `custom_gradient` records.
extern const Primitive custom_gradient_op;

// The same for any number of results: (results..., what else the rule needs...) -> results.
extern const Primitive gradient_override_op;

using BackwardRule = std::function<void(Backward&)>;

struct OverrideAttributes {
  std::size_t results;
  // It takes the results from the node's outputs, and not from its inputs.
  std::shared_ptr<const BackwardRule> rule;
  bool may_capture = false;  // it is a user's, so it may use tensors that are not inputs
  bool operator==(const OverrideAttributes&) const = default;
};

inline bool has_own_gradient(const Node& node) {
  return node.primitive == &custom_gradient_op || node.primitive == &gradient_override_op;
}

// The first `results` of `inputs`, with `rule` as their gradient.
Tensors with_gradient(const Tensors& inputs, std::size_t results, BackwardRule rule);

// A rule that throws Unimplemented with `reason`.
BackwardRule refused_gradient(std::string reason);

// The ops of such a node's rule, as a graph whose arguments are placeholders.
struct RecordedRule {
  struct Capture {
    Tensor outer;  // a tensor of another graph, or the handle of a variable that the rule reads
    Tensor argument;
  };

  // What the graph needs to compute for the gradients.
  std::vector<Endpoint> roots() const;

  std::shared_ptr<GraphState> graph;
  Tensors inputs;    // the first stand for the outputs too
  Tensors upstream;  // for each output
  std::vector<Capture> captures;
  Tensors gradients;  // for each input; undefined where there is none
};

// Nothing if the rule throws, looks at values, or has an effect.
std::optional<RecordedRule> record_rule(const Primitive& primitive, Attributes attributes,
                                        std::span<const Tensor> inputs, std::size_t results);

// Copies of tensors, by the ids of their originals.
using CopiedTensors = std::unordered_map<std::uint64_t, Tensor>;

// Whether `node` has a rule that may use tensors besides its inputs.
bool may_capture(const Node& node);

// For a copy of such a node: its rule, using the copies of what it captures. `copies` is first read
// when a gradient is asked for.
OverrideAttributes copied_rule(const Node& node, std::shared_ptr<const CopiedTensors> copies);

}  // namespace reel::detail
