// One node at a time: its inputs, and its rule or function.
#include "trace/formats/onnx/import/translator.hpp"

#include "core/limits.hpp"
#include "ops/all.hpp"
#include "state/names.hpp"
#include "trace/formats/words.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::detail::onnx {
namespace {

// Whether a rule that failed on these inputs would fail in every run.
bool knows_enough(const Op& op) {
  return !is_recording_nested() && std::ranges::all_of(op.values(), [](const Value& input) {
    const Tensor& x = input.tensor;
    return !x.defined() || (has_fixed_shape(x) && x.dtype() != DType::variant &&
                            (x.has_value() || !is_integer(x.dtype())));
  });
}

[[noreturn]] void refuse_opset(const Op& op) {
  fail<Unimplemented>("it is of opset {}, and reel knows {} to {}; see onnx.version_converter",
                      op.opset(), oldest_opset, newest_opset);
}

// Puts the attributes of a call in place of the references to them.
void bind_attributes(Nodes& nodes, const Op& call, const FunctionProto& function) {
  for (NodeProto& node : nodes) {
    auto& attributes = *node.mutable_attribute();
    for (auto next = attributes.begin(); next != attributes.end();) {
      const std::string reference = next->ref_attr_name();
      if (reference.empty()) {
        if (next->has_g()) bind_attributes(*next->mutable_g()->mutable_node(), call, function);
        ++next;
        continue;
      }
      const AttributeProto* given = call.find(reference);
      for (const AttributeProto& preset : function.attribute_proto()) {
        if (given == nullptr && preset.name() == reference) given = &preset;
      }
      if (given == nullptr) {
        next = attributes.erase(next);
        continue;
      }
      const std::string name = next->name();
      *next = *given;
      (next++)->set_name(name);
    }
  }
}

}  // namespace

Opsets opsets_in(const google::protobuf::RepeatedPtrField<OpsetProto>& listed) {
  Opsets opsets;
  for (const OpsetProto& each : listed) {
    opsets[std::string(domain_of(each))] =
        static_cast<int>(std::clamp<std::int64_t>(each.version(), 0, INT32_MAX));
  }
  return opsets;
}

void Translator::declare(const google::protobuf::RepeatedPtrField<ValueInfoProto>& values) {
  for (const ValueInfoProto& each : values) declared_.emplace(each.name(), &each.type());
}

void Translator::define(const std::string& name, Value value) {
  if (!name.empty()) values_.insert_or_assign(name, std::move(value));
}

Value Translator::value_of(const std::string& name) const {
  if (name.empty()) return {};
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  if (outer_ == nullptr) fail<BadGraph>("nothing gives {:?}", name);
  // Sizes from around a body stay known in it.
  Value value = outer_->value_of(name);
  if (value.tensor.defined() && is_integer(value.tensor.dtype()) &&
      value.tensor.size() <= most_axes) {
    value.tensor = folded_input(value.tensor);
  }
  return value;
}

Values Translator::translate(const NodeProto& node) try {
  const std::string_view domain = domain_of(node);
  Values inputs;
  for (const std::string& name : node.input()) inputs.push_back(value_of(name));
  const auto opset = opsets_.find(domain);
  if (opset == opsets_.end() && domain.empty()) fail<BadGraph>("the file names no opset for it");
  const Op op(*import_.model, node, opset == opsets_.end() ? 1 : opset->second, std::move(inputs));
  if (op.outputs() > most_outputs)
    fail<BadGraph>("its outputs are past the limit of {}", most_outputs);
  import_.count_nodes(1 + op.outputs());

  const int first_new = recording_graph().size();
  const KnownOp* known = known_op(domain, node.op_type());
  Values values;
  if (const FunctionProto* function = import_.functions.called_by(node)) {
    values = call(*function, op);
  } else if (domain.empty() && op.is(flow_types)) {
    values = translate_flow(op);
  } else {
    values = known == nullptr ? foreign(op, nullptr, "") : by_rule_or_fallback(op, *known);
    import_.count_nodes(recording_graph().size() - first_new);
  }
  values.resize(node.output_size());
  for (int i = 0; i < node.output_size(); ++i) {
    if (op.wants(i) && !values[i].tensor.defined()) fail<BadGraph>("it has no output {}", i);
  }
  return values;
} catch (Error& error) {
  error.surround(described(node) + ": ");
  throw;
}

