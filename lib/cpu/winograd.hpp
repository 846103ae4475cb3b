// Large 3 x 3 convolutions of float32 images by Winograd's method, in a quarter of the products.
//
// Each function returns false where the direct method must do the work: if it is as fast, or if a
// result is not finite, since an infinity or NaN would spread to its whole tile.
#pragma once

#include "cpu/window_grid.hpp"

namespace reel::detail::host::winograd {

bool convolve(const Convolution& c, const float* x, const float* filter, float* y);

bool filter_gradient(const Convolution& c, const float* x, const float* dy, float* d_filter);

}  // namespace reel::detail::host::winograd
