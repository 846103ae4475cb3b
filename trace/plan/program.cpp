#include "trace/plan/program.hpp"

#include <algorithm>

#include "core/element.hpp"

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

}  // namespace reel::detail
