#include <utility>

#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {

void read_after_updates(Program& program) {
  const std::vector<int> uses = program.use_counts();
  for (Instruction& instruction : std::exchange(program.instructions, {})) {
    const UpdateFormula* formula = formula_of(*instruction.primitive);
    // Others may be counters, whose callers must each get a value of their own.
    const bool replaces_part = formula != nullptr && (&formula->step == &scatter_replace_op ||
                                                      &formula->step == &slice_update_op);
    if (!replaces_part || !program.is_on_gpu(instruction) ||
        !program.has_fixed_sizes(instruction) || uses[instruction.outputs[0]] == 0) {
      program.instructions.push_back(std::move(instruction));
      continue;
    }
    const int result = instruction.outputs[0];
    Instruction read{&read_variable_op, {}, {instruction.inputs[0]}, {result}, instruction.node,
                     instruction.scope};
    instruction.outputs[0] =
        program.add_symbol({program.layout(result).dtype, program.layout(result).shape}, result);
    program.instructions.push_back(std::move(instruction));
    program.instructions.push_back(std::move(read));
  }
}

}  // namespace reel::detail
