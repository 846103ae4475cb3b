#include <reel/runtime.hpp>

#include <algorithm>

#include "core/walk.hpp"
#include "cpu/algorithms.hpp"
#include "cpu/kernels.hpp"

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
void multiply_any(const Product<T>& p, WeightView weights, const ProductChoice* prepared) {
  if constexpr (std::is_floating_point_v<T>) {
    multiply(p, weights, prepared);
  } else {
    multiply_plainly(p);
  }
}

template <class T>
void multiply_no_nan(const Product<T>& p, WeightView weights, const ProductChoice* prepared) {
  multiply(p, weights, prepared);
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
[[gnu::always_inline]] inline Product<T> product_of(const KernelCall& call,
                                                    MatmulAttributes transposed, const Array& out) {
  const auto [transpose_a, transpose_b] = transposed;
  return {.rows = call.in(0).shape[transpose_a ? -1 : -2],
          .columns = out.shape[-1],
          .depth = call.in(0).shape[transpose_a ? -2 : -1],
          .a = matrix_of<T>(call.in(0), transpose_a),
          .b = matrix_of<T>(call.in(1), transpose_b),
          .c = {out.as<T>(), out.shape[-1], 1}};
}

// For float32 or float64.
ProductChoice choice_at(const KernelCall& site, MatmulAttributes transposed) {
  return site.out().dtype == float32 ? choice_for(product_of<float>(site, transposed, site.out()))
                                     : choice_for(product_of<double>(site, transposed, site.out()));
}

// Integers have one method, and 16-bit floats are multiplied as copies with other strides.
std::shared_ptr<const void> prepare_product(const KernelCall& site) {
  const DType dtype = site.out().dtype;
  return (dtype == float32 || dtype == float64) && site.in(0).size != 0
             ? std::make_shared<const ProductChoice>(
                   choice_at(site, site.attributes.as<MatmulAttributes>()))
             : nullptr;
}

struct FusedProduct {
  using Given = WithEpilogue<MatmulAttributes>;

  explicit FusedProduct(const KernelCall& site)
      : choice(choice_at(site, site.attributes.as<Given>().plain)),
        epilogue(site, site.attributes.as<Given>().epilogue, true) {}

  template <class T>
  static void run(const KernelCall& call) {
    const auto& own = *static_cast<const FusedProduct*>(call.prepared);
    const Epilogue::Call bound(own.epilogue, call);
    Product<T> product = product_of<T>(call, call.attributes.as<Given>().plain, bound.result());
    product.addend = bound.addend<T>();
    product.epilogue = bound.has_chain() ? &bound : nullptr;
    multiply(product, {call.weights, &call.in(1)}, &own.choice);
  }

  ProductChoice choice;
  Epilogue epilogue;
};

template <class T, void (*multiply_matrices)(const Product<T>&, WeightView,
                                             const ProductChoice*) = multiply_any<T>>
void multiply_batch(const KernelCall& call) {
  const Array& a = call.in(0);
  const Array& b = call.in(1);
  const Array& out = call.out();
  const Product<T> first = product_of<T>(call, call.attributes.as<MatmulAttributes>(), out);
  if (first.depth == 0) {
    return clear(out);
  }
  const auto* choice = static_cast<const ProductChoice*>(call.prepared);
  const int64_t area = first.rows * first.columns;
  if (area == out.size) {
    return multiply_matrices(first, {call.weights, &b}, choice);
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
      multiply_matrices(p, {}, choice);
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
    {.opcode = Opcode::matmul, .run = matmul, .prepare = prepare_product, .packed_input = 1},
    {Opcode::matmul_no_nan, matmul_no_nan},
    {.opcode = Opcode::fused_matmul,
     .run = by_float_type<FusedProduct::run<float>, FusedProduct::run<double>>,
     .prepare = prepare_as<FusedProduct>,
     .packed_input = 1},
};

}  // namespace

std::span<const Kernel> matmul_kernels() { return matmul_table; }

}  // namespace reel::detail::host
