// Index expressions.
#pragma once

#include <span>

#include <reel/arguments.hpp>

#include "core/primitive.hpp"

namespace reel::detail {

// Calls a primitive that takes the inputs of a slice update.
Tensor apply_to_slice(const Primitive& update, const Tensor& x, std::span<const Index> indices,
                      const Tensor& value);

Tensor select_by_tensors(const Tensor& x, std::span<const Index> indices);

Tensor update_by_tensors(const Tensor& x, std::span<const Index> indices, const Tensor& value);

}  // namespace reel::detail
