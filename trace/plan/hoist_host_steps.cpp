#include <algorithm>
#include <utility>

#include "core/placement.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {

void hoist_host_steps(Program& program) {
  std::vector<Instruction> stretch;
  std::vector<bool> is_pending(program.values.size());
  const auto end_stretch = [&] {
    for (Instruction& instruction : std::exchange(stretch, {})) {
      for (const int output : instruction.outputs) {
        is_pending[output] = false;
      }
      program.instructions.push_back(std::move(instruction));
    }
  };
  for (Instruction& instruction : std::exchange(program.instructions, {})) {
    const bool on_gpu =
        !instruction.outputs.empty() && is_gpu(program.layout(instruction.outputs[0]).device);
    if (on_gpu && instruction.primitive->run == nullptr && program.has_fixed_sizes(instruction)) {
      for (const int output : instruction.outputs) {
        is_pending[output] = true;
      }
      stretch.push_back(std::move(instruction));
      continue;
    }
    // An update that came before the uses of a snapshot would have to copy its variable.
    if ((on_gpu && instruction.primitive->effect == Effect::writes) ||
        std::ranges::any_of(instruction.inputs, [&](int input) { return is_pending[input]; })) {
      end_stretch();
    }
    program.instructions.push_back(std::move(instruction));
  }
  end_stretch();
}

}  // namespace reel::detail
