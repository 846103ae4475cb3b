// Elementwise primitives on integers and bools.
#pragma once

#include <array>
#include <span>

#include "core/element.hpp"
#include "cpu/loops.hpp"

namespace reel::detail::host {

// A loop for each type that the primitive accepts.
using LoopsByType = std::array<ElementwiseLoop, dtype_count>;

struct ElementwiseOp {
  Opcode opcode;
  LoopsByType by_type;
  // Throws for a value of the second input on which the loops are not defined.
  void (*check_second)(int64_t value, DType dtype) = nullptr;
};

std::span<const ElementwiseOp> integer_loops();

}  // namespace reel::detail::host
