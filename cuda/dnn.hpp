// Fast convolutions.
#pragma once

#include "core/op_attributes.hpp"
#include "epilogue.hpp"

namespace reel::detail::gpu {

enum class Direction : std::uint8_t { forward, input_gradient, filter_gradient };

// Computes `y`, `x` or `filter` from the other two: by cuDNN, or as a product or by tiles where
// that is faster. None is empty, and all are row-major. The forward direction may have a `finish`.
//
// False if there is no engine for it, or if `finish` is faster in a pass of its own. The result
// then holds anything.
bool convolve_quickly(Direction direction, const WindowAttributes& attributes, const Array& x,
                      const Array& filter, const Array& y, const Finish& finish = {});

// By reel's own kernel, for float32, one group, at most two spatial axes, and sizes within
// 32 bits. cuDNN has few engines that repeat their bits in float32, above all for the filter.
void convolve_by_tiles(Direction direction, const WindowAttributes& attributes, const Array& x,
                       const Array& filter, const Array& y);

}  // namespace reel::detail::gpu
