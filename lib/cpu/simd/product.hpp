#pragma once

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int panel_vectors = 4;  // of 32 registers
#else
inline constexpr int panel_vectors = 2;  // of 16
#endif

template <class T>
inline constexpr int64_t panel_columns = panel_vectors * width<T>;

template <class T>
void multiply(const PanelProduct<T>& p);

template <class T>
void add_vector_product(const T* x, Matrix<const T> b, int64_t depth, int64_t columns, T* y);

}  // namespace reel::detail::host::simd
