#include "trace/plan/program.hpp"

#include <algorithm>

#include "core/element.hpp"
#include "core/placement.hpp"
#include "ops/named_primitives.hpp"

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

std::vector<int> Program::makers() const {
  std::vector<int> positions(values.size(), -1);
  for (int i = 0; i < std::ssize(instructions); ++i) {
    for (const int output : instructions[i].outputs) {
      positions[output] = i;
    }
  }
  return positions;
}

bool Program::is_on_gpu(const Instruction& instruction) const {
  return !instruction.outputs.empty() && is_gpu(layout(instruction.outputs[0]).device);
}

bool Program::can_fuse(const Instruction& instruction) const {
  if (instruction.outputs.empty() || !has_fixed_sizes(instruction)) {
    return false;
  }
  const auto layouts = [&](const ValueList& listed) {
    SmallVector<const Array*, 8> arrays;
    for (const int value : listed) {
      arrays.push_back(&layout(value));
    }
    return arrays;
  };
  return backend_for(layout(instruction.outputs[0]).device)
      .can_fuse(instruction.primitive->name, layouts(instruction.inputs),
                layouts(instruction.outputs));
}

int Program::add_symbol(const Spec& spec, int beside) {
  Tensor value = symbol(spec);
  body(value).device = layout(beside).device;
  return add_value(std::move(value));
}

Instruction Program::reshaping(int value, int result, const Node* node) {
  const Shape shape = layout(result).shape;
  const int sizes = add_value(integers({shape.begin(), shape.end()}));
  return {&reshape_op, {}, {value, sizes}, {result}, node};
}

}  // namespace reel::detail
