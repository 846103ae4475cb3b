#pragma once

#include <algorithm>
#include <cmath>

#include "cpu/simd/functions.hpp"
#include "cpu/simd/reduction.hpp"

namespace reel::detail::host::simd {

// Leaves exp(x - largest) in y.
template <class T>
[[gnu::flatten]] typename TypedLoops<T>::Exponentials exponentiate(const T* x, int64_t count,
                                                                   T* y) {
  constexpr int64_t block = 2048;  // summed apart, to keep a long row accurate
  const T largest = reduce_row<T, Max<T>>(x, count);
  double total = 0;
  for (int64_t start = 0; start < count; start += block) {
    Vector<T> sum(0);
    across<T>(std::min(block, count - start), [&](int64_t i, auto lanes) {
      const Vector<T> power = exponential<T>(lanes.load(x + start + i) - largest);
      lanes.store(y + start + i, power);
      sum += lanes.fill_unused(power, 0);
    });
    total += sum_lanes(sum);
  }
  return {largest, static_cast<T>(total)};
}

template <class T>
[[gnu::flatten]] typename TypedLoops<T>::Exponentials softmax(const T* x, int64_t count, T* y) {
  // A short row stays in a register, since reading back a partial store stalls.
  if (count < width<T>) {
    const T largest = reduce_row<T, Max<T>>(x, count);
    T sum = 0;
    across<T>(count, [&](int64_t i, auto lanes) {
      const Vector<T> power = exponential<T>(lanes.load(x + i) - largest);
      sum = sum_lanes(lanes.fill_unused(power, 0));
      lanes.store(y + i, power * (1 / sum));
    });
    return {largest, sum};
  }
  const auto powers = exponentiate(x, count, y);
  const T share = 1 / powers.sum;
  across<T>(count, [&](int64_t i, auto lanes) { lanes.store(y + i, lanes.load(y + i) * share); });
  return powers;
}

template <class T>
typename TypedLoops<T>::Exponentials log_softmax(const T* x, int64_t count, T* y) {
  const auto powers = exponentiate(x, count, y);
  const T log_sum = std::log(powers.sum);
  across<T>(count, [&](int64_t i, auto lanes) {
    lanes.store(y + i, lanes.load(x + i) - powers.largest - log_sum);
  });
  return powers;
}

template <class T>
[[gnu::flatten]] void softmax_grad(const T* y, const T* dy, int64_t count, T factor, T* dx) {
  const Vector<T> common(sum_over_row<T>(
      count, [&](int64_t i, auto lanes) { return lanes.load(y + i) * lanes.load(dy + i); }));
  across<T>(count, [&](int64_t i, auto lanes) {
    lanes.store(dx + i, (lanes.load(dy + i) - common) * (lanes.load(y + i) * factor));
  });
}

}  // namespace reel::detail::host::simd
