#pragma once

#include <cstdint>
#include <vector>

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Reading and writing at positions that an integer tensor gives. An index outside [0, extent) is an
// error, so that a padding id of -1 cannot pass unseen; `x(indices)` counts negatives from the end.

/// The slices of `x` along `axis` at `indices`, whose axes take the place of that one. Along axis 0
/// the gradient is sparse; see `sparse_rows`.
///
///     gather(table, tokens);  // [vocabulary, width] and [batch, time] give [batch, time, width]
Tensor gather(const Tensor& x, const Tensor& indices, int axis = 0);

/// How a scatter joins an update with what is already there. Updates are taken in order.
enum class Combine : std::uint8_t {
  replace,  ///< The last update stays, and only it gets a gradient.
  add,      ///< Repeated indices add up.
  max,      ///< NaN wins, and equals share the gradient.
  min,      ///< Likewise.
};

/// A copy of `x` with `updates` put at `indices` along `axis`. `updates` has the shape of
/// `gather(x, indices, axis)`.
Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates,
               Combine combine = Combine::replace, int axis = 0);

/// The parts of `x` at coordinates. `indices` is [..., k], each row a position on the first k axes
/// of `x`, and the result is [..., the other axes of x].
Tensor gather_nd(const Tensor& x, const Tensor& indices);

/// `scatter` at coordinates. `updates` has the shape of `gather_nd(x, indices)`.
Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Tensor& updates,
                  Combine combine = Combine::replace);

/// For each line of `x` along `axis`, its elements at that line's `indices`, such as those of
/// `argsort`. Both have one rank, and their other axes broadcast. Negatives count from the end.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis = -1);

/// The coordinates of the elements that are not zero, in row-major order: int64 [count, rank].
Tensor argwhere(const Tensor& x);

/// Their positions in the flattened tensor: int64 [count].
Tensor flatnonzero(const Tensor& x);

/// Reverses the first `lengths[b]` steps of each sequence of `x`, which is [batch, time, ...].
Tensor reverse_sequence(const Tensor& x, const Tensor& lengths);

}  // namespace reel
#pragma GCC visibility pop
