#include "ops/state.hpp"

#include <algorithm>
#include <array>

#include <reel/creation.hpp>

#include "core/placement.hpp"
#include "core/update_guard.hpp"
#include "core/weight_cache.hpp"
#include "ops/named_primitives.hpp"
#include "ops/rules.hpp"
#include "ops/steps.hpp"
#include "ops/transaction.hpp"

namespace reel {
namespace detail {

namespace {

Slot& slot_of(const Tensor& handle) { return *body(handle).slot; }

// The slot's mutex must be held.
const Tensor& value_of(const Slot& slot) {
  if (!slot.value.defined()) {
    fail<FailedPrecondition>(
        "variable \"{}\" is not initialized in this session; run its initializer, such as "
        "global_variables_initializer(), or restore it",
        slot.name);
  }
  return slot.value;
}

void infer_assignment(Inputs in, Attributes /*attributes*/, Specs& out) {
  if (in[1].dtype() != in[0].dtype() || !in[1].shape().compatible_with(in[0].shape())) {
    fail("variable \"{}\" is {}, but the value is {}", slot_of(in[0]).name, describe(in[0]),
         describe(in[1]));
  }
  out.push_back({in[0].dtype(), in[0].shape()});
}

// A variable moves to a GPU when it is first used there, and stays.
Device device_after(const Slot& slot, const Body& value) {
  if (slot.value.defined() && is_gpu(slot.value.device())) {
    return slot.value.device();
  }
  return listeners.device && follows_scope(value.dtype, value.shape) ? *listeners.device
                                                                     : value.device;
}

void assign_locked(Slot& slot, const Tensor& assigned) {
  const Tensor given = moved_to(assigned, device_after(slot, body(assigned)));
  const Body& value = body(given);
  const bool is_whole = value.contiguous && value.buffer && value.buffer->bytes == value.bytes();
  // On a GPU even a whole value is copied, since a fault would have the old one put back in it.
  if ((!is_whole || is_gpu(value.device)) && slot.value.defined() &&
      claim_buffer(body(slot.value)) && slot.value.shape() == value.shape &&
      slot.value.device() == value.device) {
    const UpdateGuard guard(value.device);
    backend_for(value.device).copy(value, body(slot.value));
  } else {
    slot.value = guarded(slot.value, is_whole ? alias(given) : dense_copy(given));
  }
}

SmallVector<Slot*, 3> slots_of(const UpdateFormula& formula, Inputs in) {
  SmallVector<Slot*, 3> slots;
  for (std::size_t i = 0; i < formula.states; ++i) {
    slots.push_back(&slot_of(in[i]));
  }
  return slots;
}

void tell_transaction(Transaction& transaction, const UpdateFormula& formula, Inputs in) {
  for (std::size_t i = 0; i < formula.states; ++i) {
    if (listeners.is_irrevocable) {
      transaction.settle(slot_of(in[i]));
    } else if (formula.takes_rows && !is_opaque(in[i].dtype())) {
      transaction.keep_rows(in[i], in[1]);
    } else {
      transaction.keep_value(in[i]);
    }
  }
}

template <const UpdateFormula& formula>
bool update_in_place(Inputs in, Attributes attributes) {
  // An assigned value with a buffer of its own may need no copy at all.
  if (!formula.reads_states && body(in[1]).buffer) {
    return false;
  }
  if (listeners.transaction != nullptr) {
    tell_transaction(*listeners.transaction, formula, in);
  }
  const WriteLocks locks(slots_of(formula, in));
  SmallVector<const Array*, 8> arrays;
  for (std::size_t i = 0; i < in.size(); ++i) {
    arrays.push_back(Access::body(i < formula.states ? slot_of(in[i]).value : in[i]));
  }
  if (!fits_in_place(formula, arrays)) {
    return false;
  }
  run_in_place(formula, arrays, attributes);
  return true;
}

template <const UpdateFormula& formula>
Tensors run_update(Inputs in, Attributes attributes) {
  if (listeners.transaction != nullptr) {
    tell_transaction(*listeners.transaction, formula, in);
  }
  const WriteLocks locks(slots_of(formula, in));
  update_locked(formula, in, attributes);
  return {alias(slot_of(in[0]).value)};
}

// A variable whose shape is not fixed is checked here, so that the value is not broadcast.
template <const UpdateFormula& formula>
Tensors run_accumulation(Inputs in, Attributes none) {
  if (!has_fixed_shape(in[0])) {
    require_shape(in[1], snapshot_of(in[0]).shape(),
                  fmt::format("an update of \"{}\"", slot_of(in[0]).name));
  }
  return run_update<formula>(in, none);
}

template <const UpdateFormula& formula>
constexpr Primitive accumulation(std::string_view name, std::string_view function) {
  return {.name = name,
          .function = function,
          .infer =
              [](Inputs in, Attributes none, Specs& out) {
                require(in[0], Accepts::numbers);
                infer_assignment(in, none, out);
              },
          .run = run_accumulation<formula>,
          .update_in_place = update_in_place<formula>,
          .effect = Effect::writes};
}

template <const UpdateFormula& formula>
constexpr Primitive update_by(std::string_view name, std::string_view function) {
  return {.name = name,
          .function = function,
          .infer =
              [](Inputs in, Attributes attributes, Specs& out) {
                try {
                  formula.step.infer(in, attributes, out);
                } catch (Error& error) {
                  error.surround(fmt::format("cannot update \"{}\": ", slot_of(in[0]).name));
                  throw;
                }
                out.resize(1);
              },
          .run = run_update<formula>,
          .update_in_place = update_in_place<formula>,
          .effect = Effect::writes};
}

constexpr UpdateFormula assigning{
    .update = assign_op, .step = contiguous_op, .reads_states = false, .cannot_fail = true};
constexpr UpdateFormula adding{.update = assign_add_op, .step = add_op, .cannot_fail = true};
constexpr UpdateFormula subtracting{
    .update = assign_sub_op, .step = subtract_op, .cannot_fail = true};
constexpr UpdateFormula assigning_slice{.update = assign_slice_op, .step = slice_update_op};
constexpr UpdateFormula replacing_rows{
    .update = variable_scatter_op, .step = scatter_replace_op, .takes_rows = true};
constexpr UpdateFormula adding_rows{
    .update = variable_scatter_add_op, .step = scatter_add_op, .takes_rows = true};
constexpr UpdateFormula raising_rows{
    .update = variable_scatter_max_op, .step = scatter_max_op, .takes_rows = true};
constexpr UpdateFormula lowering_rows{
    .update = variable_scatter_min_op, .step = scatter_min_op, .takes_rows = true};
constexpr UpdateFormula descending{
    .update = apply_descent_op, .step = descent_step_op, .cannot_fail = true};
constexpr UpdateFormula stepping_by_adam{
    .update = apply_adam_op, .step = adam_step_op, .states = 3, .cannot_fail = true};

}  // namespace

bool fits_in_place(const UpdateFormula& formula, std::span<const Array* const> arrays) {
  for (const Array* value : arrays.first(formula.states)) {
    if (value == nullptr || !claim_buffer(static_cast<const Body&>(*value))) {
      return false;
    }
  }
  const Device device = arrays[0]->device;
  if (!formula.reads_states) {
    return arrays[1]->device == device;
  }
  const Kernel* kernel = kernel_for(formula.step, device);
  if (kernel == nullptr || !may_overwrite(formula.step.overwrites, 0, 0)) {
    return false;
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const bool fits =
        is_gpu(arrays[i]->device)
            ? arrays[i]->device == device && !needs_on_host(*kernel, i)
            : !is_gpu(device) || (i >= formula.states && takes_from_host(*kernel, i, *arrays[i]));
    if (!fits) {
      return false;
    }
  }
  return true;
}

void run_in_place(const UpdateFormula& formula, std::span<const Array* const> arrays,
                  Attributes attributes) {
  const UpdateGuard guard(arrays[0]->device);
  const Kernel& kernel = *kernel_for(formula.step, arrays[0]->device);
  kernel.run({arrays.subspan(formula.reads_states ? 0 : formula.states),
              arrays.first(formula.states), attributes, kernel.context, nullptr});
}

void update_locked(const UpdateFormula& formula, Inputs inputs, Attributes attributes) {
  if (!formula.reads_states) {
    return assign_locked(slot_of(inputs[0]), inputs[1]);
  }
  InputList arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool is_state = i < formula.states;
    arguments.emplace_back(is_state ? value_of(slot_of(inputs[i])) : inputs[i], is_state);
  }
  const RunningOn there(scope_beside(*arguments[0].tensor));
  Tensors updated = [&] {
    // Only a kernel of its own can overwrite the states.
    const Device device = body(*arguments[0].tensor).device;
    const bool has_kernel = is_gpu(device) && kernel_for(formula.step, device) != nullptr;
    const UpdateGuard guard(has_kernel ? device : cpu());
    return evaluate(formula.step, arguments, attributes);
  }();
  for (std::size_t i = 0; i < formula.states; ++i) {
    updated[i] = guarded(slot_of(inputs[i]).value, std::move(updated[i]));
  }
  for (std::size_t i = 0; i < formula.states; ++i) {
    slot_of(inputs[i]).value = std::move(updated[i]);
  }
}

Tensor snapshot_of(const Tensor& handle) {
  Slot& slot = slot_of(handle);
  if (listeners.transaction != nullptr) [[unlikely]] {
    listeners.transaction->settle(slot);
  }
  const std::lock_guard lock(slot.mutex);
  if (listeners.device) [[unlikely]] {
    const Device device = device_after(slot, body(value_of(slot)));
    slot.value = moved_to(slot.value, device);
  }
  if (const Body& value = body(value_of(slot));
      value.size >= smallest_cached_variable && !holds_weights(value.buffer.get())) [[unlikely]] {
    mark_as_weights(value.buffer.get());
  }
  return value_of(slot);
}

REEL_PRIMITIVE(read_variable_op){
    .name = "ReadVariableOp",
    .function = "",
    .infer = like_input<Accepts::anything>,
    .gradient = [](Backward& b) { b.results[0] = std::move(b.upstream[0]); },
    .keeps = Keeps::shapes,
    .run = [](Inputs in, Attributes) -> Tensors { return {alias(snapshot_of(in[0]))}; },
    .effect = Effect::reads,
};

REEL_PRIMITIVE(is_initialized_op){
    .name = "VarIsInitializedOp",
    .function = "is_initialized",
    .infer = [](Inputs, Attributes, Specs& out) { out.push_back({boolean, {}}); },
    .run = [](Inputs in, Attributes) -> Tensors {
      Slot& slot = slot_of(in[0]);
      const std::lock_guard lock(slot.mutex);
      return {tensor(slot.value.defined())};
    },
    .effect = Effect::reads,
};

REEL_PRIMITIVE(assign_op){
    .name = "AssignVariableOp",
    .function = "assign",
    .infer = infer_assignment,
    .run = run_update<assigning>,
    .update_in_place = update_in_place<assigning>,
    .effect = Effect::writes,
};

REEL_PRIMITIVE(assign_add_op) = accumulation<adding>("AssignAddVariableOp", "assign_add");
REEL_PRIMITIVE(assign_sub_op) = accumulation<subtracting>("AssignSubVariableOp", "assign_sub");
REEL_PRIMITIVE(assign_slice_op) = update_by<assigning_slice>("ResourceStridedSliceAssign",
                                                             "assign");
REEL_PRIMITIVE(variable_scatter_op) = update_by<replacing_rows>("ResourceScatterUpdate", "scatter");
REEL_PRIMITIVE(variable_scatter_add_op) = update_by<adding_rows>("ResourceScatterAdd", "scatter");
REEL_PRIMITIVE(variable_scatter_max_op) = update_by<raising_rows>("ResourceScatterMax", "scatter");
REEL_PRIMITIVE(variable_scatter_min_op) = update_by<lowering_rows>("ResourceScatterMin", "scatter");
REEL_PRIMITIVE(apply_descent_op) = update_by<descending>("ResourceApplyGradientDescent", "SGD");
REEL_PRIMITIVE(apply_adam_op) = update_by<stepping_by_adam>("ResourceApplyAdam", "Adam");

const UpdateFormula* formula_of(const Primitive& update) {
  static constexpr std::array formulas{
      &stepping_by_adam, &assigning,   &descending,   &adding,        &subtracting,
      &replacing_rows,   &adding_rows, &raising_rows, &lowering_rows, &assigning_slice};
  const auto* found = std::ranges::find_if(
      formulas, [&](const UpdateFormula* formula) { return &formula->update == &update; });
  return found == formulas.end() ? nullptr : *found;
}

REEL_PRIMITIVE(variable_handle_op){.name = "VarHandleOp", .function = "Variable"};
REEL_PRIMITIVE(no_op){.name = "NoOp", .function = "group"};

}  // namespace detail

Operation group(const std::vector<Operation>& operations, std::string_view name) {
  using namespace detail;
  const auto recorded = std::ranges::find_if(operations, &Operation::defined);
  const JoinedGraph joined(recorded == operations.end() ? NodeRef() : Access::node(*recorded));
  Operation all;
  if (listeners.recorder != nullptr) {
    Access::node(all) = listeners.recorder->record({no_op, InputList(), {}, name, operations}, {});
  }
  return all;
}

}  // namespace reel
