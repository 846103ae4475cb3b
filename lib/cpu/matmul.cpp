#include <reel/runtime.hpp>

#include <algorithm>

#include "core/walk.hpp"
#include "cpu/kernels.hpp"
#include "cpu/onednn.hpp"

namespace reel::detail::host {
namespace {

// Multiply-adds that take about as long as one simple elementwise operation.
constexpr int64_t products_per_operation = 8;

template <class T>
void multiply_serially(const Product<T>& p) {
  if constexpr (std::is_floating_point_v<T>) {
    loops<T>().product(p, Scratch<T>(product_workspace).data());
  } else {
    for (int64_t row = 0; row < p.rows; ++row) {
      T* c = p.c.at(row, 0);
      std::fill_n(c, p.columns, T{0});
      for (int64_t k = 0; k < p.depth; ++k) {
        const T factor = *p.a.at(row, k);
        for (int64_t i = 0; i < p.columns; ++i) {
          c[i] = static_cast<T>(c[i] + factor * *p.b.at(k, i));
        }
      }
    }
  }
}

// Threads share the longer side of the result, so each packs only the smaller operand in full.
template <class T>
void multiply(const Product<T>& p) {
  if constexpr (std::is_same_v<T, float>) {
    if (onednn::multiply(p)) return;
  }
  const bool by_rows = p.rows > p.columns;
  const int64_t unit = by_rows ? 6 : 64;
  const int64_t side = by_rows ? p.rows : p.columns;
  const int64_t work = unit * (by_rows ? p.columns : p.rows) * p.depth / products_per_operation;
  parallel_for(ceil_div(side, unit), grain_for(work), [&](int64_t begin, int64_t end) {
    Product<T> part = p;
    (by_rows ? part.rows : part.columns) = std::min(end * unit, side) - begin * unit;
    const int64_t row = by_rows ? begin * unit : 0;
    const int64_t column = by_rows ? 0 : begin * unit;
    part.a = p.a.from(row, 0);
    part.b = p.b.from(0, column);
    part.c = p.c.from(row, column);
    multiply_serially(part);
  });
}

template <class T>
Matrix<const T> matrix_of(const Array& array, bool transposed) {
  const Matrix<const T> matrix{array.as<T>(), array.strides[array.rank() - 2],
                               array.strides.back()};
  return transposed ? matrix.transposed() : matrix;
}

// The strides of the leading axes of `array` as it is broadcast over the batch.
Dims batch_strides(const Array& array, const Shape& out) {
  Dims strides = broadcast_strides(array, out);
  strides.resize(out.rank() - 2);
  return strides;
}

template <class T>
void multiply_batch(const KernelCall& call) {
  const auto [transpose_a, transpose_b] = call.attributes.as<MatmulAttributes>();
  const Array& a = call.in(0);
  const Array& b = call.in(1);
  const Array& out = call.out();
  const Product<T> first{.rows = out.shape[-2],
                         .columns = out.shape[-1],
                         .depth = a.shape[transpose_a ? -2 : -1],
                         .a = matrix_of<T>(a, transpose_a),
                         .b = matrix_of<T>(b, transpose_b),
                         .c = {out.as<T>(), out.shape[-1], 1}};
  if (first.depth == 0) return clear(out);
  const int64_t area = first.rows * first.columns;
  if (area == out.size) return multiply(first);

  const Shape batch(std::span(out.shape.begin(), out.rank() - 2));
  const Walk<2> walk(batch, {batch_strides(a, out.shape), batch_strides(b, out.shape)});
  const auto multiply_items = [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const auto [a_offset, b_offset] = walk.offsets_at(item);
      Product<T> p = first;
      p.a.data += a_offset;
      p.b.data += b_offset;
      p.c.data += item * area;
      multiply(p);
    }
  };
  if (batch.size() < thread_count()) return multiply_items(0, batch.size());
  parallel_for(batch.size(), grain_for(area * first.depth / products_per_operation),
               multiply_items);
}

void matmul(const KernelCall& call) {
  with_element_type(call.out().dtype, [&]<class T>() {
    if constexpr (is_half<T>) {
      run_widened(call, multiply_batch<float>);
    } else if constexpr (!std::is_same_v<T, bool>) {
      multiply_batch<T>(call);
    }
  });
}

constexpr Kernel matmul_table[] = {{"MatMul", matmul}};

}  // namespace

std::span<const Kernel> matmul_kernels() { return matmul_table; }

}  // namespace reel::detail::host
