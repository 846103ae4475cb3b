#include "cpu/product.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "cpu/algorithms.hpp"
#include "cpu/parallel.hpp"

namespace reel::detail::host {
namespace {

// Rows of a that are taken at a time; a multiple of every tile's height and vector's width.
constexpr int64_t rows_per_block = 96;

// Copies a matrix to rows `stride` apart, with zeros after each up to `padded_columns`.
template <class T>
void copy_matrix(Matrix<const T> from, int64_t rows, int64_t columns, int64_t padded_columns, T* to,
                 int64_t stride) {
  if (from.column_stride == 1) {
    return loops<T>().copy_rows(from.data, from.row_stride, to, stride, rows, columns,
                                padded_columns);
  }
  if (padded_columns > columns) {
    loops<T>().copy_rows(to, 0, to + columns, stride, rows, 0, padded_columns - columns);
  }
  if (from.row_stride == 1) {
    return loops<T>().transpose(from.data, from.column_stride, to, stride, rows, columns);
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) {
      to[row * stride + i] = *from.at(row, i);
    }
  }
}

template <class T>
Matrix<const T> addend_from(Matrix<const T> addend, int64_t row, int64_t column) {
  return addend.data == nullptr ? addend : addend.from(row, column);
}

// From the start of a panel on.
template <class T>
Panels<T> panels_from(Panels<T> all, int64_t row, int64_t column, int64_t columns) {
  if (all.data != nullptr) {
    all.data += column / loops<T>().panel_columns * all.panel_stride + row * all.row_stride;
    all.columns = std::min(columns, all.columns - column);
  }
  return all;
}

template <class T>
[[gnu::always_inline]] inline Product<T> part_of(const Product<T>& p, int64_t row, int64_t rows,
                                                 int64_t column, int64_t columns) {
  return {std::min(rows, p.rows - row),
          std::min(columns, p.columns - column),
          p.depth,
          p.a.from(row, 0),
          p.b.from(0, column),
          p.c.from(row, column),
          p.accumulate,
          addend_from(p.addend, row, column),
          p.epilogue,
          panels_from(p.packed, 0, column, columns)};
}

// Block by block of b, each packed once. Threads share the rows of a.
template <class T>
void multiply_by_rows(const Product<T>& p, int64_t depth) {
  const int64_t panel = loops<T>().panel_columns;
  const int64_t columns =
      depth * p.columns <= block_elements<T>
          ? p.columns
          : even_block(p.columns, block_elements<T> / depth / panel * panel, panel);
  // Whole tiles, if there are enough to share out evenly.
  const int64_t unit = p.rows >= 192 ? 24 : 8;
  for (int64_t column = 0; column < p.columns; column += columns) {
    Product<T> block = part_of(p, 0, p.rows, column, columns);
    for (int64_t k = 0; k < p.depth; k += depth) {
      block.depth = std::min(depth, p.depth - k);
      block.a = p.a.from(0, k);
      const bool is_last = k + depth >= p.depth;
      block.addend = is_last ? addend_from(p.addend, 0, column) : Matrix<const T>{};
      block.epilogue = is_last ? p.epilogue : nullptr;
      std::optional<RightSide<T>> fresh;
      const Panels<T> b =
          p.packed.data != nullptr
              ? panels_from(p.packed, k, column, columns)
              : fresh.emplace(p.b.from(k, column), block.depth, block.columns, p.rows).panels();
      const int64_t grain =
          std::max(grain_for(product_work<T>(unit, block.columns, block.depth)), 16 / unit);
      parallel_for(ceil_div(p.rows, unit), grain, [&](int64_t begin, int64_t end) {
        multiply_by(part_of(block, begin * unit, (end - begin) * unit, 0, block.columns), b);
      });
      block.accumulate = true;
    }
  }
}

// Computes (B^T A^T)^T, which gives the same bits.
template <class T>
void multiply_transposed(const Product<T>& p, int64_t depth) {
  const Scratch<T> transposed(p.columns * p.rows);
  multiply_by_rows<T>({p.columns,
                       p.rows,
                       p.depth,
                       p.b.transposed(),
                       p.a.transposed(),
                       {transposed.data(), p.rows, 1}},
                      depth);
  loops<T>().transpose(transposed.data(), p.rows, p.c.data, p.c.row_stride, p.rows, p.columns);
  for (int64_t row = 0; p.addend.data != nullptr && row < p.rows; ++row) {
    T* sums = p.c.at(row, 0);
    const T* addend = p.addend.at(row, 0);
    for (int64_t i = 0; i < p.columns; ++i) {
      sums[i] += addend[i];
    }
  }
}

// y += x b. A long sum is a sum of sums, so that its error stays small.
template <class T>
void add_row_product(const T* x, Matrix<const T> b, int64_t depth, int64_t columns, T* y) {
  constexpr int64_t longest = 1024;
  // One column is better taken along its length.
  if (columns == 1 && b.row_stride == 1) {
    b.column_stride = 0;
  }
  if (depth <= longest) {
    return loops<T>().add_vector_product(x, b, depth, columns, y);
  }
  const Scratch<T> part(columns);
  const int64_t step = round_up(ceil_div(depth, 32), longest);
  for (int64_t k = 0; k < depth; k += step) {
    std::fill_n(part.data(), columns, T{0});
    add_row_product(x + k, b.from(k, 0), std::min(step, depth - k), columns, part.data());
    for (int64_t i = 0; i < columns; ++i) {
      y[i] += part[i];
    }
  }
}

// A single row reads each element of b once, so it gains nothing from blocks. Each thread takes a
// part of b's memory, which stays in its cache if the product is repeated.
template <class T>
void multiply_row(const Product<T>& p) {
  const bool by_depth = p.b.column_stride == 1;
  const int64_t side = by_depth ? p.depth : p.columns;
  const int64_t shares = std::min(side, shares_for(p.depth * p.columns / 2));
  const Scratch<T> x(p.depth);
  copy_matrix(p.a, 1, p.depth, p.depth, x.data(), 0);
  if (!p.accumulate) {
    std::fill_n(p.c.data, p.columns, T{0});
  }

  // The first share adds to the result, and each other to cache lines of its own.
  const int64_t stride = round_up(p.columns, 32);
  const Scratch<T> sums(by_depth ? (shares - 1) * stride : 0);
  // The job is so short that a worker's misses on this thread's stack count, so it gets copies.
  const auto add_share = [by_depth, stride, row = x.data(), b = p.b, c = p.c.data, depth = p.depth,
                          columns = p.columns,
                          others = sums.data()](int64_t share, int64_t begin, int64_t end) {
    if (!by_depth) {
      return add_row_product(row, b.from(0, begin), depth, end - begin, c + begin);
    }
    T* sum = share == 0 ? c : others + (share - 1) * stride;
    if (share != 0) {
      std::fill_n(sum, columns, T{0});
    }
    add_row_product(row + begin, b.from(begin, 0), end - begin, columns, sum);
  };
  for_each_share(side, shares, add_share);
  const auto add = [&](const T* row) {
    for (int64_t i = 0; i < p.columns; ++i) {
      p.c.data[i] += row[i];
    }
  };
  for (int64_t share = 1; by_depth && share < shares; ++share) {
    add(&sums[(share - 1) * stride]);
  }
  if (p.addend.data != nullptr) {
    add(p.addend.data);
  }
}

// As the transpose of a product of one row.
template <class T>
void multiply_column(const Product<T>& p) {
  multiply_row<T>({1, p.rows, p.depth, p.b.transposed(), p.a.transposed(), p.c, p.accumulate});
  for (int64_t row = 0; p.addend.data != nullptr && row < p.rows; ++row) {
    p.c.data[row] += *p.addend.at(row, 0);
  }
}

// Each thread takes its own columns of b, and packs only those.
template <class T>
void multiply_by_columns(const Product<T>& p, int64_t depth) {
  const int64_t panel = loops<T>().panel_columns;
  const int64_t panels = ceil_div(p.columns, panel);
  const int64_t shares = shares_for(product_work<T>(p.rows, p.columns, p.depth));
  parallel_for(panels, std::min(panels / shares, 256 / panel), [&](int64_t begin, int64_t end) {
    multiply_by_rows(part_of(p, 0, p.rows, begin * panel, (end - begin) * panel), depth);
  });
}

template <class T>
void multiply_as_chosen(const Product<T>& p, const ProductChoice& choice) {
  switch (choice.method) {
    case ProductMethod::in_blocks:
      return pays_to_share_columns(p) ? multiply_by_columns(p, choice.depth)
                                      : multiply_by_rows(p, choice.depth);
    case ProductMethod::one_row: multiply_row(p); break;
    case ProductMethod::one_column: multiply_column(p); break;
    case ProductMethod::transposed: multiply_transposed(p, choice.depth); break;
  }
  if (p.epilogue != nullptr) {
    p.epilogue->run_on_all();
  }
}

struct PackedMatrix {
  bool is_transposed;  // by the product, beside the strides of its input
  bool operator==(const PackedMatrix&) const = default;
};

template <class T>
[[gnu::noinline]] void multiply_weights(Product<T> p, ProductChoice choice, WeightView weights) {
  const PanelLayout<T> layout(p.depth, p.columns);
  const PackedMatrix recipe{p.b.column_stride != weights.array->strides.back() ||
                            p.columns != weights.array->shape[-1]};
  const Tensor kept = derived_if_reused(weights, recipe, [&] {
    Tensor packed = allocate({dtype_of<T>, {layout.size()}});
    layout.pack(p.b, body(packed).as<T>());
    return packed;
  });
  if (kept.defined()) {
    p.packed = layout.in(body(kept).as<T>());
    choice.method = ProductMethod::in_blocks;
  }
  multiply_as_chosen(p, choice);
}

}  // namespace

