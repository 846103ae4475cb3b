// Convolution as products whose left side is read straight from the images.
#pragma once

#include "cpu/window_grid.hpp"

namespace reel::detail::host::direct {

// The grid's padding may be negative.
template <class T>
void convolve(const Convolution& c, const T* x, const T* filter, T* y);

template <class T>
void filter_gradient(const Convolution& c, const T* x, const T* dy, T* d_filter);

}  // namespace reel::detail::host::direct
