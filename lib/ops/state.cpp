#include "ops/state.hpp"

#include <algorithm>
#include <array>

#include <reel/creation.hpp>

#include "core/placement.hpp"
#include "core/update_guard.hpp"
#include "ops/named_primitives.hpp"
#include "ops/rules.hpp"
#include "ops/steps.hpp"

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
Device home_after(const Slot& slot, const Body& value) {
  if (slot.value.defined() && is_gpu(slot.value.device())) {
    return slot.value.device();
  }
  return listeners.device && follows_scope(value.dtype, value.shape) ? *listeners.device
                                                                     : value.device;
}

Tensors run_assign(Inputs in, Attributes /*attributes*/) {
  Slot& slot = slot_of(in[0]);
  const std::lock_guard lock(slot.mutex);
  const Tensor given = moved_to(in[1], home_after(slot, body(in[1])));
  const Body& value = body(given);
  const bool is_whole = value.contiguous && value.buffer && value.buffer->bytes == value.bytes();
  // On a GPU even a whole value is copied, since a fault would have the old one put back in it.
  if ((!is_whole || is_gpu(value.device)) && slot.value.defined() &&
      owns_buffer(body(slot.value)) && slot.value.shape() == value.shape &&
      slot.value.device() == value.device) {
    const UpdateGuard guard(value.device);
    backend_for(value.device).copy(value, body(slot.value));
  } else {
    slot.value = guarded(slot.value, is_whole ? alias(given) : dense_copy(given));
  }
  return {alias(slot.value)};
}

bool assign_in_place(Inputs in, Attributes /*attributes*/) {
  Slot& slot = slot_of(in[0]);
  const Body& value = body(in[1]);
  const std::lock_guard lock(slot.mutex);
  // A value with a buffer of its own may need no copy at all.
  if (value.buffer || !slot.value.defined() || !owns_buffer(body(slot.value)) ||
      slot.value.device() != value.device) {
    return false;
  }
  const UpdateGuard guard(value.device);
  backend_for(value.device).copy(value, body(slot.value));
  return true;
}

// Locks the first `states` slots, in an order that all threads agree on.
template <std::size_t states>
std::array<std::unique_lock<std::mutex>, states> lock_slots(Inputs in) {
  std::array<Slot*, states> by_address{};
  for (std::size_t i = 0; i < states; ++i) {
    by_address[i] = &slot_of(in[i]);
  }
  std::ranges::sort(by_address);
  std::array<std::unique_lock<std::mutex>, states> locks;
  for (std::size_t i = 0; i < states; ++i) {
    locks[i] = std::unique_lock(by_address[i]->mutex);
  }
  return locks;
}

template <const Primitive& step, std::size_t states>
bool update_in_place(Inputs in, Attributes attributes) {
  const auto locks = lock_slots<states>(in);
  SmallVector<const Array*, 8> arrays;
  for (std::size_t i = 0; i < in.size(); ++i) {
    const Tensor& value = i < states ? slot_of(in[i]).value : in[i];
    if (i < states && !(value.defined() && owns_buffer(body(value)))) {
      return false;
    }
    arrays.push_back(&body(value));
  }
  const Kernel* kernel = kernel_for(step, arrays[0]->device);
  if (kernel == nullptr || !may_overwrite(step.overwrites, 0, 0)) {
    return false;
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const bool fits = is_gpu(arrays[i]->device)
                          ? arrays[i]->device == arrays[0]->device && !needs_on_host(*kernel, i)
                          : !is_gpu(arrays[0]->device) ||
                                (i >= states && takes_from_host(*kernel, i, *arrays[i]));
    if (!fits) {
      return false;
    }
  }
  const UpdateGuard guard(arrays[0]->device);
  kernel->run({arrays, {arrays.data(), states}, attributes, kernel->context, nullptr});
  return true;
}

// Replaces the first `states` slots by the results of `step` on their values, atomically. A value
// of which no snapshot is alive is overwritten in place.
template <const Primitive& step, std::size_t states>
Tensors run_update(Inputs in, Attributes attributes) {
  const auto locks = lock_slots<states>(in);
  InputList arguments;
  for (std::size_t i = 0; i < in.size(); ++i) {
    arguments.emplace_back(i < states ? value_of(slot_of(in[i])) : in[i], i < states);
  }
  const RunningOn there(scope_beside(*arguments[0].tensor));
  Tensors updated = [&] {
    // Only a kernel of its own can overwrite the states.
    const Device home = body(*arguments[0].tensor).device;
    const UpdateGuard guard(is_gpu(home) && kernel_for(step, home) != nullptr ? home : cpu());
    return evaluate(step, arguments, attributes);
  }();
  for (std::size_t i = 0; i < states; ++i) {
    updated[i] = guarded(slot_of(in[i]).value, std::move(updated[i]));
  }
  for (std::size_t i = 0; i < states; ++i) {
    slot_of(in[i]).value = std::move(updated[i]);
  }
  return {alias(slot_of(in[0]).value)};
}

