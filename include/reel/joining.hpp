#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Ops that join tensors, cut them apart, and extend them.

/// Joins tensors along an axis that they have. Their types and other extents must agree.
Tensor concat(const std::vector<Tensor>& tensors, int axis = 0);

/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, int axis = 0);

/// Cuts `x` into `count` equal views along `axis`.
std::vector<Tensor> split(const Tensor& x, int count, int axis = 0);

/// Cuts `x` into views of the given extents along `axis`. One may be -1, for the rest.
std::vector<Tensor> split_sizes(const Tensor& x, const Sizes& sizes, int axis = 0);

/// The slices of `x` along `axis`, whose extent must be known: the reverse of `stack`.
std::vector<Tensor> unstack(const Tensor& x, int axis = 0);

/// Repeats the whole of `x`, `copies[i]` times along axis i. There must be a number for each axis.
Tensor tile(const Tensor& x, const Sizes& copies);

/// Reverses the order along `axis`, as a view.
Tensor flip(const Tensor& x, int axis);

/// Moves the elements `shift` places along `axis`; those that leave one end enter at the other.
Tensor roll(const Tensor& x, std::int64_t shift, int axis);

/// What `pad` fills the new cells with, shown for [1, 2, 3] and two cells in front.
enum class PadMode : std::uint8_t {
  constant,   ///< 0 0 1 2 3
  reflect,    ///< 3 2 1 2 3
  symmetric,  ///< 2 1 1 2 3
  edge,       ///< 1 1 1 2 3
  wrap,       ///< 2 3 1 2 3
};

/// Options of `pad`.
struct PadOptions {
  /// A mirrored border can be at most as wide as what it mirrors.
  PadMode mode = PadMode::constant;
  Scalar value = 0;  ///< For `PadMode::constant`.
};

/// Adds cells before and after each axis: `pad(matrix, {{1, 1}, {0, 2}})`.
Tensor pad(const Tensor& x, const std::vector<std::pair<std::int64_t, std::int64_t>>& cells,
           const PadOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
