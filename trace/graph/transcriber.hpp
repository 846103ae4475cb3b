// Records nodes again, in the same graph or another: the one way to copy, import and freeze.
#pragma once

#include <functional>
#include <map>

#include "trace/graph/gradient_override.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// It records to the thread's recorder, under the current name scope.
//
// A variable's handle may be swapped for a plain tensor. Its reads then give that, and its updates
// are dropped, with all that is computed from them.
class Transcriber {
 public:
  struct Rules {
    // What stands for a variable's handle, or for a placeholder. If undefined, the node is copied.
    std::function<Tensor(const Node&)> stand_in;
    bool takes_known_branches = false;
    bool keeps_devices = true;
  };

  Transcriber(const GraphState& source, const Rules& rules) : source_(source), rules_(rules) {}

  void swap(Endpoint at, Tensor replacement) { swapped_[at] = std::move(replacement); }

  // Copies what `roots` need.
  void run(const std::vector<Endpoint>& roots);

  // These are undefined for what was dropped or not needed.
  Tensor tensor(Endpoint at) const;
  Operation operation(int node) const;

  // Throws for what was dropped.
  Tensor required(Endpoint at) const;

 private:
  struct Copy {
    Operation operation{};
    Tensors outputs{};
  };

  Copy copy(const Node& node, const Needs::OfFlow* needs) const;
  void tell_rules() const;
  Copy copy_source(const Node& node, const std::vector<Operation>& after) const;
  Copy copy_flow(const Node& node, const Needs::OfFlow& needs,
                 const std::vector<Operation>& after) const;
  Copy take_branch(const Node& node, bool first, const Needs::OfFlow& needs,
                   std::vector<Operation> after) const;
  std::vector<Tensor> results_of(const Flow::Block& block, const Needs::OfFlow& needs) const;
  // `graph` is where the block is going, if that is a subgraph of its own.
  Transcriber through_block(const Node& node, const Flow::Block& block, const Needs::OfFlow& needs,
                            Subgraph* graph, std::span<const Tensor> carried) const;

  const GraphState& source_;
  const Rules& rules_;
  std::map<Endpoint, Tensor> swapped_;
  std::unordered_map<int, Copy> copies_;
  // For the gradient rules that were copied, here or in a body. Only they keep it.
  std::shared_ptr<CopiedTensors> for_rules_ = std::make_shared<CopiedTensors>();
  mutable bool has_rules_ = false;
};

}  // namespace reel::detail
