// Nodes whose gradient is not that of their op. The file names the rule, and may hold it too.
#include <algorithm>

#include "autodiff/history.hpp"
#include "ops/all.hpp"
#include "ops/lists.hpp"
#include "trace/formats/tensorflow/import/translator.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail {
namespace {

// A rule that a function of the file spells out. Positions are among the inputs of the node that
// has the rule.
struct FunctionRule {
  static constexpr int nowhere = -1;

  // The gradients of the outputs go before `arguments[upstream_at]`.
  void operator()(Backward& b) const {
    const JoinedGraph joined(body(b.out()).node);
    Values given;
    for (const std::size_t i : arguments)
      given.push_back(i < b.outputs.size() ? b.out(i) : b.in(i));
    for (std::size_t i = b.outputs.size(); i-- > 0;) {
      given.insert(given.begin() + upstream_at,
                   b.grad(i).defined() ? b.grad(i) : zero_gradient_for(b.out(i)));
    }
    Context context = derived_context();
    context.name_scope += legal_name(function.name()) + '/';
    const Scope scope = open_scope(std::move(context));
    ImportState state(library, true);
    Dataflow no_nodes(library->meta.graph_def());
    const Values results = Translator(state, no_nodes).call(function, given);
    if (results.size() != targets.size()) {
      fail("the gradient function \"{}\" gives {} results, not {}", function.name(), results.size(),
           targets.size());
    }
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] == nowhere || !b.wanted[targets[i]]) continue;
      const Tensor gradient = tensor_in(results[i]);
      const Tensor& input = b.in(targets[i]);
      if (gradient.dtype() != input.dtype() || !gradient.shape().compatible_with(input.shape())) {
        fail("the gradient function \"{}\" gives {} for {}", function.name(), describe(gradient),
             describe(input));
      }
      b.results[targets[i]] = assumed(gradient, input.shape());
    }
  }

  std::shared_ptr<const StoredGraph> library;
  schema::FunctionName function{};
  std::vector<std::size_t> arguments{};
  std::ptrdiff_t upstream_at = 0;
  std::vector<int> targets{};  // for each result, whose gradient it is
};

bool gives_zeros(const schema::FunctionDef& function, int result) {
  return result < function.ret_size() &&
         std::ranges::any_of(
             function.node_def(),
             [&](const schema::NodeDef& node) {
               return node.op() == "ZerosLike" &&
                      node.name() == node_in(function.ret(result).value());
             });
}

void append_inputs(const Op& op, int first, Tensors& operands) {
  for (const Tensor& input : op.all(first)) operands.push_back(input);
}

// The gradient function of a called one takes its arguments, and gives a gradient for each.
BackwardRule rule_of_call(ImportState& state, schema::FunctionName gradient, const Op& op,
                          Tensors& operands) {
  const schema::FunctionDef* definition = state.function(gradient.name());
  const bool is_own = op.flag(custom_gradient_mark) && definition != nullptr;
  const auto results = static_cast<int>(operands.size());
  append_inputs(op, is_own ? results : 0, operands);
  FunctionRule rule{state.library(), std::move(gradient)};
  for (int i = is_own ? 0 : results; i < std::ssize(operands); ++i) {
    rule.arguments.push_back(i);
    rule.targets.push_back(is_own && gives_zeros(*definition, i) ? FunctionRule::nowhere : i);
  }
  rule.upstream_at = std::ssize(rule.arguments);
  return rule;
}

// TensorFlow's gradients of these read the op's result, which is now that of another op.
struct GradientByResult {
  std::string_view type;
  std::string_view gradient;
  bool takes_result_first;
};

constexpr GradientByResult gradients_by_result[] = {
    {"Elu", "EluGrad", false},     {"Exp", "Mul", true},
    {"Relu", "ReluGrad", false},   {"Reciprocal", "ReciprocalGrad", true},
    {"Relu6", "Relu6Grad", false}, {"Rsqrt", "RsqrtGrad", true},
    {"Selu", "SeluGrad", false},   {"Sigmoid", "SigmoidGrad", true},
    {"Sqrt", "SqrtGrad", true},    {"Tanh", "TanhGrad", true},
};

// Those of these read only its inputs.
constexpr std::string_view gradients_by_inputs =
    "Abs Add AddN AddV2 Atan BiasAdd Cast Ceil ClipByValue Cos Erf Floor LeakyRelu Log Log1p "
    "MatMul "
    "Maximum Mean Minimum Mul Neg RealDiv Rint Round Sign Sin Snapshot Softplus Softsign Square "
    "SquaredDifference StopGradient Sub Sum";

// The gradient of the op `type`, as `gradient_override_map` lends it. Empty if it is not known.
BackwardRule rule_of_op(std::string_view type, const Op& op, Tensors& operands) {
  if (operands.size() != 1 || op.size() == 0) return {};
  append_inputs(op, 0, operands);
  if (type == "Identity") return [](Backward& b) { b.results[1] = b.grad(); };
  const auto* by_result = std::ranges::find(gradients_by_result, type, &GradientByResult::type);
  const bool reads_result = by_result != std::end(gradients_by_result);
  if (!reads_result && !is_among(type, gradients_by_inputs)) return {};

  schema::NodeDef node = op.node();
  node.set_op(std::string(reads_result ? by_result->gradient : type));
  const auto follow = [node, producer = op.producer()](const Values& inputs) {
    return known_op(node.op())->rule->translate(Op(node, inputs, producer))[0].tensor;
  };
  if (reads_result) {
    return [=](Backward& b) {
      b.results[1] = follow(by_result->takes_result_first ? Values{b.out(), b.grad()}
                                                          : Values{b.grad(), b.out()});
    };
  }
  return [=](Backward& b) {
    History::differentiate(b, [&](Inputs in) -> Tensors {
      Values inputs;
      for (std::size_t i = 1; i < in.size(); ++i) inputs.emplace_back(in[i]);
      return {follow(inputs)};
    });
  };
}

