#include <reel/matrices.hpp>

#include <numeric>

#include "ops/all.hpp"

namespace reel {

using namespace detail;

namespace {

// The number of the diagonal that each element lies on.
Tensor diagonal_numbers(const Tensor& x) {
  known_rank(x, 2);
  return arange(extent_of(x, -1)) - expand_dims(arange(extent_of(x, -2)), 1);
}

std::vector<Index> diagonal_positions(const Tensor& x, std::int64_t offset) {
  known_rank(x, 2);
  const std::int64_t row = std::max<std::int64_t>(-offset, 0);
  const std::int64_t column = std::max<std::int64_t>(offset, 0);
  const Tensor steps =
      arange(maximum(minimum(extent_of(x, -2) - row, extent_of(x, -1) - column), 0));
  return {ellipsis, steps + row, steps + column};
}

}  // namespace

Tensor matrix_transpose(const Tensor& x) {
  return composed("matrix_transpose", [&] {
    std::vector<int> order(known_rank(x, 2));
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.end()[-1], order.end()[-2]);
    return transpose(x, order);
  });
}

Tensor tril(const Tensor& x, int offset) {
  return composed("tril", [&] { return where(diagonal_numbers(x) <= offset, x, 0); });
}

Tensor triu(const Tensor& x, int offset) {
  return composed("triu", [&] { return where(diagonal_numbers(x) >= offset, x, 0); });
}

Tensor diagonal(const Tensor& x, int offset) {
  return composed("diagonal", [&] { return x(diagonal_positions(x, offset)); });
}

Tensor with_diagonal(const Tensor& x, const Tensor& values, int offset) {
  return composed("with_diagonal",
                  [&] { return with_slice(x, diagonal_positions(x, offset), values); });
}

Tensor diag(const Tensor& values, int offset) {
  return composed("diag", [&] {
    known_rank(values, 1);
    const Tensor size = extent_of(values, -1) + std::abs(std::int64_t{offset});
    return with_diagonal(filled(joined({extents_of(values, 0, -1), size, size}), 0, values.dtype()),
                         values, offset);
  });
}

}  // namespace reel