int64_t even_block(int64_t whole, int64_t most, int64_t unit) {
  return whole <= most ? whole : round_up(ceil_div(whole, ceil_div(whole, most)), unit);
}

std::span<const int64_t> evenly_spaced(int64_t* offsets, int64_t count, int64_t step) {
  for (int64_t i = 0; i < count; ++i) {
    offsets[i] = i * step;
  }
  return {offsets, offsets + count};
}

template <class T>
PanelLayout<T>::PanelLayout(int64_t depth, int64_t columns)
    : depth_(depth),
      columns_(columns),
      panel_(std::min(loops<T>().panel_columns, round_up(columns, loops<T>().vector_width))) {}

template <class T>
int64_t PanelLayout<T>::size() const {
  return depth_ * round_up(columns_, panel_);
}

template <class T>
void PanelLayout<T>::pack(Matrix<const T> matrix, int64_t first, int64_t end, T* packed) const {
  // A few rows across all panels at a time, so that adjacent columns are read in order.
  const int64_t band = matrix.column_stride == 1 ? 16 : end - first;
  for (int64_t row = first; row < end; row += band) {
    for (int64_t column = 0; column < columns_; column += panel_) {
      const int64_t columns = std::min(panel_, columns_ - column);
      copy_matrix(matrix.from(row, column), std::min(band, end - row), columns,
                  round_up(columns, loops<T>().vector_width),
                  packed + column * depth_ + row * panel_, panel_);
    }
  }
}

