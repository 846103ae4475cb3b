// Matrix products on float32 and float64, in blocks that fit the caches.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/allocator.hpp"
#include "core/weight_cache.hpp"
#include "cpu/epilogue.hpp"
#include "cpu/loops.hpp"

namespace reel::detail::host {

// Multiply-adds that take about as long as one simple elementwise operation.
inline constexpr int64_t products_per_operation = 8;

// The elements of the right side that stay in the second cache while the left side passes by.
template <class T>
inline constexpr int64_t block_elements = (256 << 10) / sizeof(T);

// c = a b, or c += a b; then c += addend, if that has data. Both have adjacent columns, and no size
// is 0.
template <class T>
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;
  bool accumulate = false;
  Matrix<const T> addend{};
  const Epilogue::Call* epilogue = nullptr;  // runs last, on each block of `c`
  Panels<T> packed{};                        // all of `b`, if that has been packed already
};

struct ProductChoice;

// On as many threads as pay. If `b` lies in `weights`, its packed form may be kept with those.
// Unless a plan has `prepared` the choice, it is made afresh, which costs less than finding it
// would.
template <class T>
void multiply(const Product<T>& product, WeightView weights = {},
              const ProductChoice* prepared = nullptr);

// Whether the first row of `c` is finite. A NaN or an infinity anywhere in the right side of a
// product would have spoiled it.
template <class T>
bool starts_finite(Matrix<T> c, int64_t columns) {
  return std::all_of(c.data, c.data + columns, [](T x) { return std::isfinite(x); });
}

// Slowly, on one thread, without the terms in which `a` is zero. It takes no addend.
template <class T>
void multiply_skipping_zeros(const Product<T>& p) {
  for (int64_t row = 0; row < p.rows; ++row) {
    T* c = p.c.at(row, 0);
    if (!p.accumulate) {
      std::fill_n(c, p.columns, T{0});
    }
    for (int64_t k = 0; k < p.depth; ++k) {
      const T factor = *p.a.at(row, k);
      for (int64_t i = 0; factor != 0 && i < p.columns; ++i) {
        c[i] = static_cast<T>(c[i] + factor * *p.b.at(k, i));
      }
    }
  }
}

// The way that a matrix is laid out as panels.
template <class T>
class PanelLayout {
 public:
  PanelLayout(int64_t depth, int64_t columns);

  int64_t size() const;
  // The position of an element.
  int64_t at(int64_t row, int64_t column) const {
    return (column / panel_ * depth_ + row) * panel_ + column % panel_;
  }
  Panels<T> in(const T* packed) const { return {packed, columns_, panel_, depth_ * panel_}; }
  // Copies rows [first, end) of `matrix` to their places in `packed`.
  void pack(Matrix<const T> matrix, int64_t first, int64_t end, T* packed) const;
  // All of them, on as many threads as pay.
  void pack(Matrix<const T> matrix, T* packed) const;

 private:
  int64_t depth_;
  int64_t columns_;
  int64_t panel_;
};

// A matrix as the right side of products with `rows` rows in all: where it lies, unless packing it
// is needed or pays.
template <class T>
class RightSide {
 public:
  RightSide(Matrix<const T> matrix, int64_t depth, int64_t columns, int64_t rows);

  const Panels<T>& panels() const { return panels_; }

 private:
  RightSide(Matrix<const T> matrix, int64_t depth, int64_t columns, bool in_place);

  Scratch<T> packed_;
  Panels<T> panels_;
};

// On one thread, with `b` in place of the product's own.
template <class T>
void multiply_by(const Product<T>& product, const Panels<T>& b);

// On one thread, in blocks of whole runs and whole panels. It takes no addend.
template <class T>
void multiply_in_blocks(const PanelProduct<T>& product);

// Fills `offsets` with 0, `step`, twice that, and so on.
std::span<const int64_t> evenly_spaced(int64_t* offsets, int64_t count, int64_t step);

// The largest size up to `most` that cuts `whole` into even blocks of whole units.
int64_t even_block(int64_t whole, int64_t most, int64_t unit);

// The runs of a left side whose rows are in one piece.
inline constexpr int64_t one_run[] = {0};

}  // namespace reel::detail::host
