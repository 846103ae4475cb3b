// Cholesky, QR, eigenvectors and the SVD. The gradients are those collected by Giles (2008), and by
// Seeger and others (2017).
#include <reel/linalg.hpp>

#include "ops/batched_matrices.hpp"
#include "ops/extremes.hpp"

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

// A difference below this share of its terms has lost all but a few of its digits.
double rounding_share(DType dtype) { return std::pow(epsilon_of(dtype), 0.8); }

// For tests of what can be trusted, which must not overflow.
Tensor size_of_each(const Tensor& x) { return cast(abs(stop_gradient(x)), float64); }

// The largest size in each column, as a row.
Tensor column_sizes(const Tensor& x) { return max(size_of_each(x), -2, true); }

// Divides the gradient of eigenvectors or singular vectors by gaps between their values. Where both
// are lost in rounding, the quotient is 0 if the function reads only the vectors, for then a smooth
// one cannot depend on how those of one value are turned. If it reads the values too, the limit
// is a derivative that the backward walk does not have. Columns of which it reads neither the value
// nor the vector, such as those that a truncation leaves out, need none.
class Gaps {
 public:
  // `sizes` are the `column_sizes` of the vectors' gradient. `d_values` may be undefined.
  Gaps(const Tensor& values, Tensor sizes, const Tensor& d_values, std::string_view complaint)
      : row_(expand_dims(values, -2)),
        sizes_(std::move(sizes)),
        values_count_(d_values.defined() ? (expand_dims(d_values, -2) != 0) | (sizes_ != 0)
                                         : filled(shape_of(sizes_), false, boolean)),
        complaint_(complaint) {}

  // x[i, j] / (values[j] - values[i]), and the same for their sum. The diagonal of x is 0.
  Tensor over_differences(const Tensor& x) const {
    return over_pairs(x, row_ - matrix_transpose(row_));
  }
  Tensor over_sums(const Tensor& x) const { return over_pairs(x, row_ + matrix_transpose(row_)); }

  // x[i, j] / values[j] where `counts`, and else 0.
  Tensor over_values(const Tensor& x, const Tensor& counts) const {
    return quotient(x, row_, sizes_, values_count_, counts);
  }

 private:
  Tensor over_pairs(const Tensor& x, const Tensor& gaps) const {
    const Tensor each = arange(extent_of(row_, -1));
    return quotient(x, gaps, maximum(sizes_, matrix_transpose(sizes_)),
                    values_count_ | matrix_transpose(values_count_), each != expand_dims(each, 1));
  }

  // `terms` is the size of what `x` was summed from.
  Tensor quotient(const Tensor& x, const Tensor& gaps, const Tensor& terms,
                  const Tensor& values_count, const Tensor& counts) const {
    const Tensor is_noise = size_of_each(x) <= terms * std::sqrt(epsilon_of(x.dtype()));
    // Whether rounding errors over the gap would rival the gradient's natural size.
    const Tensor is_narrow = size_of_each(gaps) * max(sizes_, -1, true) <
                             max(size_of_each(row_), -1, true) * terms * rounding_share(x.dtype());
    const Tensor is_lost = (gaps == 0) | (is_narrow & is_noise);
    const Tensor has_no_limit = is_lost & (values_count | (~is_noise & isfinite(x)));
    const Tensor is_kept = counts & ~is_lost;
    return checked(where(is_kept, x, 0), ~(counts & has_no_limit), complaint_) /
           where(is_kept, gaps, 1);
  }

  Tensor row_;
  Tensor sizes_;
  Tensor values_count_;  // for each column, as a row
  std::string_view complaint_;
};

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
  const Tensor square_r = gather(b.out(1), first, -1);
  const Tensor is_dependent = expand_dims(size_of_each(diagonal(square_r)), -2) <=
                              column_sizes(square_r) * rounding_share(q.dtype());
  const Tensor r = checked(square_r, ~is_dependent,
                           "qr has no gradient where a column depends on those before it; leave "
                           "such columns out, or add a little noise to the matrix");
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
    const Gaps gaps(b.out(0), column_sizes(b.grad(1)), b.grad(0),
                    "eigh has no gradient through its vectors where values are equal; use only the "
                    "values, or add a little noise to the matrix");
    const Tensor inner = matmul(vectors, b.grad(1), first_transposed);
    middle += gaps.over_differences(inner - matrix_transpose(inner)) * 0.5;
  }
  b.results[0] = symmetric_part(matmul(matmul(vectors, middle), vectors, second_transposed));
}

// The part of the gradient of the singular vectors `u` that turns them among themselves, and the
// rest, over their values.
std::pair<Tensor, Tensor> turning_and_leaving(const Tensor& u, const Tensor& du, const Gaps& gaps) {
  const Tensor inner = matmul(u, du, first_transposed);
  const Tensor can_leave = extent_of(u, -2) > extent_of(u, -1);
  return {inner - matrix_transpose(inner), gaps.over_values(du - matmul(u, inner), can_leave)};
}

void svd_gradient(Backward& b) {
  const Tensor& u = b.out(0);
  const Tensor& s = b.out(1);
  const Tensor& vh = b.out(2);
  b.results[0] = matmul(u * expand_dims(upstream_or_zeros(b, 1), -2), vh);
  if (!b.grad(0).defined() && !b.grad(2).defined()) return;
  const Tensor du = upstream_or_zeros(b, 0);
  const Tensor dv = matrix_transpose(upstream_or_zeros(b, 2));
  const Gaps gaps(s, maximum(column_sizes(du), column_sizes(dv)), b.grad(1),
                  "svd has no gradient through its vectors where values are equal or zero; use "
                  "only the values, or add a little noise to the matrix");
  const auto [u_turn, u_rest] = turning_and_leaving(u, du, gaps);
  const auto [v_turn, v_rest] = turning_and_leaving(matrix_transpose(vh), dv, gaps);
  const Tensor middle = gaps.over_differences(u_turn + v_turn) + gaps.over_sums(u_turn - v_turn);
  b.results[0] +=
      matmul(matmul(u, middle * 0.5) + u_rest, vh) + matmul(u, v_rest, second_transposed);
}

}  // namespace

REEL_PRIMITIVE(cholesky_op){
    .name = "Cholesky",
    .function = "cholesky",
    .opcode = Opcode::cholesky,
    .infer = [](Inputs in, Attributes,
                Specs& out) { out.push_back({in[0].dtype(), square_shape(in[0])}); },
    .gradient = cholesky_gradient,
    .keeps = Keeps::outputs,
};

REEL_PRIMITIVE(qr_op){
    .name = "Qr",
    .function = "qr",
    .opcode = Opcode::qr,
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
    .opcode = Opcode::eigh,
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
    .opcode = Opcode::svd,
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