template <class T>
void PanelLayout<T>::pack(Matrix<const T> matrix, T* packed) const {
  constexpr int64_t band = 16;
  parallel_for(ceil_div(depth_, band), grain_for(2 * band * columns_),
               [&](int64_t begin, int64_t end) {
                 pack(matrix, begin * band, std::min(end * band, depth_), packed);
               });
}

template <class T>
RightSide<T>::RightSide(Matrix<const T> matrix, int64_t depth, int64_t columns, int64_t rows)
    : RightSide(matrix, depth, columns, reads_in_place(matrix, depth, columns, rows)) {}

template <class T>
RightSide<T>::RightSide(Matrix<const T> matrix, int64_t depth, int64_t columns, bool in_place)
    : packed_(in_place ? 0 : PanelLayout<T>(depth, columns).size()),
      panels_{matrix.data, columns, matrix.row_stride, loops<T>().panel_columns} {
  if (in_place) {
    return;
  }
  const PanelLayout<T> layout(depth, columns);
  panels_ = layout.in(packed_.data());
  layout.pack(matrix, packed_.data());
}

template <class T>
void multiply_by(const Product<T>& p, const Panels<T>& b) {
  // A transposed a would take a page for every few elements. Its copy has an odd number of cache
  // lines to a row, so that it uses all the sets.
  const bool packs_a = p.a.row_stride == 1 && std::abs(p.a.column_stride) > 128 && p.depth > 32 &&
                       b.columns > loops<T>().panel_columns / 2;
  constexpr int64_t line = 64 / sizeof(T);
  const int64_t most_rows = std::min(p.rows, rows_per_block);
  const int64_t packed_stride = (ceil_div(most_rows, line) | 1) * line;
  const Scratch<T> packed(packs_a ? packed_stride * p.depth : 0);
  int64_t offsets[rows_per_block];
  const std::span starts = evenly_spaced(offsets, most_rows, p.a.row_stride);
  for (int64_t row = 0; row < p.rows; row += rows_per_block) {
    const int64_t rows = std::min(rows_per_block, p.rows - row);
    Gathered<T> a{p.a.at(row, 0), starts.first(rows), one_run, p.depth, p.a.column_stride};
    if (packs_a) {
      loops<T>().copy_rows(a.data, a.step, packed.data(), packed_stride, p.depth, rows, rows);
      a.data = packed.data();
      a.step = packed_stride;
    }
    loops<T>().multiply({a, b, p.c.from(row, 0), p.accumulate, addend_from(p.addend, row, 0)});
    if (p.epilogue != nullptr) {
      p.epilogue->run(p.c.at(row, 0), rows, b.columns);
    }
  }
}

