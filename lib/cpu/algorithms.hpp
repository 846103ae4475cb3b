// Which method makes a product or a convolution. All such choices and their thresholds are here.
#pragma once

#include "cpu/product.hpp"
#include "cpu/window_grid.hpp"

namespace reel::detail::host {

// The last two sum in the same order, so packing does not change a result's bits.
enum class ProductMethod : std::uint8_t {
  one_row,
  one_column,
  transposed,  // (B^T A^T)^T
  in_blocks,
};

// All that follows from a product's sizes and strides.
struct ProductChoice {
  ProductMethod method;
  bool packs_b;   // so a B that is packed already saves work
  int64_t depth;  // of a block; it sets the order of the sums, however the work is shared out
};

template <class T>
ProductChoice choice_for(const Product<T>& p);

// Whether threads share the columns of B, and not the rows of A. Each call asks, since a plan
// outlives a change of the thread count. The bits are the same.
template <class T>
bool pays_to_share_columns(const Product<T>& p);

// Whether a block of B serves as it lies, for products with `rows` rows in all.
template <class T>
bool reads_in_place(Matrix<const T> b, int64_t depth, int64_t columns, int64_t rows);

// In simple elementwise operations. A row costs whole cache lines.
template <class T>
int64_t product_work(int64_t rows, int64_t columns, int64_t depth) {
  constexpr int64_t line = 64 / sizeof(T);
  return rows * ((columns + line - 1) / line * line) * depth / products_per_operation;
}

enum class Direction : std::uint8_t { forward, input_gradient, filter_gradient };

enum class ConvolutionMethod : std::uint8_t { direct, winograd, onednn };

ConvolutionMethod method_for(Direction direction, const Convolution& c, DType dtype);

// The same among reel's own.
ConvolutionMethod own_method_for(const Convolution& c, DType dtype);

}  // namespace reel::detail::host
