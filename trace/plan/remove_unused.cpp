#include <algorithm>

#include "trace/plan/program.hpp"

namespace reel::detail {

void remove_unused(Program& program) {
  std::vector<bool> used(program.values.size());
  for (const int fetch : program.fetches) {
    if (fetch != Program::no_value) used[fetch] = true;
  }
  std::vector<Instruction> kept;
  for (auto at = program.instructions.rbegin(); at != program.instructions.rend(); ++at) {
    if (at->primitive->effect != Effect::writes &&
        std::ranges::none_of(at->outputs, [&](int output) { return used[output]; })) {
      continue;
    }
    for (const int input : at->inputs) used[input] = true;
    kept.push_back(std::move(*at));
  }
  std::ranges::reverse(kept);
  program.instructions = std::move(kept);
}

}  // namespace reel::detail
