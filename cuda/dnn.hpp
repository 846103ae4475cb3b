#pragma once

#include "core/op_attributes.hpp"

namespace reel::detail::gpu {

enum class Direction : std::uint8_t { forward, input_gradient, filter_gradient };

// Computes `y`, `x` or `filter` from the other two. All are row-major, and none is empty. False,
// with nothing done, if cuDNN has no repeatable algorithm for it.
bool convolve_by_cudnn(Direction direction, const WindowAttributes& attributes, const Array& x,
                       const Array& filter, const Array& y);

}  // namespace reel::detail::gpu
