#pragma once

#include <vector>

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Ops on groups of rows. `ids` has the leading axes of `x`, and gives the group of each row: a
// number in [0, count), in any order. `count` is a number or an integer scalar.

/// Row i of the result is the sum of the rows of `x` whose id is i.
Tensor segment_sum(const Tensor& x, const Tensor& ids, Operand count);

/// Their mean, or 0 where there are none. `x` is floating-point.
Tensor segment_mean(const Tensor& x, const Tensor& ids, Operand count);

/// Their maximum, or what `max` gives for nothing.
Tensor segment_max(const Tensor& x, const Tensor& ids, Operand count);

/// Their minimum, or what `min` gives for nothing.
Tensor segment_min(const Tensor& x, const Tensor& ids, Operand count);

/// Result i holds the rows of `x` whose id is i, in order.
std::vector<Tensor> partition(const Tensor& x, const Tensor& ids, int count);

/// Puts the rows of each of `parts` at the matching `indices`, in one tensor just long enough. A
/// later row replaces an earlier one, and rows that are not named are zeros.
Tensor stitch(const std::vector<Tensor>& indices, const std::vector<Tensor>& parts);

}  // namespace reel
#pragma GCC visibility pop
