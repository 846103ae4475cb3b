#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {

void absorb_casts(Program& program) {
  const std::vector<int> makers = program.makers();
  for (Instruction& instruction : program.instructions) {
    if (instruction.primitive != &apply_adam_op || !program.is_on_gpu(instruction) ||
        !program.has_fixed_sizes(instruction)) {
      continue;
    }
    int& gradient = instruction.inputs[3];
    if (makers[gradient] < 0 || program.layout(gradient).dtype != float32) {
      continue;
    }
    const Instruction& cast = program.instructions[makers[gradient]];
    if (cast.primitive == &cast_op && program.layout(cast.inputs[0]).dtype == bfloat16) {
      gradient = cast.inputs[0];
    }
  }
}

}  // namespace reel::detail
