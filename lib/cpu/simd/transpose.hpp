// Loops that only move values, so that T serves any type of its size.
#pragma once

#include <algorithm>

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

// Swaps the off-diagonal blocks of each size in turn.
template <class T, int side = width<T> / 2>
[[gnu::always_inline]] inline void transpose_square(Vector<T>* rows) {
#pragma GCC unroll 16
  for (int row = 0; row < width<T>; ++row) {
    if ((row & side) != 0) {
      continue;
    }
    const Vector<T> upper = rows[row];
    const Vector<T> lower = rows[row + side];
    rows[row] =
        shuffled<T>(upper, lower, [](int i) { return (i & side) == 0 ? i : width<T> + i - side; });
    rows[row + side] =
        shuffled<T>(upper, lower, [](int i) { return (i & side) == 0 ? i + side : width<T> + i; });
  }
  if constexpr (side > 1) {
    transpose_square<T, side / 2>(rows);
  }
}

// At most a vector's width of rows and of columns.
template <class T, class Down, class Along>
[[gnu::always_inline]] inline void transpose_tile(const T* from, int64_t from_stride, T* to,
                                                  int64_t to_stride, Down rows, Along columns) {
  // Or the compiler keeps a pointer for each row across the tiles, and spills them all.
  asm("" : "+r"(from), "+r"(from_stride), "+r"(to), "+r"(to_stride));
  Vector<T> square[width<T>];
#pragma GCC unroll 16
  for (int i = 0; i < width<T>; ++i) {
    square[i] = i < columns.count ? rows.load(from + i * from_stride) : Vector<T>(0);
  }
  transpose_square<T>(square);
#pragma GCC unroll 16
  for (int i = 0; i < width<T>; ++i) {
    if (i < rows.count) {
      columns.store(to + i * to_stride, square[i]);
    }
  }
}

// to[row][column] = from[column][row]
template <class T>
void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  // Whole cache lines at a time, which strides that are powers of two would soon evict.
  constexpr int64_t line = 64 / sizeof(T);
  for (int64_t band = 0; band < rows; band += line) {
    for (int64_t column = 0; column < columns; column += width<T>) {
      for (int64_t row = band; row < std::min(band + line, rows); row += width<T>) {
        const T* source = from + column * from_stride + row;
        T* target = to + row * to_stride + column;
        if (row + width<T> <= rows && column + width<T> <= columns) [[likely]] {
          transpose_tile(source, from_stride, target, to_stride, Whole<T>{}, Whole<T>{});
        } else {
          transpose_tile(source, from_stride, target, to_stride,
                         Part<T>{std::min(width<T>, rows - row)},
                         Part<T>{std::min(width<T>, columns - column)});
        }
      }
    }
  }
}

template <class T>
void copy_rows(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
               int64_t columns, int64_t padded_columns) {
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    across<T>(columns, [&](int64_t i, auto lanes) {
      const Vector<T> values = lanes.load(from + i);
      // Or the compiler calls memcpy, which costs more than a short row.
      asm("" : : : "memory");
      lanes.store(to + i, values);
    });
    across<T>(padded_columns - columns,
              [&](int64_t i, auto lanes) { lanes.store(to + columns + i, Vector<T>(0)); });
  }
}

}  // namespace reel::detail::host::simd
