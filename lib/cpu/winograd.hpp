// Large 3 x 3 convolutions of float32 images by Winograd's method, in a quarter of the products.
//
// The method mixes the values of a tile, so a huge one's rounding errors, an infinity or a NaN
// would reach windows that do not hold it, and zeros would not stay exact. The transforms back look
// for signs of that. Each function returns false where the direct method must do the work: if it
// is as fast, or if too much is spoiled.
#pragma once

#include "cpu/window_grid.hpp"

namespace reel::detail::host::winograd {

bool convolve(const Convolution& c, const float* x, const float* filter, float* y);

bool filter_gradient(const Convolution& c, const float* x, const float* dy, float* d_filter);

}  // namespace reel::detail::host::winograd
