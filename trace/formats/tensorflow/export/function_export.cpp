#include "trace/formats/tensorflow/export/function_export.hpp"

#include "base/fail.hpp"

namespace reel::detail {

Function::Function(ExportState& state, std::string_view role, const Refs& like)
    : definition(state.new_function(role)),
      b(*definition.mutable_node_def(), true),
      graph(state, b) {
  for (const Ref& given : like) {
    schema::OpDef::Argument& argument = *definition.mutable_signature()->add_input_arg();
    argument.set_name(b.reserve(fmt::format("argument_{}", arguments.size())));
    argument.set_type(static_cast<schema::DataType>(given.type));
    arguments.push_back({nullptr, argument.name(), given.type, given.shape});
  }
}

void Function::finish(const Refs& results, const std::vector<const schema::NodeDef*>& effects,
                      bool is_stateful) {
  b.scope.clear();
  b.after = effects;
  schema::OpDef& signature = *definition.mutable_signature();
  signature.set_is_stateful(is_stateful);
  for (const Ref& result : results) {
    schema::OpDef::Argument& output = *signature.add_output_arg();
    output.set_name(fmt::format("result_{}", definition.ret_size()));
    output.set_type(static_cast<schema::DataType>(result.type));
    const Ref given =
        effects.empty() || result.type == schema::DT_RESOURCE ? result : b.identity(result);
    schema::TextEntry& entry = *definition.add_ret();
    entry.set_key(output.name());
    entry.set_value(given.name());
  }
  for (const schema::NodeDef* effect : effects) {
    signature.add_control_output(effect->name());
    schema::TextEntry& entry = *definition.add_control_ret();
    entry.set_key(effect->name());
    entry.set_value(effect->name());
  }
  // TensorFlow's gradients register functions by name for the whole process, across files.
  signature.set_name(fmt::format("{}_{:08x}", signature.name(),
                                 std::hash<std::string>()(definition.SerializeAsString()) >> 32));
}

}  // namespace reel::detail
