// LAPACK's routines, from cuSOLVER and cuBLAS, on the current GPU. Each is one call of the library:
// a batched one, unless there is just one matrix. They may wait for the stream.
#pragma once

namespace reel::detail::gpu::lapack {

// Column-major matrices that follow one another. None is empty.
struct Batch {
  double* data;
  double** each;  // on the GPU, the address of each matrix; null if there is just one
  int count;
  int rows;
  int columns;
};

// The largest side for which there are batched Jacobi methods.
inline constexpr int largest_for_jacobi = 32;

// a = P L U, in place. `swaps` gets, for each row, the one that it was swapped with, counted
// from 1.
void factor_lu(const Batch& a, int* swaps);

// Replaces `b` by the solution, given the results of `factor_lu`.
void solve_by_lu(const Batch& lu, const int* swaps, const Batch& b);

// Replaces `b` by the solution.
void solve_by_triangle(const Batch& a, bool lower, const Batch& b);

// The lower triangle becomes the factor, and the rest may change. Here and below, `failures` gets
// a number for each matrix, which is 0 if all went well.
void factor_cholesky(const Batch& a, int* failures);

// In place: R, and below it the reflectors 1 - weight v v', each without the 1 that leads its v.
// `weights` has one column.
void factor_qr(const Batch& a, const Batch& weights);

// Replaces the reflectors of one matrix by as many columns of Q.
void expand_reflectors(const Batch& a, const double* weights);

// Reads the lower triangle, and leaves the eigenvectors. The values rise.
void diagonalize(const Batch& a, double* values, int* failures);

// a = U S V' for a square `a`, which is spoiled. The values fall. Above `largest_for_jacobi` it
// takes just one matrix, and `v` gets V' and not V.
void factor_svd(const Batch& a, double* u, double* values, double* v, int* failures);

}  // namespace reel::detail::gpu::lapack
