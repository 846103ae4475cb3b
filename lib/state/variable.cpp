#include "state/variable.hpp"

#include <algorithm>
#include <array>

#include <reel/collection.hpp>
#include <reel/creation.hpp>
#include <reel/tape.hpp>

#include "autodiff/history.hpp"
#include "core/op_attributes.hpp"
#include "ops/operands.hpp"
#include "ops/state.hpp"
#include "state/generator.hpp"

namespace reel {
namespace detail {
namespace {

struct VariableSlot : Slot {
  using Slot::Slot;
  Operation initializer;
};

VariableSlot& state_of(const Variable& variable) {
  return static_cast<VariableSlot&>(*body(handle_of(variable)).slot);
}

// Computes the initial value, and assigns it or records the nodes that will.
Tensor initialized_handle(const std::shared_ptr<VariableSlot>& slot, const Initializer& initializer,
                          const Context& context) {
  const Registry& registry = *context.registry;
  Recorder* graph = registry.is_graph() ? context.graph.get() : nullptr;
  const RecordingTo recording(graph);
  const NoGradient no_gradient;
  const Tensor first = [&] {
    const NameScope names(slot->name + "/Initializer/");
    const Initializer make =
        registry.seed ? init::seeded(initializer, seed_for_name(*registry.seed, slot->name))
                      : initializer;
    return make(slot->spec.shape, slot->spec.dtype);
  }();
  if (graph == nullptr && !first.has_value()) {
    fail(
        "the value is not known while tracing; use get_variable with an initializer, or make the "
        "variable "
        "outside the traced function");
  }
  Tensor handle = handle_for(slot, graph == nullptr || graph->is_live());
  Specs checked;
  assign_op.infer({handle, first}, {}, checked);
  if (graph != nullptr) {
    graph->record({variable_handle_op, InputList(), {}, slot->name + '/'}, {&handle, 1});
  }
  const NameScope names(slot->name + '/');
  slot->initializer = apply(assign_op, {handle, first}, {}, "Assign");
  return handle;
}

void join_collections(const Variable& variable, const VariableRecipe& recipe) {
  auto joined = recipe.collections.value_or(std::vector<std::string>{keys::global_variables});
  if (variable.trainable() && std::ranges::count(joined, keys::trainable_variables) == 0) {
    joined.emplace_back(keys::trainable_variables);
  }
  for (const std::string& key : joined) add_to_collection(key, variable);
}

Tensor update(const Primitive& primitive, const Variable& variable, const Operand& value) {
  const Tensor& handle = handle_of(variable);
  return apply(primitive, {handle, *input_of(value, handle, primitive).tensor});
}

}  // namespace

Variable make_variable(const VariableRecipe& recipe) {
  const Context& context = current_context();
  Registry& registry = *context.registry;
  if (!recipe.spec.shape.is_known()) {
    fail("variable \"{}\" needs a fully known shape, got {}", recipe.name, recipe.spec.shape);
  }
  const std::lock_guard lock(registry.mutex);
  const bool listed = registry.owner != Registry::Owner::thread;
  auto slot = std::make_shared<VariableSlot>(
      listed ? registry.reserve_name(recipe.name) : recipe.name, recipe.spec);
  slot->trainable = recipe.trainable && is_floating(recipe.spec.dtype);

  Variable variable;
  try {
    Access::handle(variable) = initialized_handle(slot, recipe.initializer, context);
  } catch (Error& error) {
    registry.names.release(slot->name);
    error.surround(fmt::format("initializing \"{}\": ", slot->name));
    throw;
  }
  if (listed || recipe.shared) {
    join_collections(variable, recipe);
  } else if (!recipe.collections ||
             std::ranges::count(*recipe.collections, keys::global_variables) != 0) {
    auto& unlisted = registry.unlisted;
    if (unlisted.size() == unlisted.capacity()) {
      std::erase_if(unlisted, [](const auto& weak) { return weak.expired(); });
    }
    unlisted.emplace_back(slot);
  }
  return variable;
}

std::vector<Variable> variables_to_save() {
  std::vector<Variable> variables = global_variables();
  const Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  for (const std::weak_ptr<Slot>& weak : registry.unlisted) {
    if (auto slot = weak.lock()) {
      Access::handle(variables.emplace_back()) = handle_for(std::move(slot), true);
    }
  }
  return variables;
}

const Tensor& handle_of(const Variable& variable) {
  if (!variable.defined()) {
    fail("the variable is undefined: it is default-constructed or moved from");
  }
  return Access::handle(variable);
}

const std::string& key_of(const Variable& variable) { return state_of(variable).name; }

}  // namespace detail

using namespace detail;

Variable::Variable(const Tensor& initial_value, const VariableOptions& options) {
  const std::string full_name = scoped_name(options.name);
  if (current_context().repeats_trace) {
    fail(
        "a traced function made the variable \"{}\" when it was recorded again, so each "
        "set of "
        "argument shapes would have its own; use get_variable, or make it outside",
        full_name);
  }
  *this = make_variable({.name = full_name,
                         .spec = {initial_value.dtype(), initial_value.shape()},
                         .initializer = [&](const Shape&, DType) { return initial_value; },
                         .trainable = options.trainable,
                         .collections = options.collections});
}

bool Variable::is(const Variable& other) const { return &state_of(*this) == &state_of(other); }
std::string Variable::name() const { return key_of(*this) + ":0"; }
DType Variable::dtype() const { return handle_of(*this).dtype(); }
Shape Variable::shape() const { return handle_of(*this).shape(); }
bool Variable::trainable() const { return state_of(*this).trainable; }
Operation Variable::initializer() const { return state_of(*this).initializer; }

Tensor Variable::read() const { return apply(read_variable_op, {handle_of(*this)}); }
Tensor Variable::assign(Operand value) const { return update(assign_op, *this, value); }
Tensor Variable::assign_add(Operand value) const { return update(assign_add_op, *this, value); }
Tensor Variable::assign_sub(Operand value) const { return update(assign_sub_op, *this, value); }

Tensor Variable::scatter(const Tensor& indices, const Tensor& updates, Combine combine) const {
  constexpr std::array by_combine = {&variable_scatter_op, &variable_scatter_add_op,
                                     &variable_scatter_max_op, &variable_scatter_min_op};
  return apply(*by_combine.at(static_cast<std::size_t>(combine)),
               {handle_of(*this), indices, updates}, AxisAttributes{0});
}

Operation variables_initializer(const std::vector<Variable>& variables, std::string_view name) {
  std::vector<Operation> initializers;
  initializers.reserve(variables.size());
  for (const Variable& variable : variables) initializers.push_back(variable.initializer());
  return group(initializers, name);
}

Operation global_variables_initializer() { return variables_initializer(global_variables()); }
Operation local_variables_initializer() { return variables_initializer(local_variables()); }

// A tape knows variables only by their handles.

Source::Source(const Variable& variable) : tensor_(handle_of(variable)) {}

std::vector<Variable> Tape::watched_variables() const {
  std::vector<Variable> variables;
  variables.reserve(history_->watched_handles().size());
  for (const Tensor& handle : history_->watched_handles()) {
    Access::handle(variables.emplace_back()) = handle;
  }
  return variables;
}

}  // namespace reel
