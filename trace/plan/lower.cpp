#include <algorithm>
#include <map>

#include <reel/creation.hpp>

#include "base/id_table.hpp"
#include "core/rows.hpp"
#include "ops/named_primitives.hpp"
#include "ops/rules.hpp"
#include "ops/state.hpp"
#include "trace/graph/foreign.hpp"
#include "trace/graph/gradient_override.hpp"
#include "trace/graph/late.hpp"
#include "trace/plan/flow_runner.hpp"
#include "trace/plan/guesser.hpp"

namespace reel::detail {
namespace {

class Lowering {
 public:
  Lowering(const GraphState& graph, const Request& request, Program& program)
      : graph_(graph), request_(request), program_(program) {}

  void run() {
    for (const auto& [target, shape, device] : request_.feeds) {
      const Tensor& replaced = graph_.tensor(target);
      program_.feeds.push_back(add_value(symbol({replaced.dtype(), shape})));
      body(program_.values.back()).device = device;
      (body(replaced).slot ? fed_reads_ : fed_)[target] = program_.feeds.back();
      if (const Rows* rows = body(replaced).rows.get()) {
        feed_all_rows(*rows, shape[0]);
      }
    }
    for (const auto& [target, value] : request_.bound) {
      fed_[target] = add_value(value);
    }
    needs_ = graph_.needed_by(request_.fetches, [&](Endpoint at) { return fed_.contains(at); });
    if (!graph_.is_nested()) {
      require_runnable(graph_, needs_);
    }
    outputs_.reserve(needs_.nodes.size());
    program_.instructions.reserve(needs_.nodes.size());
    for (const int node : needs_.nodes) {
      lower_node(node);
    }
    for (const Endpoint fetch : request_.fetches) {
      program_.fetches.push_back(fetched_value(fetch));
    }
  }

 private:
  int add_value(Tensor value) { return program_.add_value(std::move(value)); }

  void feed_all_rows(const Rows& rows, std::int64_t count) {
    fed_.emplace(endpoint_of(rows.values), program_.feeds.back());
    fed_.emplace(endpoint_of(rows.indices), add_value(arange(count)));
  }

  ValueList& outputs_of(int node) {
    const int number = lowered_.find_or_add(node);
    outputs_.resize(lowered_.size());
    return outputs_[number];
  }

  int value_at(Endpoint at) const {
    const auto fed = fed_.find(at);
    return fed != fed_.end() ? fed->second : outputs_.at(lowered_.find(at.node))[at.output];
  }

  int fetched_value(Endpoint at) {
    if (at.output == Endpoint::whole_node) {
      return Program::no_value;
    }
    return body(graph_.tensor(at)).slot ? read(at, &graph_.node(at.node)) : value_at(at);
  }

  int read(Endpoint handle, const Node* node) {
    if (const auto fed = fed_reads_.find(handle); fed != fed_reads_.end()) {
      return fed->second;
    }
    return emit({&read_variable_op, {}, {value_at(handle)}, {}, node})[0];
  }

  void lower_node(int index) {
    const Node& node = graph_.node(index);
    if (node.outputs.empty()) {
      return;
    }
    if (node.inputs.empty()) {
      if (!fed_.contains({index, 0})) {
        outputs_of(index) = {add_value(source_value(node))};
      }
      return;
    }
    if (node.primitive == &read_variable_op) {
      outputs_of(index) = {read(endpoint_of(node.inputs[0]), &node)};
      return;
    }
    if (flow_in(node.attributes) != nullptr) {
      return lower_flow(index);
    }
    Instruction instruction{
        node.primitive, node.attributes, {}, {}, late_ != nullptr ? late_ : &node};
    for (const Tensor& input : node.inputs) {
      instruction.inputs.push_back(value_at(endpoint_of(input)));
    }
    if (std::optional<ValueList> results = spelled_out(instruction)) {
      outputs_of(index) = *std::move(results);
      return;
    }
    bool passes_on = node.primitive == &identity_n_op || node.primitive == &stop_gradient_op ||
                     has_own_gradient(node);
    if (node.primitive == &with_default_op) {
      // It stays where it tells later nodes more of a shape than the plan has found.
      const Shape& found = program_.values[instruction.inputs[0]].shape();
      const Shape recorded = lasting_shape(node.outputs[0]);
      passes_on = !found.compatible_with(recorded) || merged(found, recorded) == found;
      if (!passes_on) {
        instruction.attributes = KeptAttributes(ShapeAttributes{merged(found, recorded)});
      }
    }
    if (passes_on) {
      instruction.inputs.resize(node.outputs.size());
    }
    const ValueList& outputs = outputs_of(index) =
        passes_on ? instruction.inputs : emit(std::move(instruction));
    // Later nodes, gradients above all, were built for the recorded shape.
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Shape& shape = program_.values[outputs[i]].shape();
      if (!shape.compatible_with(lasting_shape(node.outputs[i]))) {
        fail("with these feeds \"{}\" would have shape {}, but it was recorded as {}", node.name,
             shape, node.outputs[i].shape());
      }
    }
    if (const auto guess = request_.guesses.find(&node);
        guess != request_.guesses.end() && !program_.is_constant(outputs[0])) {
      outputs_of(index) = {with_guess(program_, outputs[0], guess->second, node)};
    }
  }

