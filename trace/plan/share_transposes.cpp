#include <unordered_map>
#include <utility>

#include "core/op_attributes.hpp"
#include "ops/named_primitives.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

// A product of one row or column reads a transposed matrix where it lies.
bool transposes_right_side(const Instruction& instruction, const Program& program) {
  if (instruction.primitive != &matmul_op || !program.has_fixed_sizes(instruction)) {
    return false;
  }
  const Shape& shape = program.layout(instruction.outputs[0]).shape;
  return instruction.attributes.as<MatmulAttributes>().transpose_b &&
         program.layout(instruction.inputs[1]).rank() == 2 && shape[-2] > 1 && shape[-1] > 1;
}

}  // namespace

void share_transposes(Program& program) {
  struct Matrix {
    int products = 0;
    int transposed = Program::no_value;
  };
  std::unordered_map<int, Matrix> matrices;
  for (const Instruction& instruction : program.instructions) {
    if (transposes_right_side(instruction, program)) {
      ++matrices[instruction.inputs[1]].products;
    }
  }
  if (matrices.empty()) {
    return;
  }

  for (Instruction& instruction : std::exchange(program.instructions, {})) {
    if (transposes_right_side(instruction, program) &&
        matrices[instruction.inputs[1]].products > 2) {
      const int given = instruction.inputs[1];
      int& transposed = matrices[given].transposed;
      if (transposed == Program::no_value) {
        const Body& matrix = program.layout(given);
        const Spec spec{matrix.dtype, {matrix.shape[1], matrix.shape[0]}};
        const int view = program.add_value(symbol(spec));
        transposed = program.add_value(symbol(spec));
        program.instructions.push_back({&transpose_op, {}, {given}, {view}, instruction.node});
        program.instructions.push_back(
            {&contiguous_op, {}, {view}, {transposed}, instruction.node});
      }
      instruction.inputs[1] = transposed;
      instruction.attributes = KeptAttributes(
          MatmulAttributes{instruction.attributes.as<MatmulAttributes>().transpose_a, false});
    }
    program.instructions.push_back(std::move(instruction));
  }
}

}  // namespace reel::detail
