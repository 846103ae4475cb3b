#pragma once

#include <algorithm>
#include <utility>

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

// to[row][column] = from[column][row]. The values are only moved, so T serves any type of its size.
template <class T>
void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  // Each tile goes through a buffer, so that both arrays are touched a whole cache line at a time.
  // Strides that are powers of two would otherwise evict lines before they are used up.
  constexpr int64_t side = 64 / sizeof(T);
  for (int64_t row = 0; row < rows; row += side) {
    for (int64_t column = 0; column < columns; column += side) {
      const T* source = from + column * from_stride + row;
      T* target = to + row * to_stride + column;
      if (row + side > rows || column + side > columns) {
        for (int64_t r = 0; r < std::min(side, rows - row); ++r) {
          for (int64_t c = 0; c < std::min(side, columns - column); ++c) {
            std::memcpy(target + r * to_stride + c, source + c * from_stride + r, sizeof(T));
          }
        }
        continue;
      }
      T tile[side * side];
      T shuffled[side * side];
      for (int64_t c = 0; c < side; ++c) std::memcpy(tile + c * side, source + c * from_stride, 64);
      // Interleaving the two halves of a square, log2(side) times, transposes it.
      T* in = tile;
      T* out = shuffled;
      for (int64_t round = 1; round < side; round *= 2, std::swap(in, out)) {
#pragma omp simd
        for (int64_t i = 0; i < side * side / 2; ++i) {
          out[2 * i] = in[i];
          out[2 * i + 1] = in[i + side * side / 2];
        }
      }
      for (int64_t r = 0; r < side; ++r) std::memcpy(target + r * to_stride, in + r * side, 64);
    }
  }
}

}  // namespace reel::detail::host::simd
