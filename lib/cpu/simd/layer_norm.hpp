// Each row is read from memory once, and then from the first cache.
#pragma once

#include <cmath>

#include "cpu/simd/reduction.hpp"

namespace reel::detail::host::simd {

template <class T, class Term>
[[gnu::always_inline]] inline T mean_over_row(int64_t columns, const Term& term) {
  return sum_over_row<T>(columns, term) / static_cast<T>(columns);
}

template <class T>
struct RowStatistics {
  // The sum is relative to the first element, which keeps the mean of large, close values exact.
  [[gnu::always_inline]] RowStatistics(const T* x, const LayerRows<T>& n) {
    const int64_t columns = n.columns;
    const Vector<T> first(*x);
    mean = !n.is_centred ? Vector<T>(0)
                         : first + mean_over_row<T>(columns, [&](int64_t i, auto lanes) {
                             return lanes.load(x + i) - first;
                           });
    const T variance = mean_over_row<T>(columns, [&](int64_t i, auto lanes) {
      const Vector<T> distance = lanes.load(x + i) - mean;
      return distance * distance;
    });
    inverse = Vector<T>(1 / std::sqrt(variance + n.epsilon));
  }

  Vector<T> mean;
  Vector<T> inverse;  // of the deviation
};

template <class T>
[[gnu::flatten]] void layer_norm(const LayerRows<T>& given, const T* offset, T* y) {
  const LayerRows<T> n = given;  // a copy that the stores cannot alias
  for (const T* x = n.x; x < n.x + n.rows * n.columns; x += n.columns, y += n.columns) {
    const RowStatistics<T> row(x, n);
    across<T>(n.columns, [&](int64_t i, auto lanes) {
      const Vector<T> normalized = (lanes.load(x + i) - row.mean) * row.inverse;
      lanes.store(y + i, multiply_add(normalized, lanes.load(n.scale + i), lanes.load(offset + i)));
    });
  }
}

template <class T>
[[gnu::flatten]] void layer_norm_grad(const LayerRows<T>& given, const T* dy, T* dx, T* d_scale,
                                      T* d_offset) {
  const LayerRows<T> n = given;
  for (const T* x = n.x; x < n.x + n.rows * n.columns;
       x += n.columns, dy += n.columns, dx += n.columns) {
    const auto scaled = [&](int64_t i, auto lanes) {
      return lanes.load(dy + i) * lanes.load(n.scale + i);
    };
    const Vector<T> shift(n.is_centred ? mean_over_row<T>(n.columns, scaled) : 0);
    const RowStatistics<T> row(x, n);
    const Vector<T> slope = row.inverse * mean_over_row<T>(n.columns, [&](int64_t i, auto lanes) {
                              return scaled(i, lanes) * (lanes.load(x + i) - row.mean);
                            });
    across<T>(n.columns, [&](int64_t i, auto lanes) {
      const Vector<T> gradient = lanes.load(dy + i);
      const Vector<T> normalized = (lanes.load(x + i) - row.mean) * row.inverse;
      const Vector<T> result =
          (scaled(i, lanes) - multiply_add(normalized, slope, shift)) * row.inverse;
      lanes.store(d_scale + i, multiply_add(gradient, normalized, lanes.load(d_scale + i)));
      lanes.store(d_offset + i, gradient + lanes.load(d_offset + i));
      lanes.store(dx + i, result);
    });
  }
}

}  // namespace reel::detail::host::simd
