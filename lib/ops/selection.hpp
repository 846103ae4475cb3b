// Index expressions that hold tensors.
#pragma once

#include <span>

#include <reel/arguments.hpp>

namespace reel::detail {

Tensor select_by_tensors(const Tensor& x, std::span<const Index> indices);

Tensor update_by_tensors(const Tensor& x, std::span<const Index> indices, const Tensor& value);

}  // namespace reel::detail
