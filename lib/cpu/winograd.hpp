// Large 3 x 3 convolutions of float32 images by Winograd's method, in a quarter of the products.
//
// The method mixes the values of a tile, so a huge one's rounding errors, an infinity or a NaN
// would reach windows that do not hold it, and zeros would not stay exact. The transforms back look
// for signs of that. Each function returns false where the direct method must do the work, since
// too much is spoiled.
#pragma once

#include "cpu/epilogue.hpp"
#include "cpu/filter.hpp"
#include "cpu/window_grid.hpp"

namespace reel::detail::host::winograd {

// A tile of results is this many pixels square, and is transformed to so many points.
inline constexpr int64_t tile_side = 4;
inline constexpr int64_t points = 36;

bool convolve(const Convolution& c, const float* x, const Filter<float>& filter, float* y,
              const Epilogue::Call* epilogue);

bool filter_gradient(const Convolution& c, const float* x, const float* dy, float* d_filter);

}  // namespace reel::detail::host::winograd
