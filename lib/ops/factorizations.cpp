// Cholesky, QR, eigenvectors and the SVD. The gradients are those collected by Giles (2008), and by
// Seeger and others (2017).
#include <reel/linalg.hpp>

#include "ops/batched_matrices.hpp"

namespace reel {
namespace detail {
namespace {

constexpr MatmulOptions first_transposed{.transpose_a = true};
constexpr MatmulOptions second_transposed{.transpose_b = true};

std::int64_t shorter_side(const Tensor& a) {
  require_matrices(a);
  return std::min(a.shape()[-2], a.shape()[-1]);
}

Tensor upstream_or_zeros(const Backward& b, std::size_t output) {
  return b.grad(output).defined() ? b.grad(output) : filled_like(b.out(output), 0);
}

Tensor symmetric_part(const Tensor& x) { return (x + matrix_transpose(x)) * 0.5; }

Tensor mirrored_from_below(const Tensor& x) { return tril(x) + matrix_transpose(tril(x, -1)); }

// x[i, j] / (values[j] - values[i]), or 0 where those are equal.
Tensor over_gaps(const Tensor& x, const Tensor& values) {
  return divide_no_nan(x, expand_dims(values, -2) - expand_dims(values, -1));
}

void cholesky_gradient(Backward& b) {
  const Tensor upper = matrix_transpose(b.out());
  const Tensor middle = mirrored_from_below(matmul(upper, b.grad())) * 0.5;
  const Tensor half = solve_triangular(upper, middle, Triangle::upper);
  b.results[0] = solve_triangular(upper, matrix_transpose(half), Triangle::upper);
}

// A wide matrix is its first k columns, which decide q, beside the rest, which are q times their
// part of r.
void qr_gradient(Backward& b) {
  const Tensor& q = b.out(0);
  const Tensor k = extent_of(q, -1);
  const Tensor first = arange(k);
  const Tensor rest = arange(extent_of(b.in(), -1) - k) + k;
  const Tensor r = gather(b.out(1), first, -1);
  const Tensor d_whole_r = upstream_or_zeros(b, 1);
  const Tensor d_rest = gather(d_whole_r, rest, -1);
  const Tensor dq =
      upstream_or_zeros(b, 0) + matmul(gather(b.in(), rest, -1), d_rest, second_transposed);
  const Tensor middle =
      matmul(r, gather(d_whole_r, first, -1), second_transposed) - matmul(dq, q, first_transposed);
  const Tensor d_first = solve_triangular(
      r, matrix_transpose(dq + matmul(q, mirrored_from_below(middle))), Triangle::upper);
  b.results[0] = concat({matrix_transpose(d_first), matmul(q, d_rest)}, -1);
}

void eigh_gradient(Backward& b) {
  const Tensor& vectors = b.out(1);
  Tensor middle = diag(upstream_or_zeros(b, 0));
  if (b.grad(1).defined()) {
    middle += over_gaps(matmul(vectors, b.grad(1), first_transposed), b.out(0));
  }
  b.results[0] = symmetric_part(matmul(matmul(vectors, middle), vectors, second_transposed));
}

// The part of the gradient of the singular vectors `u` that turns them among themselves, and the
// rest, over their values.
std::pair<Tensor, Tensor> turning_and_leaving(const Tensor& u, const Tensor& du, const Tensor& s) {
  const Tensor inner = matmul(u, du, first_transposed);
  return {inner - matrix_transpose(inner),
          divide_no_nan(du - matmul(u, inner), expand_dims(s, -2))};
}

void svd_gradient(Backward& b) {
  const Tensor& u = b.out(0);
  const Tensor& s = b.out(1);
  const Tensor& vh = b.out(2);
  b.results[0] = matmul(u * expand_dims(upstream_or_zeros(b, 1), -2), vh);
  if (!b.grad(0).defined() && !b.grad(2).defined()) return;
  const auto [u_turn, u_rest] = turning_and_leaving(u, upstream_or_zeros(b, 0), s);
  const auto [v_turn, v_rest] =
      turning_and_leaving(matrix_transpose(vh), matrix_transpose(upstream_or_zeros(b, 2)), s);
  const Tensor middle = over_gaps(u_turn + v_turn, s) +
                        divide_no_nan(u_turn - v_turn, expand_dims(s, -2) + expand_dims(s, -1));
  b.results[0] +=
      matmul(matmul(u, middle * 0.5) + u_rest, vh) + matmul(u, v_rest, second_transposed);
}

}  // namespace

REEL_PRIMITIVE(cholesky_op){
    .name = "Cholesky",
    .function = "cholesky",
    .infer = [](Inputs in, Attributes,
                Specs& out) { out.push_back({in[0].dtype(), square_shape(in[0])}); },
    .gradient = cholesky_gradient,
    .keeps = Keeps::outputs,
};

REEL_PRIMITIVE(qr_op){
    .name = "Qr",
    .function = "qr",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          const std::int64_t k = shorter_side(in[0]);
          out = {per_matrix(in[0], {in[0].shape()[-2], k}),
                 per_matrix(in[0], {k, in[0].shape()[-1]})};
        },
    .gradient = qr_gradient,
};

REEL_PRIMITIVE(eigh_op){
    .name = "SelfAdjointEigV2",
    .function = "eigh",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          const std::int64_t size = square_shape(in[0])[-1];
          out = {per_matrix(in[0], {size}), per_matrix(in[0], {size, size})};
        },
    .gradient = eigh_gradient,
    .keeps = Keeps::outputs,
};

// a -> (u, s, vh)
REEL_PRIMITIVE(svd_op){
    .name = "Svd",
    .function = "svd",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          const std::int64_t k = shorter_side(in[0]);
          out = {per_matrix(in[0], {in[0].shape()[-2], k}), per_matrix(in[0], {k}),
                 per_matrix(in[0], {k, in[0].shape()[-1]})};
        },
    .gradient = svd_gradient,
    .keeps = Keeps::outputs,
};

}  // namespace detail

using namespace detail;

Tensor cholesky(const Tensor& a) { return apply(cholesky_op, {a}); }

QR qr(const Tensor& a) {
  const Tensors out = apply_all({qr_op, {a}});
  return {out[0], out[1]};
}

Eigenpairs eigh(const Tensor& a) {
  const Tensors out = apply_all({eigh_op, {a}});
  return {out[0], out[1]};
}

SVD svd(const Tensor& a) {
  const Tensors out = apply_all({svd_op, {a}});
  return {out[0], out[1], out[2]};
}

}  // namespace reel
