// The widest vector of the instruction set being built, and loops that end in a part of one.
#pragma once

#include <cstring>
#include <limits>

#include <functional>
#include <utility>
#include <xsimd/xsimd.hpp>

#include "cpu/loops.hpp"

namespace reel::detail::host::simd {

template <class T>
using Vector = xsimd::batch<T>;

template <class T>
inline constexpr int64_t width = Vector<T>::size;

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

// 0, 1, 2, ...
template <class T>
Vector<T> lane_numbers() {
  static constexpr T numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Vector<T>::load_unaligned(numbers);
}

// Moves whole vectors.
template <class T>
struct Whole {
  static constexpr int64_t count = width<T>;

  Vector<T> load(const T* from) const { return Vector<T>::load_unaligned(from); }
  Vector<T> fill_unused(Vector<T> values, T /*filler*/) const { return values; }
  void store(T* to, Vector<T> values) const { values.store_unaligned(to); }
};

// Moves the first `count` lanes, so that a loop's tail runs the same arithmetic as its body.
template <class T>
struct Part {
  int64_t count;

  auto used() const { return lane_numbers<T>() < Vector<T>(static_cast<T>(count)); }

  // The other lanes are zero.
  Vector<T> load(const T* from) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) {
      return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from);
    } else {
      return _mm512_maskz_loadu_pd(static_cast<__mmask8>((1U << count) - 1), from);
    }
#elif defined(__AVX2__)
    if constexpr (sizeof(T) == 4) {
      return _mm256_maskload_ps(from, _mm256_castps_si256(used()));
    } else {
      return _mm256_maskload_pd(from, _mm256_castpd_si256(used()));
    }
#else
    T lanes[width<T>] = {};
    copy(from, lanes);
    return Vector<T>::load_unaligned(lanes);
#endif
  }

  Vector<T> fill_unused(Vector<T> values, T filler) const {
    return xsimd::select(used(), values, Vector<T>(filler));
  }

  void store(T* to, Vector<T> values) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) {
      _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), values);
    } else {
      _mm512_mask_storeu_pd(to, static_cast<__mmask8>((1U << count) - 1), values);
    }
#else
    // AVX2's masked store is slow on AMD processors.
    T lanes[width<T>];
    values.store_unaligned(lanes);
    copy(lanes, to);
#endif
  }

 private:
  // In pieces of fixed size, which need no call.
  template <int64_t piece = width<T>>
  void copy(const T* from, T* to) const {
    if ((count & piece) != 0) {
      std::memcpy(to, from, piece * sizeof(T));
    }
    if constexpr (piece > 1) {
      copy<piece / 2>(from + (count & piece), to + (count & piece));
    }
  }
};

// Calls `body(i, lanes)` for each vector of [0, count), where `lanes` is a Whole or a Part.
template <class T, class Body>
[[gnu::always_inline]] inline void across(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + width<T> <= count; i += width<T>) {
    body(i, Whole<T>{});
  }
  if (i < count) {
    body(i, Part<T>{count - i});
  }
}

// Asks for the cache line that lies `bytes` further on, even if that is past the array's end.
[[gnu::always_inline]] inline void prefetch(const void* data, std::uintptr_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(data) + bytes));
}

// a b + c, rounded once where the processor can. On AVX-512, xsimd 8 multiplies and then adds.
template <class T>
[[gnu::always_inline]] inline xsimd::batch<T> multiply_add(xsimd::batch<T> a, xsimd::batch<T> b,
                                                           xsimd::batch<T> c) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) {
    return _mm512_fmadd_ps(a, b, c);
  } else {
    return _mm512_fmadd_pd(a, b, c);
  }
#else
  return xsimd::fma(a, b, c);
#endif
}

// On Arm, xsimd 8 only estimates a float32 quotient and square root.
template <class T>
Vector<T> quotient(Vector<T> a, Vector<T> b) {
#if defined(__aarch64__)
  if constexpr (sizeof(T) == 4) {
    return vdivq_f32(a, b);
  }
#endif
  return a / b;
}

template <class T>
Vector<T> square_root(Vector<T> x) {
#if defined(__aarch64__)
  if constexpr (sizeof(T) == 4) {
    return vsqrtq_f32(x);
  }
#endif
  return xsimd::sqrt(x);
}

// xsimd's max and min drop a NaN on one side, and its versions differ in which.
template <class V>
V larger(V a, V b) {
  return xsimd::select((a >= b) | xsimd::isnan(a), a, b);
}

template <class V>
V smaller(V a, V b) {
  return xsimd::select((a <= b) | xsimd::isnan(a), a, b);
}

// Clamps that keep a NaN in `x`, in one instruction where there is one.
inline Vector<float> at_least(Vector<float> x, Vector<float> low) {
#if defined(__AVX512F__)
  return _mm512_max_ps(low, x);
#elif defined(__AVX2__)
  return _mm256_max_ps(low, x);
#else
  return xsimd::select(x < low, low, x);
#endif
}

inline Vector<float> at_most(Vector<float> x, Vector<float> high) {
#if defined(__AVX512F__)
  return _mm512_min_ps(high, x);
#elif defined(__AVX2__)
  return _mm256_min_ps(high, x);
#else
  return xsimd::select(x > high, high, x);
#endif
}

// Lane i is lane `Pick{}(i)` of a's and then b's. xsimd 8 has no such shuffle.
template <class T, class Pick>
[[gnu::always_inline]] inline Vector<T> shuffled(Vector<T> a, Vector<T> b, Pick /*pick*/) {
  return [&]<int... i>(std::integer_sequence<int, i...>) __attribute__((always_inline)) {
    return Vector<T>(__builtin_shufflevector(a.data, b.data, Pick{}(i)...));
  }(std::make_integer_sequence<int, width<T>>());
}

// Combines the lanes of one vector, in pairs.
template <class T, int half = width<T> / 2, class Combine>
[[gnu::always_inline]] inline T fold_lanes(Vector<T> values, const Combine& combine) {
  if constexpr (half == 0) {
    return values.data[0];
  } else {
    const Vector<T> others = shuffled<T>(values, values, [](int i) { return i ^ half; });
    return fold_lanes<T, half / 2>(combine(values, others), combine);
  }
}

template <class T>
[[gnu::always_inline]] inline T sum_lanes(xsimd::batch<T> values) {
  return fold_lanes<T>(values, std::plus());
}

}  // namespace reel::detail::host::simd
