#pragma once

#include <reel/linalg.hpp>

#include "core/primitive.hpp"

namespace reel::detail {

extern const Primitive matmul_no_nan_op;

// `matmul` of matrices in float32 or float64, in which a zero of `a` leaves its term out even
// against a NaN or an infinity of `b`.
Tensor matmul_no_nan(const Tensor& a, const Tensor& b, const MatmulOptions& options = {});

}  // namespace reel::detail