// A variable whose shape is not fixed is checked here, so that the value is not broadcast.
template <const Primitive& step>
Tensors run_accumulation(Inputs in, Attributes none) {
  if (!has_fixed_shape(in[0])) {
    Slot& slot = slot_of(in[0]);
    const std::lock_guard lock(slot.mutex);
    require_shape(in[1], value_of(slot).shape(), fmt::format("an update of \"{}\"", slot.name));
  }
  return run_update<step, 1>(in, none);
}

template <const Primitive& step>
constexpr Primitive accumulation(std::string_view name, std::string_view function) {
  return {.name = name,
          .function = function,
          .infer =
              [](Inputs in, Attributes none, Specs& out) {
                require(in[0], Accepts::numbers);
                infer_assignment(in, none, out);
              },
          .run = run_accumulation<step>,
          .update_in_place = update_in_place<step, 1>,
          .effect = Effect::writes};
}

template <const Primitive& step, std::size_t states>
constexpr Primitive update_by(std::string_view name, std::string_view function) {
  return {.name = name,
          .function = function,
          .infer =
              [](Inputs in, Attributes attributes, Specs& out) {
                try {
                  step.infer(in, attributes, out);
                } catch (Error& error) {
                  error.surround(fmt::format("cannot update \"{}\": ", slot_of(in[0]).name));
                  throw;
                }
                out.resize(1);
              },
          .run = run_update<step, states>,
          .update_in_place = update_in_place<step, states>,
          .effect = Effect::writes};
}

}  // namespace

Tensor snapshot_of(const Tensor& handle) {
  Slot& slot = slot_of(handle);
  const std::lock_guard lock(slot.mutex);
  if (listeners.device) [[unlikely]] {
    const Device home = home_after(slot, body(value_of(slot)));
    slot.value = moved_to(slot.value, home);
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
    .run = run_assign,
    .update_in_place = assign_in_place,
    .effect = Effect::writes,
};

REEL_PRIMITIVE(assign_add_op) = accumulation<add_op>("AssignAddVariableOp", "assign_add");
REEL_PRIMITIVE(assign_sub_op) = accumulation<subtract_op>("AssignSubVariableOp", "assign_sub");
REEL_PRIMITIVE(assign_slice_op) = update_by<slice_update_op, 1>("ResourceStridedSliceAssign",
                                                                "assign");
REEL_PRIMITIVE(variable_scatter_op) = update_by<scatter_replace_op, 1>("ResourceScatterUpdate",
                                                                       "scatter");
REEL_PRIMITIVE(variable_scatter_add_op) = update_by<scatter_add_op, 1>("ResourceScatterAdd",
                                                                       "scatter");
REEL_PRIMITIVE(variable_scatter_max_op) = update_by<scatter_max_op, 1>("ResourceScatterMax",
                                                                       "scatter");
REEL_PRIMITIVE(variable_scatter_min_op) = update_by<scatter_min_op, 1>("ResourceScatterMin",
                                                                       "scatter");
REEL_PRIMITIVE(apply_descent_op) = update_by<descent_step_op, 1>("ResourceApplyGradientDescent",
                                                                 "SGD");
REEL_PRIMITIVE(apply_adam_op) = update_by<adam_step_op, 3>("ResourceApplyAdam", "Adam");

const UpdateFormula* formula_of(const Primitive& update) {
  static constexpr UpdateFormula formulas[] = {
      {assign_op, contiguous_op, 1, false},
      {assign_add_op, add_op},
      {assign_sub_op, subtract_op},
      {assign_slice_op, slice_update_op},
      {variable_scatter_op, scatter_replace_op},
      {variable_scatter_add_op, scatter_add_op},
      {variable_scatter_max_op, scatter_max_op},
      {variable_scatter_min_op, scatter_min_op},
      {apply_descent_op, descent_step_op},
      {apply_adam_op, adam_step_op, 3},
  };
  const auto* found = std::ranges::find_if(
      formulas, [&](const UpdateFormula& formula) { return &formula.update == &update; });
  return found == std::end(formulas) ? nullptr : found;
}

constinit const Primitive variable_handle_op{.name = "VarHandleOp", .function = "Variable"};
constinit const Primitive no_op{.name = "NoOp", .function = "group"};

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
