// One node at a time: its inputs, what it waits for, its rule, and its name.
#include "trace/formats/tensorflow/import/translator.hpp"

#include <reel/graph.hpp>
#include <reel/strings.hpp>

#include "core/list.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"
#include "trace/formats/tensorflow/assets.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail {
namespace {

// For an error that no run could mend.
[[noreturn]] void fail_at(const Vertex& vertex, const Error& error) {
  BadGraph fault(fmt::format("{} (node \"{}\")", error.what(), vertex.node->name()));
  fault.names_node = true;
  throw BadGraph(fault);
}

bool stands_for_variable(const Value& value) { return value.variable.defined(); }

// If so, what uses it does not wait for its node of itself.
bool hides_its_node(const Value& value) {
  return stands_for_variable(value) || value.is_fixed() || value.tensor.has_value();
}

void add_device(DeviceName& device, const schema::NodeDef& node) {
  try {
    if (!node.device().empty()) device.merge(node.device());
  } catch (const InvalidArgument&) {
    warn(fmt::format(R"(the device "{}" of "{}" is not a device's name, and is ignored)",
                     node.device(), node.name()));
  }
}

// The file's own notes on shapes serve where reel cannot even tell the rank.
void add_noted_shapes(const Attrs& node, Values& values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    Tensor& x = values[i].tensor;
    if (x.defined() && x.rank() == unknown && values[i].kind == Value::Kind::tensor &&
        node.node().op() != "Placeholder") {
      x = assumed(x, node.listed_shape("_output_shapes", static_cast<int>(i)));
    }
  }
}

bool gives_exactly(const Node& node, const Values& values) {
  return std::ranges::equal(node.outputs, values, [](const Tensor& output, const Value& value) {
    return value.tensor.defined() && Access::body(output) == Access::body(value.tensor);
  });
}

}  // namespace

Translator::Translator(ImportState& state, Dataflow& flow)
    : state_(state),
      flow_(flow),
      prefix_(current_context().name_scope),
      made_(flow.size()),
      names_(flow.size()) {
  for (const Vertex& vertex : flow.vertices) state.count_constant(*vertex.node);
}

void Translator::translate_graph(std::map<Edge, Value> replaced) {
  replaced_ = std::move(replaced);
  for (const auto& [node, path] : assets_of(*state_.file)) assets_.emplace(flow_.find(node), path);
  std::vector<int> members;
  std::vector<int> loose_ends;
  for (int index = 0; index < flow_.size(); ++index) {
    const Vertex& vertex = flow_.vertices[index];
    if (vertex.dropped) continue;
    members.push_back(index);
    int region = vertex.region;
    while (flow_.regions[region].kind > Region::Kind::loop) region = flow_.regions[region].parent;
    const bool is_pivot =
        vertex.node->name().ends_with("/switch_t") || vertex.node->name().ends_with("/switch_f");
    if (region == 0 && vertex.region != 0 && vertex.outputs_used == 0 && !vertex.is_control_input &&
        !is_pivot && vertex.role == Vertex::Role::plain) {
      loose_ends.push_back(index);
    } else if (vertex.region != 0 || vertex.role == Vertex::Role::enter ||
               vertex.role == Vertex::Role::branch_switch) {
      continue;
    }
    names_[index] = prefix_ + vertex.node->name();
  }

  // All are reserved first, so that no helper takes one. Those that differ only in case both stay.
  Registry& registry = recording_graph().registry();
  std::vector<bool> taken(names_.size());
  for (std::size_t i = 0; i < names_.size(); ++i) {
    taken[i] = !names_[i].empty() && registry.names.contains(names_[i]);
  }
  for (const bool renames : {false, true}) {
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (names_[i].empty() || taken[i] != renames) continue;
      std::string reserved = registry.reserve_name(names_[i]);
      if (renames) names_[i] = std::move(reserved);
    }
  }
  translate(0, members);
  for (const int index : loose_ends) expose_loose_end(index);
}

