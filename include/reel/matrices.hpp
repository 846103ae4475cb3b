#pragma once

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Parts of matrices. Each op works on the last two axes, and needs a known rank. An `offset` counts
// diagonals above the main one, or below it if negative.

/// Swaps the last two axes, as a view.
Tensor matrix_transpose(const Tensor& x);

/// `x` with zeros above the diagonal `offset`.
Tensor tril(const Tensor& x, int offset = 0);

/// `x` with zeros below the diagonal `offset`.
Tensor triu(const Tensor& x, int offset = 0);

/// The elements of a diagonal: [..., m, n] gives [..., min(m, n)] for the main one.
Tensor diagonal(const Tensor& x, int offset = 0);

/// A copy of `x` with `values`, broadcast, on a diagonal.
Tensor with_diagonal(const Tensor& x, const Tensor& values, int offset = 0);

/// Square matrices with the rows of `values` on a diagonal, and zeros elsewhere.
Tensor diag(const Tensor& values, int offset = 0);

}  // namespace reel
#pragma GCC visibility pop
