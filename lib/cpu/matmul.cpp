#include <reel/runtime.hpp>

#include <algorithm>

#include "core/walk.hpp"
#include "cpu/kernels.hpp"
#include "cpu/product.hpp"

namespace reel::detail::host {
namespace {

template <class T>
void multiply_plainly(const Product<T>& p) {
  parallel_for(p.rows, grain_for(p.columns * p.depth), [&](int64_t begin, int64_t end) {
    multiply_skipping_zeros<T>(
        {end - begin, p.columns, p.depth, p.a.from(begin, 0), p.b, p.c.from(begin, 0)});
  });
}

template <class T>
void multiply_any(const Product<T>& p) {
  if constexpr (std::is_floating_point_v<T>) {
    multiply(p);
  } else {
    multiply_plainly(p);
  }
}

template <class T>
void multiply_no_nan(const Product<T>& p) {
  multiply(p);
  if (!starts_finite(p.c, p.columns)) {
    multiply_plainly(p);
  }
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

// The product of the first matrices of a batch.
template <class T>
Product<T> product_of(const KernelCall& call) {
  const auto [transpose_a, transpose_b] = call.attributes.as<MatmulAttributes>();
  const Array& out = call.out();
  return {.rows = out.shape[-2],
          .columns = out.shape[-1],
          .depth = call.in(0).shape[transpose_a ? -2 : -1],
          .a = matrix_of<T>(call.in(0), transpose_a),
          .b = matrix_of<T>(call.in(1), transpose_b),
          .c = {out.as<T>(), out.shape[-1], 1}};
}

template <class T>
void multiply_and_add(const KernelCall& call) {
  Product<T> product = product_of<T>(call);
  const Array& addend = call.in(2);
  const Dims strides = broadcast_strides(addend, call.out().shape);
  if (strides[1] == 1) {
    product.addend = {addend.as<T>(), strides[0], 1};
    return multiply(product);
  }
  const Temporary dense(addend.dtype, view_of(addend, call.out().shape, {strides}));
  product.addend = {dense.as<T>(), product.columns, 1};
  multiply(product);
}

template <class T, void (*multiply_matrices)(const Product<T>&) = multiply_any<T>>
void multiply_batch(const KernelCall& call) {
  const Array& a = call.in(0);
  const Array& b = call.in(1);
  const Array& out = call.out();
  const Product<T> first = product_of<T>(call);
  if (first.depth == 0) {
    return clear(out);
  }
  const int64_t area = first.rows * first.columns;
  if (area == out.size) {
    return multiply_matrices(first);
  }

  const Shape batch(std::span(out.shape.begin(), out.rank() - 2));
  const Walk<2> walk(batch, {batch_strides(a, out.shape), batch_strides(b, out.shape)});
  const auto multiply_items = [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const auto [a_offset, b_offset] = walk.offsets_at(item);
      Product<T> p = first;
      p.a.data += a_offset;
      p.b.data += b_offset;
      p.c.data += item * area;
      multiply_matrices(p);
    }
  };
  if (batch.size() < thread_count()) {
    return multiply_items(0, batch.size());
  }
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

constexpr auto matmul_no_nan = by_float_type<multiply_batch<float, multiply_no_nan<float>>,
                                             multiply_batch<double, multiply_no_nan<double>>>;

constexpr Kernel matmul_table[] = {
    {"MatMul", matmul},
    {"MatMulNoNan", matmul_no_nan},
    {"WeightedValues", matmul_no_nan},
    {"MatMulAdd", by_float_type<multiply_and_add<float>, multiply_and_add<double>>},
};

}  // namespace

std::span<const Kernel> matmul_kernels() { return matmul_table; }

}  // namespace reel::detail::host
