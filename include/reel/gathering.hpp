#pragma once

#include <cstdint>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Indexing by integer tensors. A negative index counts from the end, and one past either end is an
// error.

/// The slices of `x` along `axis` at `indices`, whose axes take the place of that one.
///
///     take(table, tokens)   // [vocabulary, width] and [batch, time] give [batch, time, width]
Tensor take(const Tensor& x, const Tensor& indices, int axis = 0);

/// A copy of `x` with `updates` added at `indices` along `axis`, in order; repeated indices add up.
/// `updates` has the shape of `take(x, indices, axis)`.
Tensor index_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int axis = 0);

/// Row i of the result, which has `segments` rows, is the sum of the rows of `x` whose id is i.
/// `ids` is a vector, in any order.
Tensor segment_sum(const Tensor& x, const Tensor& ids, std::int64_t segments);

}  // namespace reel
#pragma GCC visibility pop
