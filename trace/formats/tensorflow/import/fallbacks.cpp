// Nodes that no rule could translate as they were loaded.
#include "base/kept_error.hpp"
#include "core/list.hpp"
#include "io/tensor_value.hpp"
#include "ops/all.hpp"
#include "trace/formats/tensorflow/import/translator.hpp"
#include "trace/graph/foreign.hpp"
#include "trace/graph/late.hpp"

namespace reel::detail {
namespace {

// Each gets at least one output, by which it can be waited for.
Specs output_specs(const StoredNode& stored) {
  const Attrs node(stored.definition);
  Specs specs;
  for (const int code : stored.output_types) {
    const auto i = static_cast<int>(specs.size());
    const DType dtype = dtype_for(code).value_or(DType::variant);
    Shape shape = Shape::any();
    for (const char* name : {"output_shapes", "_output_shapes"}) {
      shape = shape.has_rank() ? shape : node.listed_shape(name, i);
    }
    specs.push_back(dtype == DType::variant ? list_spec() : Spec{dtype, shape});
  }
  if (specs.empty()) specs.push_back({boolean, {}});
  return specs;
}

}  // namespace

// Without its signature, an op's attributes and its first consumer are all that tell.
int Translator::guessed_type(int index, int output) const {
  const Vertex& vertex = flow_.vertices[index];
  const Attrs node(*vertex.node);
  for (const char* name : {"output_types", "component_types", "dtypes", "Tout"}) {
    const bool gives_handle = output == 0 &&
                              (vertex.type().find("Dataset") != std::string::npos ||
                               vertex.type().find("Queue") != std::string::npos ||
                               vertex.type().find("Iterator") != std::string::npos) &&
                              vertex.type().find("GetNext") == std::string::npos &&
                              vertex.type().find("Dequeue") == std::string::npos;
    if (gives_handle) {
      return vertex.type().find("Dataset") != std::string::npos ? schema::DT_VARIANT
                                                                : schema::DT_RESOURCE;
    }
    if (output < node.list(name).type_size()) return node.list(name).type(output);
  }
  const auto type_in = [](const Attrs& attrs, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (const schema::AttrValue* found = attrs.find(name);
          found != nullptr && found->type() != schema::DT_INVALID) {
        return found->type();
      }
    }
    return schema::DT_INVALID;
  };
  int type = schema::DT_INVALID;
  if (vertex.first_consumer >= 0) {
    const Vertex& consumer = flow_.vertices[vertex.first_consumer];
    if (consumer.inputs[0].output == output && known_op(consumer.type()) != nullptr) {
      type = type_in(Attrs(*consumer.node), {"SrcT", "Tparams", "T"});
    }
  }
  if (type == schema::DT_INVALID) type = type_in(node, {"out_type", "output_type", "dtype", "T"});
  return type != schema::DT_INVALID ? type : schema::DT_FLOAT;
}

std::shared_ptr<StoredNode> Translator::stored_node(int index, const Values& inputs) const {
  const Vertex& vertex = flow_.vertices[index];
  auto stored = std::make_shared<StoredNode>();
  stored->definition = *vertex.node;
  stored->file = state_.file;
  const schema::OpDef* signature = state_.signature(vertex.type());
  const bool needs_reference = signature == nullptr
                                   ? !vertex.type().starts_with("Save")
                                   : is_update(vertex.type()) || (!signature->input_arg().empty() &&
                                                                  signature->input_arg(0).is_ref());
  stored->can_export =
      vertex.role != Vertex::Role::tangle && std::ranges::none_of(inputs, [&](const Value& input) {
        return (input.kind == Value::Kind::reference && needs_reference) ||
               input.kind >= Value::Kind::array;
      });
  if (signature != nullptr) {
    stored->signature = *signature;
    for (const OutputGroup& group : output_groups(*signature, Attrs(*vertex.node))) {
      std::ranges::copy(group.types, std::back_inserter(stored->output_types));
    }
  } else if (const auto named = flow_.named_outputs.find(index);
             named != flow_.named_outputs.end()) {
    stored->output_names = named->second;
  }
  while (std::ssize(stored->output_types) <
         std::max(vertex.outputs_used, signature == nullptr ? 1 : 0)) {
    stored->output_types.push_back(
        guessed_type(index, static_cast<int>(stored->output_types.size())));
  }
  return stored;
}

Values Translator::foreign(int index, const Values& inputs, std::string reason) const {
  const std::shared_ptr<const StoredNode> stored = stored_node(index, inputs);
  std::vector<Tensor> tensors;
  for (const Value& input : inputs) {
    tensors.push_back(input.kind == Value::Kind::resource ? input.variable : tensor_in(input));
  }
  if (tensors.empty()) tensors.push_back(tensor(false));
  const Tensors outputs = apply_all({foreign_op, InputList(tensors.begin(), tensors.end()),
                                     ForeignAttributes{stored->definition.op(), std::move(reason),
                                                       output_specs(*stored), stored}});
  return {outputs.begin(), outputs.end()};
}

// Only a rule can do better later. Anything else fails again with the same error.
Values Translator::late(int index, const Values& inputs, const KnownOp& known,
                        const std::exception_ptr& error) const {
  const std::shared_ptr<StoredNode> stored = stored_node(index, inputs);
  const InNameOf errors(known.type);
  std::vector<Tensor> tensors;
  Values kinds = inputs;
  bool is_stateful = known.updates || may_have_effect(known.type);
  for (Value& input : kinds) {
    const bool by_handle =
        input.kind == Value::Kind::resource ||
        (known.updates && input.variable.defined() && input.kind != Value::Kind::alias);
    tensors.push_back(by_handle ? input.variable : tensor_in(input));
    is_stateful |= by_handle;
    input.tensor = input.variable = {};
  }
  if (tensors.empty()) tensors.push_back(tensor(false));

  LateOp op{{}, output_specs(*stored), stored};
  const bool gives_list =
      std::ranges::any_of(inputs,
                          [](const Value& input) { return input.kind == Value::Kind::array; }) &&
      Attrs(stored->definition).find("T") != nullptr;
  if (gives_list) op.outputs = {list_spec()};
  const bool gives_nothing = stored->output_types.empty();
  op.compute = [=, producer = state_.producer](Inputs in) {
    if (known.rule == nullptr) throw_kept(error);
    Values values = kinds;
    for (std::size_t i = 0; i < values.size(); ++i) {
      (body(in[i]).slot ? values[i].variable : values[i].tensor) = in[i];
    }
    const InNameOf inner_errors(known.type);
    Tensors results;
    for (const Value& result : known.rule->translate(Op(stored->definition, values, producer))) {
      results.push_back(tensor_in(result));
    }
    return gives_nothing ? Tensors{tensor(true)} : results;
  };
  const Tensors outputs = apply_late(std::move(op), tensors, is_stateful);
  Values values(outputs.begin(), outputs.end());
  if (known.updates && !inputs.empty() && inputs[0].kind == Value::Kind::reference) {
    values[0].kind = Value::Kind::reference;
    values[0].variable = inputs[0].variable;
  }
  return values;
}

}  // namespace reel::detail
