// Linear systems, inverses and determinants.
#include <reel/linalg.hpp>

#include "ops/batched_matrices.hpp"

namespace reel {
namespace detail {
namespace {

void infer_solution(Inputs in, Attributes /*attributes*/, Specs& out) {
  const Shape a = square_shape(in[0]);
  require_same_type(in[0], in[1]);
  require_matrices(in[1]);
  const Shape& b = in[1].shape();
  if (!Shape{a[-1]}.compatible_with({b[-2]})) {
    fail("{} and its right-hand side, {}, differ in rows", describe(in[0]), describe(in[1]));
  }
  Shape shape = broadcast_shapes(leading(a, -2), leading(b, -2));
  shape.push_back(std::max(a[-1], b[-2]));
  shape.push_back(b[-1]);
  out.push_back({in[0].dtype(), shape});
}

// `adjoint` solves the transposed system for the upstream gradient.
void give_solution_gradients(Backward& b, const Tensor& adjoint) {
  b.give(0, [&] { return -sum_like(matmul(adjoint, b.out(), {.transpose_b = true}), b.in(0)); });
  b.give(1, [&] { return sum_like(adjoint, b.in(1)); });
}

void triangular_solve_gradient(Backward& b) {
  const bool lower = b.attributes.as<TriangleAttributes>().lower;
  give_solution_gradients(b, solve_triangular(matrix_transpose(b.in(0)), b.grad(),
                                              lower ? Triangle::upper : Triangle::lower));
  b.give(0, [&] { return lower ? tril(b.results[0]) : triu(b.results[0]); });
}

Tensor solution(const Primitive& solver, const Tensor& a, const Tensor& b,
                Attributes attributes = {}) {
  if (b.rank() != 1) return apply(solver, {a, b}, attributes);
  return squeeze(apply(solver, {a, expand_dims(b, 1)}, attributes), -1);
}

}  // namespace

REEL_PRIMITIVE(solve_op){
    .name = "MatrixSolve",
    .function = "solve",
    .opcode = Opcode::solve,
    .infer = infer_solution,
    .gradient =
        [](Backward& b) { give_solution_gradients(b, solve(matrix_transpose(b.in(0)), b.grad())); },
};

REEL_PRIMITIVE(triangular_solve_op){
    .name = "MatrixTriangularSolve",
    .function = "solve_triangular",
    .opcode = Opcode::triangular_solve,
    .infer = infer_solution,
    .gradient = triangular_solve_gradient,
};

// a -> (sign, log of the size)
REEL_PRIMITIVE(log_determinant_op){
    .name = "LogMatrixDeterminant",
    .function = "slogdet",
    .opcode = Opcode::log_determinant,
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          square_shape(in[0]);
          out = {per_matrix(in[0], {}), per_matrix(in[0], {})};
        },
    .gradient =
        [](Backward& b) {
          if (b.grad(1).defined()) {
            b.results[0] = with_trailing_axes(b.grad(1), 2) * matrix_transpose(inv(b.in()));
          }
        },
    .keeps = Keeps::inputs,
};

}  // namespace detail

using namespace detail;

Tensor solve(const Tensor& a, const Tensor& b) { return solution(solve_op, a, b); }

Tensor solve_triangular(const Tensor& a, const Tensor& b, Triangle triangle) {
  return solution(triangular_solve_op, a, b, TriangleAttributes{triangle == Triangle::lower});
}

Tensor inv(const Tensor& a) {
  return composed("inv", [&] {
    square_shape(a);
    return solve(a, diag(filled(extents_of(a, -1), 1, a.dtype())));
  });
}

LogDeterminant slogdet(const Tensor& a) {
  const Tensors out = apply_all({log_determinant_op, {a}});
  return {out[0], out[1]};
}

Tensor det(const Tensor& a) {
  return composed("det", [&] {
    square_shape(a);
    const LogDeterminant parts = slogdet(cast(a, float64));
    return cast(parts.sign * exp(parts.log_abs), a.dtype());
  });
}

}  // namespace reel