  // A plan knows more than a file did, so a late node may now become ordinary instructions.
  std::optional<ValueList> spelled_out(const Instruction& instruction) {
    const auto* late = instruction.attributes.get_if<LateAttributes>();
    if (late == nullptr || instruction.primitive->effect != Effect::none) return std::nullopt;
    InputList inputs;
    for (const int input : instruction.inputs) inputs.emplace_back(program_.values[input]);
    const auto has_value = [](const Input& input) { return input.tensor->has_value(); };
    const std::optional<Trial> trial =
        std::ranges::all_of(inputs, has_value) ? std::nullopt : try_late(*late->op, inputs);
    if (!trial) return std::nullopt;

    std::vector<Endpoint> roots(trial->results.size());
    std::ranges::transform(trial->results, roots.begin(), endpoint_of);
    const std::vector<int> nodes = trial->graph->needed_by(roots).nodes;
    // These would refer to the trial's graph, which ends here.
    if (std::ranges::any_of(nodes, [&](int index) {
          const Node& node = trial->graph->node(index);
          return flow_in(node.attributes) != nullptr || node.primitive->effect > Effect::checks;
        })) {
      return std::nullopt;
    }
    Lowering inner(*trial->graph, request_, program_);
    inner.late_ = instruction.node;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!has_value(inputs[i]))
        inner.fed_[endpoint_of(trial->stand_ins[i])] = instruction.inputs[i];
    }
    for (const int node : nodes) inner.lower_node(node);
    ValueList results;
    for (const Endpoint root : roots) results.push_back(inner.value_at(root));
    return results;
  }

  void lower_flow(int index) {
    const Node& node = graph_.node(index);
    const Needs::OfFlow& needs = needs_.flows.at(index);
    Instruction instruction{&flow_step(*node.primitive), {}, {}, {}, &node};
    std::vector<FlowRunner::Binding> bindings(node.inputs.size());
    const auto pass = [&](int value) {
      instruction.inputs.push_back(value);
      return static_cast<int>(instruction.inputs.size()) - 1;
    };
    for (std::size_t i = 0; i < bindings.size(); ++i) {
      if (!needs.inputs[i]) {
        continue;
      }
      const Endpoint at = endpoint_of(node.inputs[i]);
      const int value = value_at(at);
      bindings[i].position = pass(value);
      if (program_.is_constant(value)) {
        bindings[i].constant = program_.values[value];
      }
      if (body(node.inputs[i]).slot) {
        bindings[i].position = fed_reads_.contains(at) ? pass(fed_reads_.at(at)) : -1;
      }
    }
    ValueList& outputs = outputs_of(index) = ValueList(node.outputs.size(), Program::no_value);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (needs.outputs[i]) {
        instruction.outputs.push_back(
            outputs[i] =
                add_value(symbol({node.outputs[i].dtype(), lasting_shape(node.outputs[i])})));
      }
    }
    instruction.attributes = KeptAttributes(RunnerAttributes{
        std::make_shared<FlowRunner>(*flow_in(node.attributes), needs.outputs, std::move(bindings),
                                     request_.optimize, request_.most_gpus)});
    program_.instructions.push_back(std::move(instruction));
  }

  Tensor source_value(const Node& node) const {
    const Tensor& output = node.outputs[0];
    if (node.primitive == &variable_handle_op) {
      return request_.resolve_handle(output);
    }
    if (!output.has_value()) {
      fail("placeholder \"{}\" ({}) must be fed", node.name, describe(output));
    }
    return output;
  }

  ValueList emit(Instruction instruction) try {
    const Primitive& primitive = *instruction.primitive;
    InputList inputs;
    for (const int input : instruction.inputs) {
      inputs.emplace_back(program_.values[input]);
    }
    Specs specs;
    primitive.infer(inputs, instruction.attributes, specs);
    const bool folded = folds(instruction, inputs, specs);
    Tensors results = folded ? evaluate(primitive, inputs, instruction.attributes) : Tensors();
    for (std::size_t i = 0; i < specs.size(); ++i) {
      instruction.outputs.push_back(add_value(folded ? std::move(results[i]) : symbol(specs[i])));
    }
    if (!folded) {
      program_.instructions.push_back(instruction);
    }
    return instruction.outputs;
  } catch (Error& error) {
    blame(error, *instruction.node);
    throw;
  }

  bool folds(const Instruction& instruction, Inputs inputs, const Specs& specs) const {
    constexpr std::int64_t largest_sizes = 64;
    constexpr std::int64_t largest_constant = 1 << 16;
    const Primitive& primitive = *instruction.primitive;
    if (primitive.reads_only_shapes) {
      return has_fixed_shape(inputs[0]);
    }
    if (primitive.effect != Effect::none ||
        !std::ranges::all_of(instruction.inputs,
                             [&](int input) { return program_.is_constant(input); })) {
      return false;
    }
    if (primitive.view != nullptr &&
        primitive.view(inputs, instruction.attributes, specs[0].shape)) {
      return true;
    }
    // Sizes and axes are always folded, since shapes depend on them.
    return std::ranges::all_of(specs, [&](const Spec& spec) {
      return spec.shape.size() <= (request_.optimize        ? largest_constant
                                   : is_integer(spec.dtype) ? largest_sizes
                                                            : 0);
    });
  }

  const GraphState& graph_;
  const Request& request_;
  Program& program_;
  const Node* late_ = nullptr;  // the node that all of `graph_` stands for, if any
  Needs needs_;
  std::map<Endpoint, int> fed_;
  std::map<Endpoint, int> fed_reads_;  // by the variable's handle
  IdTable lowered_;                    // numbers the nodes that have outputs
  std::vector<ValueList> outputs_;
};

}  // namespace

Program lower(const GraphState& graph, const Request& request) {
  const auto guard = graph.lock();
  Program program;
  Lowering(graph, request, program).run();
  return program;
}

void blame(Error& error, const Node& node) {
  error.surround(node.function.empty() ? "" : fmt::format("{}: ", node.function),
                 fmt::format(" (node \"{}\")", node.name));
}

}  // namespace reel::detail
