#pragma once

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

// The sum of `term(row)`, as four interleaved sums that hide the latency of each addition.
template <class T, class Term>
[[gnu::always_inline]] inline Vector<T> sum_over_rows(int64_t rows, const Term& term) {
  Vector<T> a(0);
  Vector<T> b(0);
  Vector<T> c(0);
  Vector<T> d(0);
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    a += term(row);
    b += term(row + 1);
    c += term(row + 2);
    d += term(row + 3);
  }
  for (; row < rows; ++row) {
    a += term(row);
  }
  return (a + b) + (c + d);
}

// The sums below go down the columns, which would leave the processor's prefetcher behind. So the
// first column also asks for the whole of each row.
template <class T>
[[gnu::always_inline]] inline void prefetch_row(const T* row, int64_t channels) {
  constexpr int64_t line = 64 / sizeof(T);
  for (int64_t i = line; i < channels; i += line) {
    __builtin_prefetch(row + i);
  }
}

// Two passes over rows that stay in cache. The first is relative to row 0, which keeps the mean of
// large, close values exact.
template <class T>
void moments(const T* x, int64_t rows, int64_t channels, T* mean, T* squares) {
  across<T>(channels, [&](int64_t i, auto lanes) {
    const auto at = [&](int64_t row) { return lanes.load(x + row * channels + i); };
    const Vector<T> first = at(0);
    const Vector<T> centre =
        first + quotient(sum_over_rows<T>(rows,
                                          [&](int64_t row) {
                                            if (i == 0) {
                                              prefetch_row(x + row * channels, channels);
                                            }
                                            return at(row) - first;
                                          }),
                         Vector<T>(static_cast<T>(rows)));
    lanes.store(mean + i, centre);
    lanes.store(squares + i, sum_over_rows<T>(rows, [&](int64_t row) {
                  const Vector<T> distance = at(row) - centre;
                  return distance * distance;
                }));
  });
}

template <class T>
void gradient_moments(const T* x, const T* dy, const T* centre, int64_t rows, int64_t channels,
                      T* sum, T* dot) {
  across<T>(channels, [&](int64_t i, auto lanes) {
    const Vector<T> middle = lanes.load(centre + i);
    const auto gradient = [&](int64_t row) { return lanes.load(dy + row * channels + i); };
    lanes.store(dot + i, sum_over_rows<T>(rows, [&](int64_t row) {
                  if (i == 0) {
                    prefetch_row(x + row * channels, channels);
                    prefetch_row(dy + row * channels, channels);
                  }
                  return gradient(row) * (lanes.load(x + row * channels + i) - middle);
                }));
    lanes.store(sum + i, sum_over_rows<T>(rows, gradient));
  });
}

template <class T>
void normalize(const Normalization<T>& given, const T* dy, const T* gain) {
  const Normalization<T> n = given;  // a copy that the stores cannot alias
  for (int64_t start = 0; start < n.rows * n.channels; start += n.channels) {
    across<T>(n.channels, [&](int64_t i, auto lanes) {
      const Vector<T> distance = lanes.load(n.x + start + i) - lanes.load(n.centre + i);
      // Rounded twice, as in a plan, which fuses these steps with the ops that follow.
      Vector<T> y = distance * lanes.load(n.scale + i) + lanes.load(n.offset + i);
      if (dy != nullptr) {
        y = multiply_add(lanes.load(dy + start + i), lanes.load(gain + i), y);
      }
      lanes.store(n.y + start + i, y);
    });
  }
}

}  // namespace reel::detail::host::simd
