// The loops of elementwise ops on host memory.
#pragma once

#include <cstdint>

namespace reel::detail {

// One operand: rows of adjacent elements, or of one element repeated.
struct LoopOperand {
  void* data;
  std::int64_t row_stride;  // in elements
  bool repeats;
};

// The output is `loop_operands[0]`. It may be the same memory as an input.
using ElementwiseLoop = void (*)(const LoopOperand* loop_operands, std::int64_t rows,
                                 std::int64_t columns);

}  // namespace reel::detail