Values Translator::by_rule_or_fallback(const Op& op, const KnownOp& known) {
  try {
    const InNameOf errors(known.type);
    const bool is_early = domain_of(op.node()).empty() && op.opset() < oldest_opset;
    const bool is_late = domain_of(op.node()).empty() && op.opset() > newest_opset;
    // In other opsets a rule holds unless the op has changed, as these did, or an attribute is new.
    if (is_early && op.is("AveragePool BatchNormalization Dropout GRU LSTM Pad PRelu Reshape RNN "
                          "Split Tile Upsample")) {
      refuse_opset(op);
    }
    if (is_early && op.find("broadcast") != nullptr && op.find("axis") != nullptr) refuse_opset(op);
    Values values = known.rule->translate(op);

    if ((is_early || is_late) && op.has_unread_attribute()) refuse_opset(op);
    return values;
  } catch (const Unimplemented& error) {
    return foreign(op, &known, error.what());
  } catch (const BadGraph&) {
    throw;
  } catch (const NotKnownYet&) {
    return late(op, known);
  } catch (const InvalidArgument&) {
    if (knows_enough(op)) throw;
    return late(op, known);
  } catch (const OutOfRange&) {
    return late(op, known);
  }
}

void Translator::translate_all(const Nodes& nodes) {
  for (const NodeProto* node : in_running_order(nodes)) {
    const Values values = translate(*node);
    for (int i = 0; i < node->output_size(); ++i) define(node->output(i), values[i]);
  }
}

Values Translator::call(const FunctionProto& function, const Op& op) {
  constexpr std::size_t bytes_per_node = 256;  // so that large attributes count too
  const Nesting nesting(import_);
  if (op.size() > function.input_size()) {
    fail<BadGraph>("it has {} inputs, but its function takes {}", op.size(), function.input_size());
  }
  Opsets opsets = opsets_in(function.opset_import());
  opsets.insert(opsets_.begin(), opsets_.end());
  Translator inner(import_, opsets);
  inner.declare(function.value_info());
  for (int i = 0; i < function.input_size(); ++i) {
    inner.define(function.input(i), op.has(i) ? op.value(i) : Value());
  }
  FunctionProto bound;
  *bound.mutable_node() = function.node();
  bind_attributes(*bound.mutable_node(), op, function);
  import_.count_nodes(static_cast<std::int64_t>(bound.ByteSizeLong() / bytes_per_node));
  inner.translate_all(bound.node());
  Values results;
  for (const std::string& output : function.output()) results.push_back(inner.value_of(output));
  return results;
}

Values Translator::inline_graph(const GraphProto& graph, const Values& arguments) const {
  const Nesting nesting(import_);
  Translator inner(import_, opsets_, this);
  inner.declare(graph.value_info());
  inner.declare(graph.output());
  for (const TensorProto& stored : graph.initializer()) {
    inner.define(stored.name(), import_.initializer(stored, [&] {
      return recording_graph().registry().reserve_name(import_.prefix + legal_name(stored.name()));
    }));
  }
  for (const SparseTensorProto& sparse : graph.sparse_initializer()) {
    inner.define(sparse.values().name(), import_.model->tensor_in(sparse));
  }
  // Early versions list the initializers among the inputs too.
  if (graph.input_size() < std::ssize(arguments) ||
      graph.input_size() > std::ssize(arguments) + graph.initializer_size()) {
    fail<BadGraph>("its body takes {} inputs, not {}", graph.input_size(), arguments.size());
  }
  for (int i = 0; i < std::ssize(arguments); ++i) inner.define(graph.input(i).name(), arguments[i]);
  inner.translate_all(graph.node());
  Values results;
  for (const ValueInfoProto& output : graph.output()) {
    if (!results.emplace_back(inner.value_of(output.name())).tensor.defined()) {
      fail<BadGraph>("an output of its subgraph is left out");
    }
  }
  return results;
}

}  // namespace reel::detail::onnx
