#pragma once

#include <optional>
#include <vector>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// The gradient of `gather(table, indices)` is an ordinary tensor that is held as the rows touched.
// Any op makes it dense. The functions here and most optimizers do not, so they cost by those rows.

/// The parts of a sparse gradient: it is zeros, plus `values[i]` at row `indices[i]`.
struct SparseRows {
  Tensor indices;  ///< An int64 vector, which may have repeats.
  Tensor values;   ///< A row for each.
};

/// The rows of `gradient`, if it is sparse.
std::optional<SparseRows> sparse_rows(const Tensor& gradient);

/// The same gradient with each index once, in ascending order.
SparseRows merge_repeats(const SparseRows& rows);

/// The Euclidean norm of all the elements of `tensors`, skipping undefined ones. It is float64 if
/// any of them is, and otherwise float32.
Tensor global_norm(const std::vector<Tensor>& tensors);

/// What `clip_by_global_norm` computes.
struct ClippedTensors {
  std::vector<Tensor> tensors;  ///< Undefined ones stay undefined, and sparse ones sparse.
  Tensor norm;                  ///< Their global norm before clipping.
};

/// Scales all of `tensors` down alike, if their global norm is above `limit`.
ClippedTensors clip_by_global_norm(const std::vector<Tensor>& tensors, double limit);

}  // namespace reel
#pragma GCC visibility pop
