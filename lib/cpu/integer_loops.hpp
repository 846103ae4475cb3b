// Elementwise primitives on integers and bools.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "core/element.hpp"
#include "cpu/loops.hpp"

namespace reel::detail::host {

// A loop for each type that the primitive accepts.
using LoopsByType = std::array<ElementwiseLoop, dtype_count>;

struct IntegerLoops {
  std::string_view primitive;
  LoopsByType by_type;
};

std::span<const IntegerLoops> integer_loops();

}  // namespace reel::detail::host
