// Making and adding sparse gradients.
#pragma once

#include <vector>

#include <reel/sparse.hpp>

namespace reel::detail {

// The sparse tensor with these rows and the shape of `like`.
Tensor sparse_like(const Tensor& like, SparseRows rows);

// The sum of `dense` and the sparse `parts`. It is sparse if `dense` is undefined.
Tensor add_sparse(Tensor dense, const std::vector<Tensor>& parts);

}  // namespace reel::detail
