// A custom gradient becomes a call of a function that gives its first arguments back, and that has
// the rule as its gradient function. TensorFlow and reel both follow that.
#include <algorithm>

#include "io/tensor_value.hpp"
#include "trace/formats/tensorflow/export/function_export.hpp"
#include "trace/graph/gradient_override.hpp"

namespace reel::detail {
namespace {

// The rule's captures become inputs of the call, so a run must be able to compute them without more
// feeds or updates.
bool comes_for_free(const GraphState& graph, const Node& node, const Tensor& captured) {
  if (graph.is_nested() || !graph.owns(body(captured).node)) return true;
  const std::vector<int> needed = graph.needed_by({endpoint_of(node.outputs[0])}).nodes;
  const std::unordered_set<int> anyway(needed.begin(), needed.end());
  return std::ranges::none_of(graph.needed_by({endpoint_of(captured)}).nodes, [&](int index) {
    const Primitive* primitive = graph.node(index).primitive;
    return !anyway.contains(index) &&
           (primitive == &placeholder_op || primitive->effect == Effect::writes);
  });
}

// It takes the call's inputs, and then the gradients of its results.
const schema::FunctionDef& gradient_function(ExportState& state, const RecordedRule& rule,
                                             const Refs& inputs) {
  Tensors own = rule.inputs;
  for (const auto& capture : rule.captures) own.push_back(capture.argument);
  for (const Tensor& upstream : rule.upstream) own.push_back(upstream);
  Refs like = inputs;
  like.insert(like.end(), inputs.begin(), inputs.begin() + std::ssize(rule.upstream));
  Function function(state, "gradient", like);
  for (std::size_t i = 0; i < own.size(); ++i) function.graph.bind(own[i], function.arguments[i]);
  state.lists.add(*rule.graph);
  function.graph.write_needed(*rule.graph, rule.roots(), false);
  const auto effects = std::exchange(function.b.after, {});
  Refs results;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool has_gradient = i < rule.gradients.size() && rule.gradients[i].defined();
    results.push_back(has_gradient ? function.b.identity(function.graph.ref(rule.gradients[i]))
                                   : function.b.op("ZerosLike T", function.arguments[i]));
  }
  function.finish(results, effects, !effects.empty());
  return function.definition;
}

Refs call_with_rule(GraphExport& graph, Builder& b, const RecordedRule& rule, Refs inputs) {
  for (const auto& [outer, argument] : rule.captures) {
    const Ref& given = graph.ref(outer);
    inputs.push_back(body(outer).slot ? b.op("ReadVariableOp", given, {{"dtype", argument.dtype()}})
                                      : given);
  }
  const schema::FunctionDef& gradient = gradient_function(graph.state, rule, inputs);
  // Its name must differ wherever the rule does.
  Function forward(graph.state, "with_" + gradient.signature().name(), inputs);
  Refs results;
  for (std::size_t i = 0; i < rule.upstream.size(); ++i) {
    results.push_back(forward.b.identity(forward.arguments[i]));
  }
  forward.finish(results, {}, false);
  const schema::OpDef& signature = forward.definition.signature();
  auto& link = *graph.state.meta.mutable_graph_def()->mutable_library()->add_gradient();
  link.set_function_name(signature.name());
  link.set_gradient_func(gradient.signature().name());

  // Zeros that met an infinite slope would make a NaN.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i >= rule.gradients.size() || !rule.gradients[i].defined()) {
      inputs[i] = b.op("StopGradient T", inputs[i], {{only_zeros_mark, true}});
    }
  }
  schema::NodeDef call;
  call.set_op(signature.name());
  schema::AttrEntry& mark = *call.add_attr();
  mark.set_key(custom_gradient_mark);
  mark.mutable_value()->set_b(true);
  return b.add_stored(call, inputs, output_groups(signature, Attrs(call)));
}

}  // namespace

Refs GraphExport::write_with_gradient(const GraphState& graph, const Node& node) {
  Refs inputs;
  for (const Tensor& input : node.inputs) inputs.push_back(ref(input));
  const std::optional<RecordedRule> rule =
      record_rule(*node.primitive, node.attributes, node.inputs, node.outputs.size());
  const auto is_at_hand = [&](const RecordedRule::Capture& capture) {
    return has(capture.outer) && comes_for_free(graph, node, capture.outer);
  };
  // A rule may use a custom gradient in turn, even its own.
  constexpr int most_orders = 3;
  if (rule && state.rule_depth < most_orders && std::ranges::all_of(rule->captures, is_at_hand)) {
    auto& library = *state.meta.mutable_graph_def()->mutable_library();
    const int functions = library.function_size();
    const int links = library.gradient_size();
    const auto kept = state.kept;
    const auto take_back = [&] {
      library.mutable_function()->DeleteSubrange(functions, library.function_size() - functions);
      library.mutable_gradient()->DeleteSubrange(links, library.gradient_size() - links);
      state.kept = kept;
    };
    try {
      const Deeper deeper(state.rule_depth);
      return call_with_rule(*this, b_, *rule, inputs);
    } catch (const Unimplemented&) {
      take_back();
    } catch (const LeftOut&) {
      take_back();
    }
  }
  // The rule stays behind. With a name that nobody knows, the gradient is refused, and not wrong.
  Refs results = b_.add("IdentityN", inputs,
                        {NamedValue::types_of("T", inputs), {"_gradient_op_type", "ReelUnsaved"}});
  results.resize(node.outputs.size());
  return results;
}

}  // namespace reel::detail
