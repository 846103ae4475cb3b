#pragma once

#include <reel/tensor.hpp>

#include "core/op_attributes.hpp"

namespace reel::detail {

// Attention as one primitive that holds no scores, on [batch, heads, positions, depth] of any
// floating-point type. `mask` may be undefined. The result lies with its positions before its
// heads.
Tensor flash_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                       const Tensor& mask, AttentionAttributes how);

}  // namespace reel::detail
