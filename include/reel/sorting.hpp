#pragma once

#include <cstdint>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Ops on the order along the last axis. NaN ranks above everything, and among equals the lowest
// index comes first. Positions are int64.

/// The direction of a sort.
enum class Order : std::uint8_t { ascending, descending };

/// The positions that would sort each row.
Tensor argsort(const Tensor& x, Order order = Order::ascending);

/// Each row, sorted. The gradient follows the elements.
Tensor sort(const Tensor& x, Order order = Order::ascending);

/// What `top_k` finds.
struct TopK {
  Tensor values;   ///< The largest first.
  Tensor indices;  ///< Their positions in the row.
};

/// The `k` largest elements of each row, which must have that many.
TopK top_k(const Tensor& x, std::int64_t k);

/// Whether each label's score is among the `k` largest of its row; a tie at the boundary counts.
/// `scores` is [..., classes] and `labels` is [...]. A label whose score is -inf gives false, and
/// so does a row with a NaN.
Tensor in_top_k(const Tensor& scores, const Tensor& labels, std::int64_t k);

/// Which of a run of equal elements `searchsorted` points at.
enum class Side : std::uint8_t {
  left,   ///< The first of them.
  right,  ///< One past the last.
};

/// For each of `values`, where it would go in the ascending vector `sorted`. If that has more axes,
/// each of its rows serves the same row of `values`.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, Side side = Side::left);

}  // namespace reel
#pragma GCC visibility pop
