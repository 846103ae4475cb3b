// Checks that composed ops make as they run. Each gives its first argument back.
#pragma once

#include <string_view>

#include <reel/arguments.hpp>

namespace reel::detail {

// Throws `message` unless all of the bool tensor `condition` holds.
Tensor checked(const Tensor& x, const Tensor& condition, std::string_view message);

// Throws unless `x` has this shape. `what` names it in the error.
Tensor with_shape(const Tensor& x, const Sizes& shape, std::string_view what);

// `x` as a node that can be fed any tensor of `shape`.
Tensor feedable(const Tensor& x, const Shape& shape, std::string_view name = {});

enum class Negatives : bool { refused, from_the_end };

// `indices` as int64 in [0, extent). Throws for one that is out of range.
Tensor in_range(const Tensor& indices, const Tensor& extent, Negatives negatives);

}  // namespace reel::detail
