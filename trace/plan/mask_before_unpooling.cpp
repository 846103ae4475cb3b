// For r = relu(x), the gradient that max-pooling sends to a cell is dropped if r is 0 there. That
// cell holds its window's maximum, so the pooled values tell the same, in a fraction of the work.
#include <unordered_map>
#include <utility>

#include "ops/named_primitives.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {

void mask_before_unpooling(Program& program) {
  const std::vector<int> uses = program.use_counts();
  std::unordered_map<int, Instruction> pools;    // by input
  std::unordered_map<int, Instruction> unpools;  // by output
  for (Instruction& instruction : std::exchange(program.instructions, {})) {
    if (instruction.primitive == &max_pool_op) {
      pools.emplace(instruction.inputs[0], instruction);
    }
    if (instruction.primitive == &max_pool_grad_op && program.has_fixed_sizes(instruction)) {
      unpools.emplace(instruction.outputs[0], instruction);
    }
    if (instruction.primitive == &relu_grad_op && uses[instruction.inputs[0]] == 1) {
      const auto unpool = unpools.find(instruction.inputs[0]);
      const auto pool = pools.find(instruction.inputs[1]);
      if (unpool != unpools.end() && pool != pools.end() &&
          unpool->second.inputs[0] == pool->first &&
          unpool->second.attributes == pool->second.attributes) {
        const int pooled = pool->second.outputs[0];
        const int masked =
            program.add_value(symbol({program.layout(pooled).dtype, program.layout(pooled).shape}));
        program.instructions.push_back(
            {&relu_grad_op, {}, {unpool->second.inputs[1], pooled}, {masked}, instruction.node});
        instruction = {&max_pool_grad_op,
                       pool->second.attributes,
                       {pool->first, masked},
                       instruction.outputs,
                       unpool->second.node};
      }
    }
    program.instructions.push_back(std::move(instruction));
  }
}

}  // namespace reel::detail
