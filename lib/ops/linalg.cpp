#include "ops/linalg.hpp"

#include <cmath>

#include "ops/all.hpp"
#include "ops/precision.hpp"

namespace reel {
namespace detail {
namespace {

void infer_matmul(Inputs in, Attributes attributes, Specs& out) {
  const auto [transpose_a, transpose_b] = attributes.as<MatmulAttributes>();
  require_same_type(in[0], in[1]);
  require(in[0], Accepts::numbers);
  const Shape& a = in[0].shape();
  const Shape& b = in[1].shape();
  if ((a.has_rank() && a.rank() < 2) || (b.has_rank() && b.rank() < 2)) {
    fail("cannot multiply {} by {} as matrices", describe(in[0]), describe(in[1]));
  }
  const std::int64_t inner_a = a[transpose_a ? -2 : -1];
  const std::int64_t inner_b = b[transpose_b ? -1 : -2];
  const std::int64_t columns = b[transpose_b ? -2 : -1];
  if (inner_a != inner_b && inner_a != unknown && inner_b != unknown) {
    fail("cannot multiply {} by {}: inner sizes {} and {} differ{}", describe(in[0]),
         describe(in[1]), inner_a, inner_b,
         inner_a == columns ? ". Did you mean to transpose the second operand?" : "");
  }
  Shape shape = broadcast_shapes(leading(a, -2), leading(b, -2));
  shape.push_back(a[transpose_a ? -1 : -2]);
  shape.push_back(columns);
  out.push_back({in[0].dtype(), shape});
}

void matmul_gradient(Backward& back) {
  const auto& transposed = back.attributes.as<MatmulAttributes>();
  const bool ta = transposed.transpose_a;
  const bool tb = transposed.transpose_b;
  const Tensor& a = back.in(0);
  const Tensor& b = back.in(1);
  const Tensor& g = back.grad();
  back.give(
      0, [&] { return sum_like(ta ? matmul(b, g, {tb, true}) : matmul(g, b, {false, !tb}), a); });
  back.give(
      1, [&] { return sum_like(tb ? matmul(g, a, {true, ta}) : matmul(a, g, {!ta, false}), b); });
}

}  // namespace

REEL_PRIMITIVE(matmul_op){
    .name = "MatMul",
    .function = "matmul",
    .opcode = Opcode::matmul,
    .infer = infer_matmul,
    .gradient = matmul_gradient,
    .keeps = Keeps::factors,
    .precision = Precision::narrow,
};

REEL_PRIMITIVE(matmul_no_nan_op){
    .name = "MatMulNoNan",
    .function = "matmul",
    .opcode = Opcode::matmul_no_nan,
    .infer = infer_matmul,
    .gradient = matmul_gradient,
    .keeps = Keeps::factors,
    // Unlike the kernels, it gives a NaN for an infinity that counts.
    .decompose = [](Inputs in, Attributes attributes) -> Tensors {
      const auto [transpose_a, transpose_b] = attributes.as<MatmulAttributes>();
      const MatmulOptions options{transpose_a, transpose_b};
      const Tensor finite = isfinite(in[1]);
      const Tensor spoiled = matmul(abs(in[0]), cast(~finite, in[1].dtype()), options) > 0;
      return {where(spoiled, NAN, matmul(in[0], where(finite, in[1], 0), options))};
    },
};

Tensor matmul_no_nan(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  return apply(matmul_no_nan_op, {a, b},
               MatmulAttributes{options.transpose_a, options.transpose_b});
}

}  // namespace detail

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  using namespace detail;
  if (b.rank() == 1) {
    return squeeze(matmul(a, expand_dims(b, 1), {.transpose_a = options.transpose_a}), -1);
  }
  if (a.rank() == 1) {
    return squeeze(matmul(expand_dims(a, 0), b, {.transpose_b = options.transpose_b}), -2);
  }
  // One tall product, so that the gradient of `b` is not made once per batch item and then summed.
  if (a.rank() > 2 && b.rank() == 2 && !options.transpose_a && has_lasting_shape(a) &&
      has_lasting_shape(b) && a.shape()[-1] == b.shape()[options.transpose_b ? 1 : 0]) {
    Shape shape = leading(a.shape(), -1);
    // Cast before it is reshaped, so that a plan can fuse that with what made `a`.
    const Tensor product = matmul(reshape(narrowed(a), {shape.size(), a.shape()[-1]}), b, options);
    shape.push_back(product.shape()[1]);
    return reshape(product, shape);
  }
  return apply(matmul_op, {a, b}, MatmulAttributes{options.transpose_a, options.transpose_b});
}

}  // namespace reel
