// Structured control flow: nodes that own subgraphs.
#pragma once

#include <memory>
#include <vector>

#include "core/recorder.hpp"

namespace reel::detail {

// A branch or a loop body.
class Subgraph {
 public:
  // Something from around it that it uses.
  struct Capture {
    Tensor outer;
    Tensor argument;
    bool by_element;  // `outer` is a list, and the argument is its item for this pass
    bool is_update;   // `outer` is the result of a graph's assignment
  };

  Subgraph() = default;
  Subgraph(const Subgraph&) = delete;
  Subgraph& operator=(const Subgraph&) = delete;
  virtual ~Subgraph() = default;

  // An argument that a loop carries from pass to pass.
  virtual Tensor add_argument(const Spec& spec) = 0;
  // Its own tensor for any that it may use.
  virtual Tensor capture(const Tensor& tensor) = 0;
  virtual Tensor element_of(const Tensor& list, const Spec& spec) = 0;

  // All that may differ between passes and that no capture gives.
  virtual std::vector<Tensor> intermediates() const = 0;
  virtual void visit_own_ancestors(std::span<const Tensor> targets,
                                   const CallVisitor& visit) const = 0;
  virtual bool has_effects() const = 0;

  std::vector<Capture> captures;
  std::vector<Operation> outer_dependencies;  // what its nodes run after
};

// The attributes of an If or a While.
//
// Input 0 is the condition, or the most passes. A loop's carried values follow, and then captures.
// The outputs are the results; the number of the branch taken, or of passes made; and block by
// block a list for each collected tensor, with an item for each pass. Every intermediate is
// collected, so that a gradient finds what it needs, and a plan computes only the lists that are
// used.
struct Flow {
  struct Block {
    std::shared_ptr<const Subgraph> graph;
    std::vector<Tensor> arguments;  // for each input of the node; undefined where it has no use
    std::vector<Tensor> results;
    std::vector<Tensor> collected;
    std::size_t first_list = 0;  // among the node's outputs
  };

  std::vector<Block> blocks;     // the two branches, or the body
  std::vector<bool> by_element;  // for each input
  Specs results;
  bool is_loop = false;
  bool stops_early = false;  // the first carried value tells whether to go on
  bool reverse = false;      // passes count down through the items of lists

  std::size_t carried() const { return is_loop ? results.size() : 0; }
  bool is_carried(std::size_t input) const { return input >= 1 && input <= carried(); }
  std::size_t outputs() const { return blocks.back().first_list + blocks.back().collected.size(); }
};

struct FlowAttributes {
  std::shared_ptr<const Flow> flow;
  bool operator==(const FlowAttributes&) const = default;
};

// Null for a node of any other kind.
inline const Flow* flow_in(Attributes attributes) {
  const auto* found = attributes.get_if<FlowAttributes>();
  return found == nullptr ? nullptr : found->flow.get();
}

// Computes all the outputs. Defined in trace/, which is always linked.
Tensors run_flow(const Flow& flow, Inputs inputs);

}  // namespace reel::detail
