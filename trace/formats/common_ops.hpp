// Ops that the rules of both formats need, in forms that follow the sizes of a run.
#pragma once

#include "core/body.hpp"

namespace reel::detail {

// `value` as an int. Throws if it is too large for an axis or a diagonal.
int small_integer(std::int64_t value);

Tensor with_rank(const Tensor& x, std::int64_t rank, std::string_view what = "the input");

// `x` with axis `from` moved to `to`.
Tensor moved_axis(const Tensor& x, int from, int to);

// It has the sign of `a`.
Tensor truncated_remainder(const Tensor& a, const Tensor& b);

// From scalars. It is empty if the step leads away from the limit.
Tensor range_between(const Tensor& start, const Tensor& limit, const Tensor& step);

// `on` where an index is the position on a new `axis`, and `off` elsewhere.
Tensor one_hot_along(const Tensor& indices, const Tensor& depth, int axis, const Tensor& on,
                     const Tensor& off);

// `cells` has a row for each axis.
Tensor padded(const Tensor& x, const Tensor& cells, const Tensor& value);

// `reverse_sequence` on any two axes.
Tensor reversed_along(const Tensor& x, const Tensor& lengths, int batch_axis, int time_axis);

}  // namespace reel::detail
