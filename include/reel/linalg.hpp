#pragma once

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Options of `matmul`. Transposing this way, or with `transpose`, copies nothing.
struct MatmulOptions {
  bool transpose_a = false;  ///< Swap the last two axes of `a` first.
  bool transpose_b = false;  ///< Swap the last two axes of `b` first.
};

/// The matrix product of [..., m, k] and [..., k, n], which is [..., m, n]; the leading axes
/// broadcast. As in NumPy, a vector is a row on the left and a column on the right.
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
