#pragma once

#include <cstdint>
#include <initializer_list>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Ops on which values occur, and how often. They read their input in row-major order.

/// What `unique` finds. The positions and counts are int64.
struct Unique {
  Tensor values;   ///< Each value once, in ascending order. All NaNs count as one, and come last.
  Tensor first;    ///< Where each first occurs; `argsort(first)` gives the order of appearance.
  Tensor inverse;  ///< For each element, in the input's shape, its position in `values`.
  Tensor counts;   ///< How often each occurs.
};

/// The distinct values of `x`.
Unique unique(const Tensor& x);

/// Whether each element of `x` equals one of `values`.
Tensor isin(const Tensor& x, const Tensor& values);

/// Options of `bincount`.
struct BincountOptions {
  Tensor weights{};             ///< What each element adds to its bin; by default, an int64 1.
  std::int64_t min_length = 0;  ///< The least number of bins.
};

/// How often each of 0, 1, ..., max(x) occurs in `x`, whose integers cannot be negative.
Tensor bincount(const Tensor& x, const BincountOptions& options = {});

/// How many elements fall between each two of the ascending `edges`, as int64. A bin holds its
/// lower edge, and the last one its upper edge too. NaN and values outside the edges are not
/// counted.
Tensor histogram(const Tensor& x, const Tensor& edges);

/// The same for edges in braces: `histogram(x, {0, 1, 10})`.
Tensor histogram(const Tensor& x, std::initializer_list<double> edges);

/// Bins of one width.
struct EqualBins {
  std::int64_t bins;  ///< How many.
  double low;         ///< The first edge.
  double high;        ///< The last edge.
};

/// `histogram` for such bins: `histogram(x, {.bins = 10, .low = 0, .high = 1})`.
Tensor histogram(const Tensor& x, const EqualBins& edges);

}  // namespace reel
#pragma GCC visibility pop
