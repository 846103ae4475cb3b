// The work that goes to oneDNN. Each function returns false where reel's own kernel must do it: if
// oneDNN has no fast one, or if memory is short.
#pragma once

#include "cpu/algorithms.hpp"
#include "cpu/filter.hpp"

namespace reel::detail::host::onednn {

// `a` and `b` are the first two inputs of the primitive, so in a filter's gradient `b` is dy.
bool convolve(Direction direction, const Convolution& convolution, const float* a,
              const Filter<float>& b, float* out);

void forget_primitives();

}  // namespace reel::detail::host::onednn
