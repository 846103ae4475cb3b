// The matrix product on one thread: tiles of the result are summed in registers, from operands that
// are packed only when their strides make it pay.
#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {
namespace {

// The largest tile that leaves registers for a row of b and an element of a.
constexpr int tile_rows = 6;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int tile_vectors = 4;
#else
constexpr int tile_vectors = 2;
#endif

template <class T>
constexpr int64_t tile_columns = tile_vectors * width<T>;

// Here b has adjacent columns, and can be read up to a whole number of vectors.
template <class T, int rows, int vectors>
void multiply_tile(const Product<T>& p) {
  Vector<T> sums[rows][vectors];
#pragma GCC unroll 24
  for (int i = 0; i < rows * vectors; ++i) sums[i / vectors][i % vectors] = Vector<T>(0);

  const T* a = p.a.data;
  const T* b = p.b.data;
  const int64_t a_down = p.a.row_stride;
  const int64_t a_along = p.a.column_stride;
  const int64_t b_down = p.b.row_stride;
#pragma GCC unroll 2
  for (int64_t left = p.depth; left > 0; --left, a += a_along, b += b_down) {
    Vector<T> row_of_b[vectors];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) row_of_b[v] = Vector<T>::load_unaligned(b + v * width<T>);
#pragma GCC unroll 6
    for (int r = 0; r < rows; ++r) {
      const Vector<T> factor(a[r * a_down]);
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) sums[r][v] = xsimd::fma(factor, row_of_b[v], sums[r][v]);
    }
  }

  const Matrix<T> c = p.c;
  const bool accumulate = p.accumulate;
  const auto store = [&](auto lanes, int v) __attribute__((always_inline)) {
#pragma GCC unroll 6
    for (int r = 0; r < rows; ++r) {
      T* to = c.data + r * c.row_stride + v * width<T>;
      lanes.store(to, accumulate ? lanes.load(to) + sums[r][v] : sums[r][v]);
    }
  };
  const int64_t in_last = p.columns - (vectors - 1) * width<T>;
#pragma GCC unroll 4
  for (int v = 0; v < vectors - 1; ++v) store(Whole<T>{}, v);
  if (in_last == width<T>) {
    store(Whole<T>{}, vectors - 1);
  } else {
    store(Part<T>{in_last}, vectors - 1);
  }
}

template <class T>
constexpr auto tiles = []<int... i>(std::integer_sequence<int, i...>) {
  return std::array{&multiply_tile<T, i / tile_vectors + 1, i % tile_vectors + 1>...};
}(std::make_integer_sequence<int, tile_rows * tile_vectors>());

// Copies `depth` rows of `columns` elements to rows `stride` apart, with zeros after each.
template <class T, int64_t stride>
void pack(Matrix<const T> from, int64_t depth, int64_t columns, T* to) {
  if (columns < stride) std::fill_n(to, depth * stride, T{0});
  if (from.column_stride == 1 && columns == stride) {
    for (int64_t k = 0; k < depth; ++k) {
      std::memcpy(to + k * stride, from.at(k, 0), stride * sizeof(T));
    }
    return;
  }
  for (int64_t column = 0; column < columns; ++column) {
    const T* source = from.at(0, column);
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k) to[k * stride + column] = source[k * from.row_stride];
  }
}

// One block of the product. `packed_b` holds its panels of b, unless they are read in place.
template <class T>
void multiply_block(const Product<T>& block, const T* packed_b, bool b_in_place, T* packed_a) {
  // A transposed a uses a few elements of each cache line per tile, so it is packed if reread.
  const bool pack_a = std::abs(block.a.column_stride) > 16 && block.columns > 4 * tile_columns<T>;
  for (int64_t row = 0; pack_a && row < block.rows; row += tile_rows) {
    pack<T, tile_rows>(block.a.from(row, 0).transposed(), block.depth,
                       std::min<int64_t>(tile_rows, block.rows - row),
                       packed_a + row * block.depth);
  }
  Product<T> tile = block;
  for (int64_t column = 0; column < block.columns; column += tile_columns<T>) {
    tile.columns = std::min(tile_columns<T>, block.columns - column);
    tile.b = b_in_place && tile.columns % width<T> == 0
                 ? block.b.from(0, column)
                 : Matrix<const T>{packed_b + column * block.depth, tile_columns<T>, 1};
    for (int64_t row = 0; row < block.rows; row += tile_rows) {
      tile.rows = std::min<int64_t>(tile_rows, block.rows - row);
      tile.a = pack_a ? Matrix<const T>{packed_a + row * block.depth, 1, tile_rows}
                      : block.a.from(row, 0);
      tile.c = block.c.from(row, column);
      tiles<T>[(tile.rows - 1) * tile_vectors + (tile.columns - 1) / width<T>](tile);
    }
  }
}

}  // namespace

template <class T>
void product(const Product<T>& p, T* workspace) {
  static_assert(product_block_rows % tile_rows == 0 &&
                product_block_columns % tile_columns<T> == 0);
  T* packed_b = workspace;
  T* packed_a = workspace + product_block_columns * product_block_depth;
  // Far-apart rows of b compete for a few sets of the cache, which matters if they are reread.
  const bool b_in_place =
      p.b.column_stride == 1 && (p.rows <= 2 * tile_rows || p.b.row_stride * p.depth <= 8192);
  const int64_t depth_blocks = (p.depth + product_block_depth - 1) / product_block_depth;
  const int64_t block_depth = (p.depth + depth_blocks - 1) / depth_blocks;

  Product<T> block = p;
  for (int64_t column = 0; column < p.columns; column += product_block_columns) {
    block.columns = std::min(product_block_columns, p.columns - column);
    for (int64_t k = 0; k < p.depth; k += block_depth) {
      block.depth = std::min(block_depth, p.depth - k);
      block.b = p.b.from(k, column);
      block.accumulate = p.accumulate || k > 0;
      for (int64_t panel = 0; panel < block.columns; panel += tile_columns<T>) {
        const int64_t columns = std::min(tile_columns<T>, block.columns - panel);
        if (b_in_place && columns % width<T> == 0) continue;
        pack<T, tile_columns<T>>(block.b.from(0, panel), block.depth, columns,
                                 packed_b + panel * block.depth);
      }
      for (int64_t row = 0; row < p.rows; row += product_block_rows) {
        block.rows = std::min(product_block_rows, p.rows - row);
        block.a = p.a.from(row, k);
        block.c = p.c.from(row, column);
        multiply_block(block, packed_b, b_in_place, packed_a);
      }
    }
  }
}

template void product(const Product<float>&, float*);
template void product(const Product<double>&, double*);

}  // namespace reel::detail::host::simd