Context Translator::context_for(const schema::NodeDef& node) const {
  Context context = derived_context();
  context.name_scope = prefix_ + node.name() + '/';
  if (!state_.clear_devices) add_device(context.device, node);
  return context;
}

void Translator::translate(int region, const std::vector<int>& members) {
  for (const Unit& unit : flow_.schedule(region, members)) {
    if (unit.region < 0) {
      translate_vertex(unit.members[0]);
      continue;
    }
    const Nesting nesting(state_);
    const Scope scope = open_scope(context_for(*flow_.vertices[unit.members[0]].node));
    flow_.regions[unit.region].kind == Region::Kind::loop ? translate_loop(unit)
                                                          : translate_choice(unit);
  }
}

Values Translator::inputs_of(int index) {
  const Vertex& vertex = flow_.vertices[index];
  if (vertex.role == Vertex::Role::join || vertex.role == Vertex::Role::tangle) return {};
  Values inputs;
  for (const Edge edge : vertex.inputs) {
    inputs.push_back(value_at(edge));
    if (is_among(vertex.type(), passing_types)) break;
  }
  return inputs;
}

// Inside a body, only the way to an effect is worth keeping.
std::vector<Operation> Translator::dependencies_of(int index) {
  const Vertex& vertex = flow_.vertices[index];
  std::vector<Operation> operations;
  const auto add = [&](int source) {
    if (!flow_.encloses(flow_.vertices[source].region, vertex.region)) return;
    if (const std::optional<Operation> done = wait_for(source)) operations.push_back(*done);
  };
  for (const int source : vertex.controls) {
    if (flow_.vertices[source].follows_effect || (vertex.region == 0 && !names_[source].empty())) {
      add(source);
    }
  }
  for (const Edge edge : vertex.inputs) {
    const Values& given = made_[edge.vertex].values;
    if (flow_.vertices[edge.vertex].follows_effect && edge.output < std::ssize(given) &&
        hides_its_node(given[edge.output])) {
      add(edge.vertex);
    }
  }
  return operations;
}

Values Translator::by_rule_or_fallback(int index, const Values& inputs, const KnownOp& known) {
  const Vertex& vertex = flow_.vertices[index];
  const Op op(*vertex.node, inputs, state_.producer);
  try {
    const InNameOf errors(known.rule != nullptr ? known.type : "");
    Values values = follow_rule(index, op, known);
    if (std::ssize(values) < vertex.outputs_used) {
      fail<BadGraph>("it has no output {}", vertex.outputs_used - 1);
    }
    return values;
  } catch (BadGraph& error) {
    if (!std::exchange(error.names_node, true)) {
      error.surround("", fmt::format(" (node \"{}\")", vertex.node->name()));
    }
    throw;
  } catch (const Unimplemented& error) {
    return foreign(index, inputs, error.what());
  } catch (const Cancelled&) {
    throw;
  } catch (const DataLoss& error) {
    fail_at(vertex, error);  // a value or a shape is malformed, or past a limit
  } catch (const Error& error) {
    // Without a rule to follow later, a passing shortage would fail every run. And a constant that
    // no memory holds stays so.
    if (dynamic_cast<const ResourceExhausted*>(&error) != nullptr) {
      if (known.rule == nullptr) throw;
      if (inputs.empty()) fail_at(vertex, error);
    }
    return late(index, inputs, known, std::current_exception());
  }
}