template <class T>
void multiply_in_blocks(const PanelProduct<T>& p) {
  const int64_t runs = std::ssize(p.a.runs);
  if (runs * p.a.run_length * p.b.columns <= block_elements<T>) {
    return loops<T>().multiply(p);
  }
  const int64_t panel = loops<T>().panel_columns;
  const int64_t block_runs = even_block(runs, ceil_div(512, p.a.run_length), 1);
  const int64_t panels = ceil_div(block_elements<T>, block_runs * p.a.run_length * panel);
  for (int64_t first = 0; first * panel < p.b.columns; first += panels) {
    PanelProduct<T> block{p.a, p.b, p.c.from(0, first * panel), p.accumulate};
    block.b.columns = std::min(panels * panel, p.b.columns - first * panel);
    for (int64_t run = 0; run < runs; run += block_runs) {
      block.a.runs = p.a.runs.subspan(run, std::min(block_runs, runs - run));
      block.b.data = p.b.data + first * p.b.panel_stride + run * p.a.run_length * p.b.row_stride;
      loops<T>().multiply(block);
      block.accumulate = true;
    }
  }
}

template <class T>
void multiply(const Product<T>& p, WeightView weights, const ProductChoice* prepared) {
  const ProductChoice choice = prepared != nullptr ? *prepared : choice_for(p);
  if (choice.packs_b && holds_weights(weights.buffer)) [[unlikely]] {
    return multiply_weights(p, choice, weights);
  }
  multiply_as_chosen(p, choice);
}

template class PanelLayout<float>;
template class PanelLayout<double>;
template class RightSide<float>;
template class RightSide<double>;
template void multiply_by(const Product<float>&, const Panels<float>&);
template void multiply_by(const Product<double>&, const Panels<double>&);
template void multiply_in_blocks(const PanelProduct<float>&);
template void multiply_in_blocks(const PanelProduct<double>&);
template void multiply(const Product<float>&, WeightView, const ProductChoice*);
template void multiply(const Product<double>&, WeightView, const ProductChoice*);

}  // namespace reel::detail::host
