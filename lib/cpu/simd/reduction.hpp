#pragma once

#include <algorithm>

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

template <class T>
struct Sum {
  static constexpr T identity = 0;
  auto operator()(auto a, auto b) const { return a + b; }
};

template <class T>
struct Prod {
  static constexpr T identity = 1;
  auto operator()(auto a, auto b) const { return a * b; }
};

template <class T>
struct Max {
  static constexpr T identity = -infinity<T>;
  Vector<T> operator()(Vector<T> a, Vector<T> b) const { return larger(a, b); }
};

template <class T>
struct Min {
  static constexpr T identity = infinity<T>;
  Vector<T> operator()(Vector<T> a, Vector<T> b) const { return smaller(a, b); }
};

// Four running values hide the latency of each step.
template <class T, class Combine>
T reduce_row(const T* x, int64_t count) {
  constexpr Combine combine;
  constexpr Whole<T> whole;
  Vector<T> a(Combine::identity);
  Vector<T> b = a;
  Vector<T> c = a;
  Vector<T> d = a;
  for (; count >= 4 * width<T>; count -= 4 * width<T>, x += 4 * width<T>) {
    a = combine(a, whole.load(x));
    b = combine(b, whole.load(x + width<T>));
    c = combine(c, whole.load(x + 2 * width<T>));
    d = combine(d, whole.load(x + 3 * width<T>));
  }
  across<T>(count, [&](int64_t i, auto lanes) {
    a = combine(a, lanes.fill_unused(lanes.load(x + i), Combine::identity));
  });
  return fold_lanes<T>(combine(combine(a, b), combine(c, d)), combine);
}

// The sum of `term(i, lanes)` over a row. Four running sums hide the latency of each addition,
// and blocks that are summed apart keep a long row accurate.
template <class T, class Term>
[[gnu::always_inline]] inline T sum_over_row(int64_t columns, const Term& term) {
  constexpr int64_t block = 4096;
  double total = 0;
  for (int64_t i = 0; i < columns;) {
    const int64_t end = std::min(i + block, columns);
    Vector<T> sums[4] = {Vector<T>(0), Vector<T>(0), Vector<T>(0), Vector<T>(0)};
    for (; i + 4 * width<T> <= end; i += 4 * width<T>) {
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) {
        sums[k] += term(i + k * width<T>, Whole<T>{});
      }
    }
    across<T>(end - i,
              [&](int64_t k, auto lanes) { sums[0] += lanes.fill_unused(term(i + k, lanes), 0); });
    total += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    i = end;
  }
  return static_cast<T>(total);
}

template <class T, class Combine>
void reduce_each_row(const void* in, int64_t rows, int64_t stride, int64_t columns, void* out) {
  for (int64_t row = 0; row < rows; ++row) {
    static_cast<T*>(out)[row] =
        reduce_row<T, Combine>(static_cast<const T*>(in) + row * stride, columns);
  }
}

// Sweeps eight rows at a time, so that memory is read in order and few additions are chained.
template <class T, class Combine>
void reduce_each_column(const void* in, int64_t rows, int64_t stride, int64_t columns, void* out) {
  constexpr Combine combine;
  T* result = static_cast<T*>(out);
  int64_t row = 0;
  do {
    const T* x = static_cast<const T*>(in) + row * stride;
    const int64_t height = rows - row < 8 ? rows - row : 8;
    across<T>(columns, [&](int64_t i, auto lanes) {
      const auto at = [&](int64_t r) { return lanes.load(x + r * stride + i); };
      Vector<T> group(Combine::identity);
      if (height == 8) {
        group = combine(combine(combine(at(0), at(1)), combine(at(2), at(3))),
                        combine(combine(at(4), at(5)), combine(at(6), at(7))));
      } else {
        for (int64_t r = 0; r < height; ++r) {
          group = combine(group, at(r));
        }
      }
      lanes.store(result + i, row == 0 ? group : combine(lanes.load(result + i), group));
    });
    row += 8;
  } while (row < rows);
}

// Two passes, so `count` should fit in the first cache.
template <class T>
[[gnu::flatten]] int64_t find_extreme(const T* x, int64_t count, bool largest) {
  const T extreme = largest ? reduce_row<T, Max<T>>(x, count) : reduce_row<T, Min<T>>(x, count);
  Vector<T> first(infinity<T>);
  Vector<T> positions = lane_numbers<T>();
  // The unused lanes come last, so a match among them is never the first.
  across<T>(count, [&](int64_t i, auto lanes) {
    const Vector<T> values = lanes.load(x + i);
    first = xsimd::min(first, xsimd::select((values == Vector<T>(extreme)) | xsimd::isnan(values),
                                            positions, Vector<T>(infinity<T>)));
    positions += Vector<T>(width<T>);
  });
  return static_cast<int64_t>(fold_lanes<T>(first, Min<T>()));
}

template <class T>
ReductionLoops reduction_loops(Reduction reduction) {
  switch (reduction) {
    case Reduction::prod: return {reduce_each_row<T, Prod<T>>, reduce_each_column<T, Prod<T>>};
    case Reduction::max: return {reduce_each_row<T, Max<T>>, reduce_each_column<T, Max<T>>};
    case Reduction::min: return {reduce_each_row<T, Min<T>>, reduce_each_column<T, Min<T>>};
    case Reduction::sum: break;
  }
  return {reduce_each_row<T, Sum<T>>, reduce_each_column<T, Sum<T>>};
}

}  // namespace reel::detail::host::simd