void Translator::translate_vertex(int index) {
  const Vertex& vertex = flow_.vertices[index];
  if (vertex.role == Vertex::Role::argument || vertex.role == Vertex::Role::loop_merge) {
    const auto& given = made_[index].values[0];
    if (vertex.follows_effect && given.tensor.defined()) {
      made_[index].done = Operation(identity(given.tensor));
    }
    return;
  }
  state_.count_nodes(1);
  const Values inputs = inputs_of(index);
  const std::vector<Operation> dependencies = dependencies_of(index);
  Context context = context_for(*vertex.node);
  context.control_inputs.insert(context.control_inputs.end(), dependencies.begin(),
                                dependencies.end());

  const Scope scope = open_scope(std::move(context));

  const int first_new = recording_graph().size();
  const KnownOp* known =
      known_op(state_.function(vertex.type()) != nullptr ? "PartitionedCall" : vertex.type());
  Values& values = made_[index].values;
  if (known == nullptr || vertex.role == Vertex::Role::tangle) {
    values =
        foreign(index, inputs, known == nullptr ? "" : "on values from branches that do not nest");
  } else {
    values = by_rule_or_fallback(index, inputs, *known);
  }
  // What a call records was counted inside it.
  const int recorded =
      known != nullptr && known->rule != nullptr ? recording_graph().size() - first_new : 0;
  const auto outputs = static_cast<int>(values.size());
  state_.count_nodes(std::max({recorded, outputs, 1}) - 1);
  add_noted_shapes(Attrs(*vertex.node), values);
  override_gradient(index, inputs);
  // A loose end is fetched through its branch, so it must be made there.
  if (vertex.region != 0 && !names_[index].empty() && values.size() == 1 && !values[0].is_fixed()) {
    const Tensor end = tensor_in(values[0]);
    values[0] = feedable(end, end.shape());
  }
  seal(index, first_new, !dependencies.empty());
  replace_outputs(index);
}

void Translator::replace_outputs(int index) {
  const Vertex& vertex = flow_.vertices[index];
  Values& values = made_[index].values;

  for (auto next = replaced_.lower_bound({index, 0});
       next != replaced_.end() && next->first.vertex == index; ++next) {
    if (next->first.output >= std::ssize(values)) {
      fail("\"{}\" has no output {} to replace", vertex.node->name(), next->first.output);
    }
    Value& original = values[next->first.output];
    const auto typed = [](const Value& value) -> const Tensor& {
      return value.tensor.defined() ? value.tensor : value.variable;
    };
    require_replacement(typed(next->second), typed(original));
    const Value::Kind kind = stands_for_variable(original) ? original.kind : Value::Kind::alias;
    original = next->second;
    if (stands_for_variable(original)) original.kind = kind;
  }
}

Values Translator::follow_rule(int index, const Op& op, const KnownOp& known) {
  if (const auto asset = assets_.find(index); asset != assets_.end()) {
    return feedable(constant(string_tensor(asset->second)), {});
  }
  if (known.rule != nullptr) return known.rule->translate(op);
  if (op.is(passing_types)) return pass_on(index, op);
  if (op.is(printing_types)) return print_or_format(index, op);
  if (op.is(variable_types)) return make_variable(index, op);
  return op.is(stack_types) ? use_stack(index, op) : translate_call(op);
}

Values Translator::pass_on(int index, const Op& op) {
  const Vertex& vertex = flow_.vertices[index];
  if (vertex.role == Vertex::Role::join) return made_[index].values;
  Value value = op.value(0);
  const bool is_read = value.kind == Value::Kind::reference && !vertex.type().starts_with("Ref");
  if (is_read || value.kind == Value::Kind::alias) {
    // `v/read` is the variable's own buffer. Any other Identity that is ordered takes a snapshot.
    const bool is_ordered = vertex.is_control_input || !vertex.controls.empty();
    const bool is_own_read =
        vertex.origin >= 0 &&
        vertex.node->name() == flow_.vertices[vertex.origin].node->name() + "/read";
    value.kind = Value::Kind::alias;
    if (value.tensor.defined() || (op.is("Identity") && !is_own_read && (is_ordered || !is_read))) {
      value = tensor_in(value);
    }
  }
  if (op.is("Switch RefSwitch")) return {value, value};
  if (op.is("Merge RefMerge") && vertex.outputs_used > 1) return {value, tensor(0)};
  return value;
}

