#pragma once

#include <reel/convolution.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Ops that move blocks of pixels to another axis, and back, in TensorFlow's order. `x` is
// [batch, spatial axes..., channels], of known rank, and `block` must divide the extents that it
// cuts.

/// Each block becomes one pixel, whose channels are those of the block's pixels in row-major order.
Tensor space_to_depth(const Tensor& x, const PerAxis& block);

/// The reverse of `space_to_depth`, also called pixel shuffle.
Tensor depth_to_space(const Tensor& x, const PerAxis& block);

/// For each place in a block, a whole batch of the pixels at that place.
Tensor space_to_batch(const Tensor& x, const PerAxis& block);

/// The reverse of `space_to_batch`.
Tensor batch_to_space(const Tensor& x, const PerAxis& block);

}  // namespace reel
#pragma GCC visibility pop
