#include "trace/plan/program.hpp"

#include <algorithm>

#include "core/element.hpp"
#include "core/placement.hpp"

namespace reel::detail {

bool Program::has_fixed_sizes(const Instruction& instruction) const {
  const auto is_fixed = [&](int value) {
    return layout(value).size > 0 && !is_opaque(layout(value).dtype);
  };
  return std::ranges::all_of(instruction.inputs, is_fixed) &&
         std::ranges::all_of(instruction.outputs, is_fixed);
}

std::vector<int> Program::use_counts() const {
  std::vector<int> uses(values.size());
  for (const Instruction& instruction : instructions) {
    for (const int input : instruction.inputs) {
      ++uses[input];
    }
  }
  for (const int fetch : fetches) {
    if (fetch != no_value) {
      ++uses[fetch];
    }
  }
  return uses;
}

std::unordered_set<const Slot*> Program::written_slots() const {
  std::unordered_set<const Slot*> slots;
  for (const Instruction& instruction : instructions) {
    if (instruction.primitive->effect != Effect::writes) continue;
    for (const int input : instruction.inputs) {
      if (const Slot* slot = layout(input).slot.get()) slots.insert(slot);
    }
  }
  return slots;
}

ArrayList Program::layouts(const ValueList& listed) const {
  ArrayList arrays;
  for (const int value : listed) arrays.push_back(&layout(value));
  return arrays;
}

int Program::original_of(int value) const {
  const auto found = originals.find(value);
  return found == originals.end() ? value : found->second;
}

bool Program::is_on_gpu(const Instruction& instruction) const {
  return !instruction.outputs.empty() && is_gpu(layout(instruction.outputs[0]).device);
}

bool Program::can_fuse(const Instruction& instruction) const {
  if (instruction.outputs.empty() || !has_fixed_sizes(instruction)) {
    return false;
  }
  return backend_for(layout(instruction.outputs[0]).device)
      .can_fuse(instruction.primitive->opcode, layouts(instruction.inputs),
                layouts(instruction.outputs));
}

std::optional<Placement> placement_of(const Instruction& instruction, Inputs inputs,
                                      const Shape& result) {
  // The first input gives the elements, and the rest say which.
  const auto is_known = [](const Input& input) { return input.tensor->has_value(); };
  if (instruction.primitive->view == nullptr ||
      !std::all_of(inputs.begin() + 1, inputs.end(), is_known)) {
    return std::nullopt;
  }
  return instruction.primitive->view(inputs, instruction.attributes, result);
}

}  // namespace reel::detail