Value Translator::make_variable(int index, const Op& op) {
  const Vertex& vertex = flow_.vertices[index];
  Value value;
  value.kind = op.is("VarHandleOp") ? Value::Kind::resource : Value::Kind::reference;
  const std::string_view shared = op.text("shared_name", "");
  const std::string key = fmt::format("{}/{}", op.text("container", ""),
                                      shared.empty() ? prefix_ + vertex.node->name() : shared);
  if (!state_.shared_variables.contains(key)) {
    Spec spec{op.type("dtype"), op.shape("shape")};
    // The oldest op wrote an unknown shape as a scalar's.
    if (vertex.changes_shape || (op.is("Variable") && spec.shape.rank() == 0)) {
      spec.shape = Shape::any();
    }
    const InitScope lifted;
    if (listeners.recorder == nullptr) fail<Unimplemented>("a gradient cannot make a variable");
    GraphState& graph = recording_graph();
    const std::string name = names_[index].empty()
                                 ? graph.registry().reserve_name(prefix_ + vertex.node->name())
                                 : names_[index];
    const auto slot =
        std::make_shared<VariableSlot>(name, spec.dtype == DType::variant ? list_spec() : spec);
    slot->trainable = is_floating(spec.dtype);
    const Tensor handle = handle_for(slot, false);
    graph.rename(graph.record({variable_handle_op, InputList()}, {&handle, 1}).index, name);
    state_.shared_variables.emplace(key, state_.variables.emplace_back(variable_of(handle)));
  }
  value.variable = handle_of(state_.shared_variables.at(key));
  return value;
}

// Records one node that all of a vertex's values pass through.
void Translator::join_values(int index) {
  Values& values = made_[index].values;
  if (std::ranges::none_of(values, [](const Value& value) { return value.tensor.defined(); })) {
    group({});
    return;
  }
  Tensors inputs;
  for (const Value& value : values) {
    inputs.push_back(value.tensor.defined() ? value.tensor : tensor(false));
  }
  const Primitive& primitive = values.size() == 1 ? identity_op : identity_n_op;
  const Tensors outputs =
      apply_all({primitive, InputList(inputs.begin(), inputs.end()), {}, primitive.name});
  // Through one node, a run that needs one result of a loop would compute them all.
  if (values.size() > 1 &&
      is_among(flow_.vertices[index].type(), "If StatelessIf While StatelessWhile")) {
    recording_graph().prevent_feeding_only(recording_graph().size() - 1);
    return;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i].tensor.defined()) values[i].tensor = outputs[i];
  }
}

// Gives the values one node, under the name that the file has for them, where that is needed.
void Translator::seal(int index, int first_new, bool has_dependencies) {
  const Vertex& vertex = flow_.vertices[index];
  Made& made = made_[index];
  Values& values = made.values;
  GraphState& graph = recording_graph();
  const bool keeps_name = !names_[index].empty() && vertex.region == 0;
  const bool is_awaited = vertex.follows_effect &&
                          (vertex.is_control_input || std::ranges::any_of(values, hides_its_node));
  const Node* last = graph.size() > first_new ? &graph.node(graph.size() - 1) : nullptr;
  made.done = {};

  if (last != nullptr && last->primitive == &variable_handle_op && !values.empty() &&
      stands_for_variable(values[0])) {
    made.done = graph.operation(graph.size() - 1);
    return;
  }
  if (last == nullptr || flow_in(last->attributes) != nullptr || !gives_exactly(*last, values)) {
    if (!keeps_name && !has_dependencies && !is_awaited) return;
    const bool is_variable = values.size() == 1 && !values[0].tensor.defined();
    if (is_variable && keeps_name && values[0].kind != Value::Kind::resource) {
      graph.let_stand_for_variable(tensor_in(values[0]));
    } else {
      join_values(index);
    }
  }
  made.done = graph.operation(graph.size() - 1);
  graph.rename(
      graph.size() - 1,
      keeps_name ? names_[index] : graph.registry().reserve_name(prefix_ + vertex.node->name()));
  if (is_awaited && flow_.regions[vertex.region].kind > Region::Kind::loop) {
    const ControlDependencies after({made.done});
    made.token = feedable(tensor(true), {});
  }
}

}  // namespace reel::detail
