#include "state/variable.hpp"

#include <array>

#include <reel/collection.hpp>

#include "autodiff/history.hpp"
#include "ops/all.hpp"
#include "ops/selection.hpp"
#include "ops/state.hpp"
#include "state/context.hpp"

namespace reel {

using namespace detail;

namespace {

Tensor update_with(const Primitive& primitive, const Variable& variable, const Operand& value) {
  const VariableSlot& slot = state_of(variable);
  const Tensor& given = *input_of(value, Access::handle(variable), primitive).tensor;
  if (slot.parts.empty()) return apply(primitive, {handle_of(variable), given});
  return update_parts(variable, given, [&](const Variable& part, const Tensor& share) {
    return apply(primitive, {handle_of(part), share});
  });
}

}  // namespace

VariableSlot& detail::state_of(const Variable& variable) {
  if (!variable.defined()) {
    fail("the variable is undefined: it is default-constructed or moved from");
  }
  return static_cast<VariableSlot&>(*body(Access::handle(variable)).slot);
}

const Tensor& detail::handle_of(const Variable& variable) {
  if (const VariableSlot& slot = state_of(variable); slot.compute) {
    fail("\"{}\" has no state of its own; use {}", slot.name,
         slot.parts.empty() ? "the variables that it is computed from" : "its parts()");
  }
  return Access::handle(variable);
}

Variable detail::variable_of(const Tensor& handle) {
  Variable variable;
  if (dynamic_cast<const VariableSlot*>(body(handle).slot.get()) != nullptr) {
    Access::handle(variable) = handle;
  }
  return variable;
}

const std::string& detail::key_of(const Variable& variable) { return state_of(variable).name; }

Variable::Variable(const Tensor& initial_value, const VariableOptions& options) {
  const std::string full_name = scoped_name(options.name);
  const Repeats repeats = current_context().repeats;
  if (repeats == Repeats::trace_or_loop ||
      (repeats == Repeats::template_call && options.trainable)) {
    fail(
        "a template, a loop body or a traced function that is recorded again would make a second "
        "variable \"{}\"; use get_variable, or make it outside",
        full_name);
  }
  if (options.fixed_shape && !initial_value.shape().is_known()) {
    fail("variable \"{}\" needs a fully known shape, got {}; or set fixed_shape to false",
         full_name, initial_value.shape());
  }
  *this = make_variable(
      {.name = full_name,
       .spec = {initial_value.dtype(), options.fixed_shape ? initial_value.shape() : Shape::any()},
       .initializer = [&](const Shape&, DType) { return initial_value; },
       .trainable = options.trainable,
       .collections = options.collections,
       .constraint = options.constraint});
}

Variable Variable::computed(std::function<Tensor()> read, std::string_view name) {
  const Tensor first = [&] {
    const HiddenFromTapes hidden;
    return read();
  }();
  const auto slot =
      std::make_shared<VariableSlot>(std::string(name), Spec{first.dtype(), first.shape()});
  slot->compute = std::move(read);
  if (current_context().registry->is_graph()) slot->first_read = first;
  return variable_of(handle_for(slot, false));
}

bool Variable::is(const Variable& other) const { return &state_of(*this) == &state_of(other); }
std::string Variable::name() const { return key_of(*this) + ":0"; }
DType Variable::dtype() const { return state_of(*this).spec.dtype; }
Shape Variable::shape() const { return state_of(*this).spec.shape; }
bool Variable::trainable() const { return state_of(*this).trainable; }

Operation Variable::initializer() const {
  const VariableSlot& slot = state_of(*this);
  return slot.parts.empty() ? slot.initializer : variables_initializer(slot.parts);
}

std::vector<Variable> Variable::parts() const {
  const std::vector<Variable>& held = state_of(*this).parts;
  return held.empty() ? std::vector{*this} : held;
}

Tensor Variable::is_initialized() const {
  Tensor all;
  for (const Variable& part : parts()) {
    const Tensor own = apply(is_initialized_op, {handle_of(part)});
    all = all.defined() ? all & own : own;
  }
  return all;
}

Tensor Variable::read() const {
  const VariableSlot& slot = state_of(*this);
  if (const StandIns* stand_ins = current_context().stand_ins.get()) [[unlikely]] {
    const auto found = stand_ins->find(body(handle_).id);
    if (found != stand_ins->end()) return found->second;
  }
  return slot.compute ? slot.compute() : apply(read_variable_op, {handle_});
}

Tensor Variable::assign(Operand value) const { return update_with(assign_op, *this, value); }
Tensor Variable::assign_add(Operand value) const {
  return update_with(assign_add_op, *this, value);
}
Tensor Variable::assign_sub(Operand value) const {
  return update_with(assign_sub_op, *this, value);
}

Tensor Variable::assign(const std::vector<Index>& indices, Operand value) const {
  const Tensor& handle = handle_of(*this);
  return apply_to_slice(assign_slice_op, handle, indices,
                        *input_of(value, handle, assign_slice_op).tensor);
}

Tensor Variable::scatter(const Tensor& indices, const Tensor& updates, Combine combine) const {
  constexpr std::array by_combine = {&variable_scatter_op, &variable_scatter_add_op,
                                     &variable_scatter_max_op, &variable_scatter_min_op};
  return apply(*by_combine.at(static_cast<std::size_t>(combine)),
               {handle_of(*this), indices, updates}, AxisAttributes{0});
}

Tensor detail::gather_from(const Variable& table, const Tensor& indices, int axis) {
  const VariableSlot& slot = state_of(table);
  const bool by_rows = slot.compute_rows && (axis == 0 || axis == -slot.spec.shape.rank()) &&
                       !current_context().stand_ins;
  return by_rows ? slot.compute_rows(indices) : gather(table.read(), indices, axis);
}

Operation variables_initializer(const std::vector<Variable>& variables, std::string_view name) {
  std::vector<Operation> initializers;
  for (const Variable& variable : variables) {
    for (const Variable& part : variable.parts()) {
      initializers.push_back(state_of(part).initializer);
    }
  }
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