// Which of `count` inputs get the results of a traced gradient function, which leaves out those
// that were None.
std::vector<int> inputs_with_gradients(const schema::Unread::TracedFunction* traced, int count) {
  std::vector<int> found;
  const auto& nest =
      (traced != nullptr ? *traced : schema::Unread::TracedFunction::default_instance())
          .output_signature();
  const auto& items = (nest.has_list_value() ? nest.list_value() : nest.tuple_value()).values();
  for (int i = 0; i < count; ++i) {
    if (i < items.size() && items[i].has_none_value()) continue;
    if (i < items.size() && !items[i].has_tensor_spec_value())
      fail("its rule gives sparse gradients");
    found.push_back(i);
  }
  return found;
}

}  // namespace

// It is a tensor of a function that is being called, or a variable or constant that one was given.
Tensor Translator::bound_object(int object) const {
  const auto& objects = state_.file->meta.object_graph_def().nodes();
  const auto& captured =
      (object >= 0 && object < objects.size() ? objects[object]
                                              : schema::Unread::Object::default_instance())
          .captured_tensor();
  for (std::size_t depth = state_.calls.size(); depth-- > 0;) {
    const auto [function, translator] = state_.calls[depth];
    if (function == captured.concrete_function()) {
      return tensor_in(translator->value_at(translator->flow_.edge_for(captured.name())));
    }
    const schema::Unread::TracedFunction* traced = state_.traced(function);
    if (traced == nullptr) continue;
    const auto& bound = traced->bound_inputs();
    const auto from_the_end = static_cast<int>(bound.end() - std::ranges::find(bound, object));
    const int arguments = state_.function(function)->signature().input_arg_size();
    if (from_the_end > 0 && from_the_end <= arguments) {
      return tensor_in(translator->value_at({arguments - from_the_end, 0}));
    }
  }
  fail("its rule uses a value that the function around it does not");
}

// A SavedModel's gradient function takes the gradients of the outputs, and then what it captured.
BackwardRule Translator::registered_rule(std::string_view function, const Op& op,
                                         Tensors& operands) const {
  const int first_input = op.is("IdentityN") ? 0 : static_cast<int>(operands.size());
  if (first_input > 0) append_inputs(op, 0, operands);
  const schema::Unread::TracedFunction* traced = state_.traced(function);
  FunctionRule rule{state_.library()};
  rule.function.set_name(std::string(function));
  for (const int input : inputs_with_gradients(traced, op.size())) {
    rule.targets.push_back(first_input + input);
  }
  for (int i = 0; traced != nullptr && i < traced->bound_inputs_size(); ++i) {
    rule.arguments.push_back(operands.size());
    operands.push_back(bound_object(traced->bound_inputs(i)));
  }
  return rule;
}

void Translator::override_gradient(int index, const Values& inputs) {
  const schema::NodeDef& node = *flow_.vertices[index].node;
  const Attrs attributes(node);
  // On a call, the attribute only names TensorFlow's own gradient of the function.
  const bool is_call = node.op().ends_with("PartitionedCall");
  const schema::AttrValue* given = attributes.find(is_call ? "f" : "_gradient_op_type");
  const schema::AttrValue& named =
      given != nullptr ? *given : schema::AttrValue::default_instance();
  const std::string_view type = named.s();
  const std::string_view of_call =
      state_.gradient_of_function(is_call ? named.func().name() : node.op());
  Values& values = made_[index].values;
  if ((of_call.empty() && (type.empty() || type == node.op())) || values.empty() ||
      inputs.empty() || std::ranges::any_of(values, &Value::is_fixed)) {
    return;
  }

  const Op op(node, inputs, state_.producer);
  Tensors operands;
  for (const Value& value : values) operands.push_back(tensor_in(value));
  BackwardRule rule;
  std::string lack = fmt::format("the file lacks its rule, \"{}\"", type);
  try {
    if (type.empty()) {
      schema::FunctionName gradient;
      gradient.set_name(std::string(of_call));
      *gradient.mutable_attr() = is_call ? named.func().attr() : node.attr();
      rule = rule_of_call(state_, std::move(gradient), op, operands);
    } else if (const std::string_view function = state_.registered_gradient(type);
               !function.empty()) {
      rule = registered_rule(function, op, operands);
    } else {
      rule = rule_of_op(type, op, operands);
    }
  } catch (const InvalidArgument& error) {
    lack = error.what();
  }
  if (!rule) {
    rule = refused_gradient(fmt::format(
        "\"{}\" has a custom gradient, but {}. To use that of its op instead, remove the attribute "
        "_gradient_op_type with GraphFile::set_node; or reroute it through a custom_gradient",
        prefix_ + node.name(), lack));
  }
  const Tensors results = with_gradient(operands, values.size(), std::move(rule));
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i].kind != Value::Kind::tensor) values[i] = {};
    values[i].tensor = results[i];
  }
}

}  // namespace reel::detail
