// The thresholds lie where the methods crossed on x86 servers with AVX2 and AVX-512.
#include "cpu/algorithms.hpp"

#include <algorithm>

#include "cpu/parallel.hpp"
#include "cpu/winograd.hpp"

namespace reel::detail::host {
namespace {

template <class T>
bool has_adjacent_elements(Matrix<const T> matrix) {
  return matrix.column_stride == 1 || matrix.row_stride == 1;
}

// With few rows and a transposed B, transposing A and C is cheaper than packing B.
template <class T>
bool pays_to_transpose(const Product<T>& p) {
  // Past a panel's width, A would be packed in several blocks too.
  constexpr int64_t max_transposed_rows = 64;
  const bool little_padding = 3 * round_up(p.rows, loops<T>().vector_width) <= 4 * p.rows;
  const bool cheaper_than_packing = 2 * p.rows * (p.depth + p.columns) <= p.depth * p.columns;
  return p.b.row_stride == 1 && p.b.column_stride != 1 && !p.accumulate && little_padding &&
         cheaper_than_packing && p.rows <= max_transposed_rows;
}

template <class T>
ProductMethod method_for(const Product<T>& p) {
  // A shorter dot product does not fill its vectors.
  constexpr int64_t shortest_dot = 16;
  if (p.rows == 1 && has_adjacent_elements(p.b)) {
    return ProductMethod::one_row;
  }
  if (p.columns == 1 && p.depth >= shortest_dot && has_adjacent_elements(p.a) &&
      p.c.row_stride == 1) {
    return ProductMethod::one_column;
  }
  return p.packed.data == nullptr && pays_to_transpose(p) ? ProductMethod::transposed
                                                          : ProductMethod::in_blocks;
}

// A strip of A of this depth stays in the first cache.
template <class T>
int64_t depth_per_block(const Product<T>& p) {
  constexpr int64_t usual_depth = 256;
  const bool one_block = p.depth * p.columns <= block_elements<T> && p.depth <= 2 * usual_depth;
  return one_block ? p.depth : even_block(p.depth, usual_depth, 16);
}

// Whether the products that are saved outweigh the transforms.
bool winograd_pays(const Convolution& c) {
  // With fewer, the transforms' vectors are partly empty.
  constexpr int64_t fewest_channels = 16;
  // What the transforms cost: those of a tile in channels, and that of the filter in tiles.
  constexpr int64_t tile_transforms = 20;
  constexpr int64_t filter_transform = 16;
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.window == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const auto& [deep, high, wide] = c.grid.axes;
  const int64_t fewest = std::min(c.channels, c.outputs);
  if (c.grid.rank != 2 || c.groups != 1 || !is_plain(high) || !is_plain(wide) ||
      fewest < fewest_channels) {
    return false;
  }
  // Both are in products for a pair of channels. A gain of under an eighth is lost to the checks.
  const int64_t tiles = c.batch * ceil_div(high.output, winograd::tile_side) *
                        ceil_div(wide.output, winograd::tile_side);
  const int64_t transformed =
      (tiles + filter_transform) * winograd::points * (fewest + tile_transforms) / fewest;
  return transformed < c.batch * c.grid.windows() * c.grid.cells() * 7 / 8;
}

// reel's own kernels measure as fast or faster, unless their vectors would be mostly empty.
bool onednn_pays(Direction direction, const Convolution& c) {
  constexpr int64_t columns_that_fill_vectors = 8;
  // A smaller one is done before oneDNN has generated its code.
  constexpr int64_t fewest_products = 1 << 20;
  // Its sizes are 32-bit in places.
  constexpr int64_t largest_array = INT32_MAX / sizeof(float);
  const int64_t x_size = c.batch * c.grid.pixels() * c.groups * c.channels;
  const int64_t y_size = c.batch * c.grid.windows() * c.groups * c.outputs;
  const int64_t filter_size = c.grid.cells() * c.channels * c.groups * c.outputs;
  const int64_t columns = direction == Direction::input_gradient ? c.channels : c.outputs;
  const bool has_tuned_code = instructions().name.starts_with("avx");
  return columns < columns_that_fill_vectors && has_tuned_code &&
         std::max({x_size, y_size, filter_size}) <= largest_array &&
         y_size * c.grid.cells() * c.channels >= fewest_products;
}

}  // namespace

template <class T>
ProductChoice choice_for(const Product<T>& p) {
  const ProductMethod method = method_for(p);
  if (method < ProductMethod::transposed) {
    return {method, false, p.depth};
  }
  const int64_t depth = depth_per_block(p);
  // However few the rows, a B that comes from memory is read much faster in panels.
  const bool is_large = p.depth * p.columns > 2 * block_elements<T>;
  return {method, is_large || !reads_in_place(p.b, depth, p.columns, p.rows), depth};
}

// Threads that share the rows all read all of B, and meet after each block of it. That pays only
// if each has enough rows.
template <class T>
bool pays_to_share_columns(const Product<T>& p) {
  constexpr int64_t rows_for_cached_b = 16;
  constexpr int64_t rows_for_b_to_pack = 48;
  // A packed B comes from memory, and not from the packing thread's cache.
  constexpr int64_t rows_for_packed_b = 256;
  const int64_t shares = shares_for(product_work<T>(p.rows, p.columns, p.depth));
  const bool is_small = p.depth * p.columns <= block_elements<T>;
  const bool is_packed = p.packed.data != nullptr;
  const int64_t enough = is_small && (p.b.column_stride == 1 || is_packed) ? rows_for_cached_b
                         : is_packed                                       ? rows_for_packed_b
                                                                           : rows_for_b_to_pack;
  return shares > 1 && p.columns >= shares * loops<T>().panel_columns && p.rows < shares * enough;
}

// Far-apart rows compete for a few sets of the cache, which matters if they are often reread.
template <class T>
bool reads_in_place(Matrix<const T> b, int64_t depth, int64_t columns, int64_t rows) {
  constexpr int64_t rows_of_two_tiles = 12;
  constexpr int64_t rows_of_few_tiles = 48;
  const int64_t most_spanned = (rows <= rows_of_few_tiles ? 2 : 1) * block_elements<T>;
  return b.column_stride == 1 && (columns & (loops<T>().vector_width - 1)) == 0 &&
         (rows <= rows_of_two_tiles || std::abs(b.row_stride) * depth <= most_spanned);
}

ConvolutionMethod own_method_for(const Convolution& c, DType dtype) {
  return dtype == float32 && winograd_pays(c) ? ConvolutionMethod::winograd
                                              : ConvolutionMethod::direct;
}

ConvolutionMethod method_for(Direction direction, const Convolution& c, DType dtype) {
  return dtype == float32 && onednn_pays(direction, c) ? ConvolutionMethod::onednn
                                                       : own_method_for(c, dtype);
}

template ProductChoice choice_for(const Product<float>&);
template ProductChoice choice_for(const Product<double>&);
template bool pays_to_share_columns(const Product<float>&);
template bool pays_to_share_columns(const Product<double>&);
template bool reads_in_place(Matrix<const float>, int64_t, int64_t, int64_t);
template bool reads_in_place(Matrix<const double>, int64_t, int64_t, int64_t);

}  // namespace reel::detail::host
