#include "trace/graph/transcriber.hpp"

#include <algorithm>

#include <reel/graph.hpp>

#include "autodiff/flow_nodes.hpp"
#include "ops/all.hpp"
#include "ops/lists.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"

namespace reel::detail {
namespace {

Tensor named(const Tensor& value, const Node& node, std::span<const Operation> after) {
  return apply_all({identity_op, {value}, {}, node.name, after})[0];
}

// A result that is not needed keeps its place, so that the others keep their names.
Tensor no_result() { return List().as_tensor(); }

// Calls `visit(output, tensor)` for each of a block's results or collected tensors that is needed.
template <class Visit>
void for_each_needed(std::span<const Tensor> tensors, std::size_t first_output,
                     const Needs::OfFlow& needs, const Visit& visit) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (needs.outputs[first_output + i]) visit(first_output + i, endpoint_of(tensors[i]));
  }
}

}  // namespace

void Transcriber::run(const std::vector<Endpoint>& roots) {
  const Needs needs = source_.needed_by(roots, [&](Endpoint at) { return swapped_.contains(at); });
  for (const int index : needs.nodes) {
    const Node& node = source_.node(index);
    if (node.inputs.empty() && swapped_.contains({index, 0})) continue;
    std::optional<DeviceScope> device;
    if (rules_.keeps_devices && !node.device.empty()) device.emplace(node.device);
    const auto flow = needs.flows.find(index);
    copies_[index] = copy(node, flow == needs.flows.end() ? nullptr : &flow->second);
  }
  if (has_rules_) tell_rules();
}

void Transcriber::tell_rules() const {
  for (const auto& [index, made] : copies_) {
    for (std::size_t i = 0; i < made.outputs.size(); ++i) {
      (*for_rules_)[body(source_.node(index).outputs[i]).id] = made.outputs[i];
    }
  }
  for (const auto& [at, replacement] : swapped_) {
    (*for_rules_)[body(source_.tensor(at)).id] = replacement;
  }
}

Tensor Transcriber::tensor(Endpoint at) const {
  if (const auto found = swapped_.find(at); found != swapped_.end()) return found->second;
  const auto found = copies_.find(at.node);
  return found == copies_.end() || found->second.outputs.empty() ? Tensor()
                                                                 : found->second.outputs[at.output];
}

Operation Transcriber::operation(int node) const {
  const auto found = copies_.find(node);
  return found == copies_.end() ? Operation() : found->second.operation;
}

Tensor Transcriber::required(Endpoint at) const {
  Tensor found = tensor(at);
  if (!found.defined()) {
    fail(
        "\"{}\" comes from an update of a variable that is replaced by a tensor; keep that "
        "variable",
        source_.tensor(at).name());
  }
  return found;
}

Transcriber::Copy Transcriber::copy(const Node& node, const Needs::OfFlow* needs) const {
  std::vector<Operation> after(node.after.size());
  std::ranges::transform(node.after, after.begin(),
                         [&](int earlier) { return operation(earlier); });
  if (node.inputs.empty()) return copy_source(node, after);
  if (needs != nullptr) return copy_flow(node, *needs, after);

  Tensors inputs;
  bool lost_handle = false;
  for (const Tensor& input : node.inputs) {
    if (!inputs.emplace_back(tensor(endpoint_of(input))).defined()) return {};
    lost_handle |= body(input).slot && !body(inputs.back()).slot;
  }
  if (lost_handle && node.primitive != &read_variable_op && node.primitive != &is_initialized_op) {
    return {};
  }
  const InNameOf errors(node.function);
  Tensors outputs;
  if (lost_handle) {
    outputs = {
        named(node.primitive == &is_initialized_op ? reel::tensor(true) : inputs[0], node, after)};
  } else if (may_capture(node)) {
    has_rules_ = true;
    outputs = apply_all({gradient_override_op, InputList(inputs.begin(), inputs.end()),
                         copied_rule(node, for_rules_), node.name, after});
  } else {
    outputs = apply_all({*node.primitive, InputList(inputs.begin(), inputs.end()), node.attributes,
                         node.name, after});
  }
  return {outputs[0], outputs};
}

Transcriber::Copy Transcriber::copy_source(const Node& node,
                                           const std::vector<Operation>& after) const {
  if (node.outputs.empty()) return {group(after, node.name)};
  const Tensor& original = node.outputs[0];
  const bool is_constant = original.has_value() && !body(original).slot;
  Tensor output = is_constant ? Tensor() : rules_.stand_in(node);
  if (!output.defined()) {
    output = is_constant ? alias(original) : symbol({original.dtype(), original.shape()});
    listeners.recorder->record({*node.primitive, InputList(), {}, node.name, after}, {&output, 1});
  }
  return {output, {output}};
}

