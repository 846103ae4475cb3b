#include <algorithm>

#include "trace/rewrite/passes.hpp"

namespace reel::detail {

void remove_unused(Program& program) {
  std::vector<bool> used(program.values.size());
  for (const int fetch : program.fetches) {
    if (fetch != Program::no_value) used[fetch] = true;
  }
  std::vector<Instruction> kept;
  kept.reserve(program.instructions.size());
  std::ranges::reverse(program.instructions);
  for (Instruction& instruction : program.instructions) {
    if (!always_runs(instruction.primitive->effect) &&
        std::ranges::none_of(instruction.outputs, [&](int output) { return used[output]; })) {
      continue;
    }
    for (const int input : instruction.inputs) used[input] = true;
    kept.push_back(std::move(instruction));
  }
  std::ranges::reverse(kept);
  program.instructions = std::move(kept);
}

}  // namespace reel::detail
