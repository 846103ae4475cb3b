#pragma once

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

template <class T>
void adam(const AdamUpdate<T>& update, int64_t begin, int64_t end) {
  const AdamUpdate<T> u = update;  // a copy that the stores cannot alias
  across<T>(end - begin, [&](int64_t offset, auto lanes) {
    const int64_t i = begin + offset;
    // The slow divisions would keep the loads from running ahead.
    for (const T* array : {u.gradient, u.m, u.v, u.weight}) {
      prefetch(array + i, 1024);
    }
    const Vector<T> gradient = lanes.load(u.gradient + i);
    Vector<T> m = lanes.load(u.m + i);
    Vector<T> v = lanes.load(u.v + i);
    m = multiply_add(gradient - m, Vector<T>(1 - u.beta1), m);
    v = multiply_add(gradient * gradient - v, Vector<T>(1 - u.beta2), v);
    lanes.store(u.new_weight + i, lanes.load(u.weight + i) * u.kept -
                                      quotient(m * u.rate, square_root(v) + u.epsilon));
    lanes.store(u.new_m + i, m);
    lanes.store(u.new_v + i, v);
  });
}

}  // namespace reel::detail::host::simd