Transcriber Transcriber::through_block(const Node& node, const Flow::Block& block,
                                       const Needs::OfFlow& needs, Subgraph* graph,
                                       std::span<const Tensor> carried) const {
  const Flow& flow = *flow_in(node.attributes);
  Transcriber inside(graph_of(block), rules_);
  inside.for_rules_ = for_rules_;
  for (std::size_t i = 1; i < node.inputs.size(); ++i) {
    const Tensor& argument = block.arguments[i];
    if (!needs.inputs[i] || !argument.defined()) continue;
    Tensor given = flow.is_carried(i) ? carried[i - 1] : tensor(endpoint_of(node.inputs[i]));
    if (given.defined() && flow.by_element[i]) {
      const Spec spec{argument.dtype(), lasting_shape(argument)};
      given = graph != nullptr ? graph->element_of(given, spec)
                               : list_item(given, reel::tensor(0), spec);
    } else if (rules_.takes_known_branches && given.defined() && given.has_value() &&
               !body(given).slot && given.size() == 1) {
      given = alias(given);  // as host data, it can decide branches further in
    }
    inside.swap(endpoint_of(argument), given);
  }
  inside.run(roots_of(block, needs.outputs));
  has_rules_ |= inside.has_rules_;
  return inside;
}

std::vector<Tensor> Transcriber::results_of(const Flow::Block& block,
                                            const Needs::OfFlow& needs) const {
  std::vector<Tensor> results(block.results.size(), no_result());
  for_each_needed(block.results, 0, needs,
                  [&](std::size_t output, Endpoint at) { results[output] = required(at); });
  return results;
}

Transcriber::Copy Transcriber::take_branch(const Node& node, bool first, const Needs::OfFlow& needs,
                                           std::vector<Operation> after) const {
  const Flow::Block& block = flow_in(node.attributes)->blocks[first ? 0 : 1];
  const Transcriber inside = through_block(node, block, needs, nullptr, {});
  for (const Endpoint effect : graph_of(block).effects()) {
    after.push_back(inside.operation(effect.node));
  }
  const std::vector<Tensor> results = inside.results_of(block, needs);
  Copy taken{{}, {}};
  if (results.size() == 1) {
    taken.outputs = {named(results[0], node, after)};
  } else if (!results.empty()) {
    taken.outputs =
        apply_all({identity_n_op, InputList(results.begin(), results.end()), {}, node.name, after});
  }
  taken.outputs.resize(node.outputs.size(), no_result());
  for_each_needed(block.collected, block.first_list, needs, [&](std::size_t output, Endpoint at) {
    taken.outputs[output] =
        list_with(List().as_tensor(), reel::tensor(0), inside.required(at), {Growth::grows});
  });
  taken.operation = taken.outputs[block.results.size()] =
      named(reel::tensor(first ? 0 : 1, int64), node, after);
  return taken;
}

Transcriber::Copy Transcriber::copy_flow(const Node& node, const Needs::OfFlow& needs,
                                         const std::vector<Operation>& after) const {
  const Flow& flow = *flow_in(node.attributes);
  const Tensor selector = required(endpoint_of(node.inputs[0]));
  if (!flow.is_loop && rules_.takes_known_branches && selector.has_value()) {
    return take_branch(node, selector.item<bool>(), needs, after);
  }

  const auto recipe = [&](const Flow::Block& block) {
    return BlockRecipe{
        [&](Subgraph& graph, std::span<const Tensor> carried) {
          if (graph_of(block).runs_effects_on_demand()) recording_graph().run_effects_on_demand();
          const Transcriber inside = through_block(node, block, needs, &graph, carried);
          BlockResults made;
          made.results = inside.results_of(block, needs);
          for_each_needed(block.collected, block.first_list, needs, [&](std::size_t, Endpoint at) {
            made.collected.push_back(inside.required(at));
          });
          return made;
        },
        {.graph = block.graph.get()}};
  };
  LoopRecipe loop{selector, {}, {}, flow.stops_early, flow.reverse};
  for (std::size_t i = 0; i < flow.carried(); ++i) {
    loop.initial.push_back(needs.outputs[i] ? required(endpoint_of(node.inputs[i + 1]))
                                            : no_result());
    loop.shapes.push_back(needs.outputs[i] ? flow.results[i].shape : list_spec().shape);
  }
  const FlowResults recorded = flow.is_loop
                                   ? record_loop(loop, recipe(flow.blocks[0]), {node.name, after})
                                   : record_branches(selector, recipe(flow.blocks[0]),
                                                     recipe(flow.blocks[1]), {node.name, after});

  Copy made{recorded.taken, Tensors(node.outputs.size())};
  made.outputs[flow.results.size()] = recorded.taken;
  std::ranges::copy(recorded.results, made.outputs.begin());
  for (std::size_t k = 0; k < flow.blocks.size(); ++k) {
    auto next = recorded.lists[k].begin();
    for_each_needed(flow.blocks[k].collected, flow.blocks[k].first_list, needs,
                    [&](std::size_t output, Endpoint) { made.outputs[output] = *next++; });
  }
  return made;
}

}  // namespace reel::detail
