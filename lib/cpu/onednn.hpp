// The work that goes to oneDNN. Each function returns false where reel's own kernel must do it: if
// that is the better choice, or if memory is short.
#pragma once

#include <memory>

#include "cpu/loops.hpp"
#include "cpu/window_grid.hpp"

namespace reel::detail::host::onednn {

enum class Direction : std::uint8_t { forward, input_gradient, filter_gradient };

// `a` and `b` are the first two inputs of the primitive. `prepared` is the KernelCall's.
bool convolve(Direction direction, const Convolution& convolution, const float* a, const float* b,
              float* out, std::shared_ptr<void>* prepared);

void forget_primitives();

}  // namespace reel::detail::host::onednn
