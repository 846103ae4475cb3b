// Primitives that have no kernels, and exist only in a GPU's chains.
#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

// x -> its sum over all axes but the last
inline constexpr Primitive column_sum_op{.name = "ColumnSum", .function = "sum"};
// (x, dy, mean, variance) -> (d scale, d offset)
inline constexpr Primitive batch_norm_sums_op{.name = "BatchNormSums", .function = "batch_norm"};
// (x, dy, scale, mean, variance, d scale, d offset) -> dx
inline constexpr Primitive batch_norm_input_grad_op{.name = "BatchNormInputGrad",
                                                    .function = "batch_norm"};

}  // namespace reel::detail
