// Arithmetic on shapes, in ops, so that a graph can follow the sizes that it is fed.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include <reel/arguments.hpp>

namespace reel::detail {

// The rank of `x`. Throws unless it is known and at least `least`.
int known_rank(const Tensor& x, int least = 0);

// One extent of `x`, as an int64 scalar.
Tensor extent_of(const Tensor& x, int axis);

// The extents of the axes [first, last), which count as in a Slice.
Tensor extents_of(const Tensor& x, int first, std::optional<std::int64_t> last = {});

// An integer argument that may be a number or a scalar tensor, as an int64 scalar.
Tensor count_of(const Operand& count);

// A vector of sizes from numbers, scalars and vectors.
Tensor joined(std::initializer_list<Operand> parts);

// `x` with its `count` axes from `first` on made into one; with none, an axis is added.
Tensor merge_axes(const Tensor& x, int first, int count);

// The extent of `axis` over `factor`. Throws unless that is whole.
Tensor divided_extent(const Tensor& x, int axis, std::int64_t factor);

// `x` with `axis`, counted from the front, made into two, of which the first has extent `parts`.
Tensor split_axis(const Tensor& x, int axis, std::int64_t parts);

// `x` with `count` more axes of extent 1 at the end.
Tensor with_trailing_axes(const Tensor& x, int count);

// `value` repeated to `shape`, as a view.
Tensor filled(const Sizes& shape, Scalar value, DType dtype);

}  // namespace reel::detail
