// What solvers and factorizations share.
#pragma once

#include "ops/all.hpp"

namespace reel::detail {

inline void require_matrices(const Tensor& a) {
  require(a, Accepts::floats);
  known_rank(a, 2);
}

// The shape of `a`, with what either of its last two extents tells of the other.
inline Shape square_shape(const Tensor& a) {
  require_matrices(a);
  Shape swapped = a.shape();
  swapped.set(-1, a.shape()[-2]);
  swapped.set(-2, a.shape()[-1]);
  if (!swapped.compatible_with(a.shape())) fail("needs square matrices, got {}", describe(a));
  return merged(a.shape(), swapped);
}

// The batch axes of `a`, followed by `extents`.
inline Spec per_matrix(const Tensor& a, std::initializer_list<std::int64_t> extents) {
  Spec spec{a.dtype(), leading(a.shape(), -2)};
  for (const std::int64_t extent : extents) spec.shape.push_back(extent);
  return spec;
}

}  // namespace reel::detail
