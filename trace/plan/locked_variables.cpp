#include "trace/plan/locked_variables.hpp"

#include <algorithm>

#include "core/apply.hpp"
#include "ops/transaction.hpp"

namespace reel::detail {

namespace {

std::vector<Slot*> settled_slots(const Schedule::Segment& segment) {
  std::vector<Slot*> slots;
  slots.reserve(segment.variables.size());
  for (const auto& variable : segment.variables) {
    if (listeners.transaction != nullptr) listeners.transaction->settle(*variable.slot);
    slots.push_back(variable.slot);
  }
  return slots;
}

bool is_claimed(const Slot* slot) {
  return listeners.transaction != nullptr && slot->claimant == listeners.transaction;
}

}  // namespace

LockedVariables::LockedVariables(const Schedule::Segment& segment)
    : variables_(segment.variables), locks_(settled_slots(segment)) {}

bool LockedVariables::are_in_transaction() const {
  return std::ranges::any_of(variables_, is_claimed, &Schedule::Segment::Variable::slot);
}

void LockedVariables::keep_copies() const {
  for (const auto& variable : variables_) {
    if (is_claimed(variable.slot)) listeners.transaction->keep_copy(*variable.slot);
  }
}

bool LockedVariables::are_on(Device device) const {
  return std::ranges::all_of(variables_, [&](const auto& variable) {
    return variable.slot->value.defined() && variable.slot->value.device() == device;
  });
}

void LockedVariables::make_writable(std::span<Tensor> held) {
  for (const auto& [slot, snapshots] : variables_) {
    for (const int snapshot : snapshots) {
      // Another thread may have changed the variable since it was read.
      if (body(held[snapshot]).data == body(slot->value).data) {
        held[snapshot] = {};
      }
    }
    if (!claim_buffer(body(slot->value))) {
      replaced_.push_back(slot->value);
      slot->value = dense_copy(slot->value);
    }
  }
}

void LockedVariables::list_values(std::vector<const Array*>& arrays) const {
  for (const auto& variable : variables_) {
    arrays.push_back(&body(variable.slot->value));
  }
}

const Array& value_behind(const Tensor& handle) { return body(body(handle).slot->value); }

void launch_update(const Instruction& update, std::span<const Tensor> values) try {
  const UpdateFormula& formula = *formula_of(*update.primitive);
  SmallVector<const Array*, 8> arrays;
  for (const int input : update.inputs) {
    arrays.push_back(arrays.size() < formula.states ? &value_behind(values[input])
                                                    : &body(values[input]));
  }
  run_in_place(formula, arrays, update.attributes);
} catch (Error& error) {
  blame(error, *update.node);
  throw;
}

}  // namespace reel::detail
