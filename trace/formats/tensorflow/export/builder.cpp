#include "trace/formats/tensorflow/export/builder.hpp"

#include <reel/creation.hpp>

#include "base/fail.hpp"
#include "io/tensor_value.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail {

NamedValue::NamedValue(const char* name, DType dtype)
    : NamedValue(name, TypeCode{type_code(dtype)}) {}

NamedValue::NamedValue(const char* name, const Shape& shape) : key(name) {
  store_shape(shape, *value.mutable_shape());
}

NamedValue::NamedValue(const char* name, const Dims& numbers) : NamedValue(name) {
  value.mutable_list()->mutable_i()->Add(numbers.begin(), numbers.end());
}

NamedValue NamedValue::types_of(const char* name, const Refs& tensors) {
  NamedValue listed(name);
  for (const Ref& x : tensors) {
    listed.value.mutable_list()->add_type(static_cast<schema::DataType>(x.type));
  }
  return listed;
}

NamedValue NamedValue::shapes_of(const char* name, const Refs& tensors) {
  NamedValue listed(name);
  for (const Ref& x : tensors) store_shape(x.shape, *listed.value.mutable_list()->add_shape());
  return listed;
}

Refs Builder::finish(schema::NodeDef& node, const Refs& inputs,
                     const std::vector<OutputGroup>& outputs) {
  node.set_name(reserve(scope + node.op()));
  node.set_device(device);
  for (const Ref& input : inputs) node.add_input(input.name());
  for (const schema::NodeDef* earlier : after) node.add_input('^' + earlier->name());
  Refs made;
  for (const auto& [name, types] : outputs) {
    for (std::size_t i = 0; i < types.size(); ++i) {
      // A group of an op that is not known may be named with its number.
      const std::string in_group =
          name.find(':') == std::string::npos ? fmt::format(":{}:{}", name, i) : ':' + name;
      made.push_back({&node,
                      in_function_   ? in_group
                      : made.empty() ? ""
                                     : fmt::format(":{}", made.size()),
                      types[i]});
    }
  }
  return made;
}

Refs Builder::add(std::string_view form, const Refs& inputs, const NamedValues& attributes) {
  const std::vector<std::string_view> words = words_of(form);
  schema::NodeDef& node = *nodes_.Add();
  node.set_op(std::string(words[0]));
  const auto set = [&](std::string_view key, const schema::AttrValue& value) {
    schema::AttrEntry& entry = *node.add_attr();
    entry.set_key(std::string(key));
    *entry.mutable_value() = value;
  };
  for (std::size_t i = 1; i < words.size(); ++i) {
    if (words[i] != "_") set(words[i], NamedValue("", TypeCode{inputs.at(i - 1).type}).value);
  }
  for (const NamedValue& attribute : attributes) set(attribute.key, attribute.value);
  return finish(node, inputs, output_groups(signature_of(words[0]), Attrs(node)));
}

Refs Builder::add_stored(const schema::NodeDef& definition, const Refs& inputs,
                         const std::vector<OutputGroup>& outputs) {
  schema::NodeDef& node = *nodes_.Add();
  node.set_op(definition.op());
  for (const schema::AttrEntry& entry : definition.attr()) {
    // It names nodes, which may have other names by now.
    if (entry.key() != "_class") *node.add_attr() = entry;
  }
  return finish(node, inputs, outputs);
}

Ref Builder::constant(const Tensor& value) {
  Ref made = op("Const", {}, {{"dtype", value.dtype()}});
  schema::AttrEntry& entry = *made.node->add_attr();
  entry.set_key("value");
  store_tensor(value, *entry.mutable_value()->mutable_tensor());
  made.shape = value.shape();
  return made;
}

Ref Builder::integer(std::int64_t value, DType dtype) { return constant(tensor(value, dtype)); }

Ref Builder::cast(const Ref& x, DType dtype) {
  return x.type == type_code(dtype) ? x : op("Cast SrcT", x, {{"DstT", dtype}});
}

}  // namespace reel::detail
