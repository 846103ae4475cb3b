#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include <reel/arguments.hpp>
#include <reel/index.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Ops that rearrange elements. They share memory with their input wherever strides allow.

/// The extents of `x` as an int64 vector. In a graph it follows the sizes that are fed.
Tensor shape_of(const Tensor& x);

/// The number of elements of `x` as an int64 scalar. In a graph it follows the sizes that are fed.
Tensor size_of(const Tensor& x);

/// The same elements in row-major order under another shape. One extent may be -1, to be worked
/// out.
Tensor reshape(const Tensor& x, const Sizes& shape);

/// Merges the axes from `first` on into one. By default a batch becomes a matrix, one row an item.
Tensor flatten(const Tensor& x, int first = 1);

/// Adds axes of extent 1, at the given positions of the result.
Tensor expand_dims(const Tensor& x, const Axes& axes);

/// Drops the given axes, which must have extent 1; by default, all that have.
Tensor squeeze(const Tensor& x, const Axes& axes = all_axes);

/// Axis i of the result is axis `order[i]` of `x`. By default the axes are reversed.
Tensor transpose(const Tensor& x, const Axes& order = all_axes);

/// Repeats `x` along new leading axes and axes of extent 1, without copying.
Tensor broadcast_to(const Tensor& x, const Sizes& shape);

/// A copy of `x` in which the part `x(indices)` is `value`, broadcast. Where an index tensor
/// repeats a position, the last value stays.
///
///     with_slice(zeros({2, 2}), {0, Slice{}}, 1);  // [[1, 1], [0, 0]]
Tensor with_slice(const Tensor& x, const std::vector<Index>& indices, Operand value);

/// The same values laid out in row-major order; a copy only if they are not already.
Tensor contiguous(const Tensor& x);

/// The same values as a new tensor. While recording, it becomes a node called `name`.
Tensor identity(const Tensor& x, std::string_view name = "Identity");

/// The same values, through which no gradient flows.
Tensor stop_gradient(const Tensor& x);

}  // namespace reel
#pragma GCC visibility pop
