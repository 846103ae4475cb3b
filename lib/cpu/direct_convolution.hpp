// Convolution as products whose left side is read straight from the images.
#pragma once

#include "cpu/epilogue.hpp"
#include "cpu/filter.hpp"
#include "cpu/window_grid.hpp"

namespace reel::detail::host::direct {

// The grid's padding may be negative.
template <class T>
void convolve(const Convolution& c, const T* x, const Filter<T>& filter, T* y,
              const Epilogue::Call* epilogue);

template <class T>
void filter_gradient(const Convolution& c, const T* x, const T* dy, T* d_filter);

}  // namespace reel::detail::host::direct
