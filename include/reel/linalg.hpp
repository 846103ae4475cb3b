#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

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

/// Sums of products, in NumPy's notation. Axes with one letter must have one extent, and those of
/// `...` broadcast. Operands are joined in pairs from the left, by matrix products where they can
/// be.
///
///     einsum("bij,bjk->bik", {a, b});
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

// The ops below take batches of floating-point matrices, of known rank, and work in float64. A
// matrix that is not all finite gives NaN. One counts as singular if elimination meets a pivot of
// exactly 0; a nearly singular one gives huge results.

/// The x for which `matmul(a, x)` is `b`, a matrix or a vector. The batch axes broadcast. A
/// singular `a` is an error.
Tensor solve(const Tensor& a, const Tensor& b);

/// The half of a matrix that is read, with its diagonal.
enum class Triangle : std::uint8_t { lower, upper };

/// `solve` for a triangular `a`.
Tensor solve_triangular(const Tensor& a, const Tensor& b, Triangle triangle = Triangle::lower);

/// The inverse. A singular matrix is an error.
Tensor inv(const Tensor& a);

/// What `slogdet` computes.
struct LogDeterminant {
  Tensor sign;     ///< -1, 0 or 1.
  Tensor log_abs;  ///< The logarithm of the determinant's size.
};

/// The determinant, in a form that does not overflow. At a singular matrix its gradient is an
/// error.
LogDeterminant slogdet(const Tensor& a);

/// The determinant. At a singular matrix its gradient is an error.
Tensor det(const Tensor& a);

/// The lower triangular L with L L' = `a`, which must be positive definite. Only the lower triangle
/// is read, and the gradient is symmetric.
Tensor cholesky(const Tensor& a);

/// The factors of an [m, n] matrix, where k is min(m, n).
struct QR {
  Tensor q;  ///< [m, k], with orthonormal columns.
  Tensor r;  ///< [k, n], upper triangular, with no negative number on its diagonal.
};

/// The reduced QR factorization. Its gradient is an error if the first k columns are not
/// independent.
QR qr(const Tensor& a);

/// What `eigh` finds.
struct Eigenpairs {
  Tensor values;   ///< In ascending order.
  Tensor vectors;  ///< A unit column for each, whose largest component is positive.
};

/// The eigenvalues and eigenvectors of a symmetric matrix. Only the lower triangle is read, and the
/// gradient is symmetric. Where values are equal to within rounding, a function has a gradient if
/// it reads only the values, or only the vectors and not how those of one value are turned, as a
/// projection does. That of any other is an error.
Eigenpairs eigh(const Tensor& a);

/// The factors of an [m, n] matrix, which is u diag(s) vh, where k is min(m, n).
struct SVD {
  Tensor u;   ///< [m, k], with orthonormal columns whose largest components are positive.
  Tensor s;   ///< The k singular values, the largest first.
  Tensor vh;  ///< [k, n], with orthonormal rows.
};

/// The thin singular value decomposition. Equal values, and values of zero, are treated as equal
/// ones are in `eigh`.
SVD svd(const Tensor& a);

}  // namespace reel
#pragma GCC visibility pop
