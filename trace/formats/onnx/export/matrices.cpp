// Products, and the solvers and factorizations that take a fixed number of steps. Each of those is
// a loop over columns, in float64.
#include <cmath>

#include "trace/formats/onnx/export/rules.hpp"

namespace reel::detail::onnx::exporting {
namespace {

// Gemm takes transposed operands as they are held.
Tensor matrix_product(const Site& x) {
  const auto [transpose_a, transpose_b] = x.as<MatmulAttributes>();
  const Tensor a = transpose_a ? matrix_transpose(x[0]) : x[0];
  const Tensor b = transpose_b ? matrix_transpose(x[1]) : x[1];
  if (a.rank() != 2 || b.rank() != 2 || !is_floating(a.dtype()))
    return emit("MatMul", {a, b}, x.out());
  const Layout left(a);
  const Layout right(b);
  return emit("Gemm", {left.base, right.base}, x.out(),
              {{"transA", !left.is_plain()}, {"transB", !right.is_plain()}});
}

// The numbers of the rows as a column, and those of the columns as a row.
Tensor row_numbers(const Tensor& x) { return expand_dims(arange(extent_of(x, -2)), 1); }
Tensor column_numbers(const Tensor& x) { return arange(extent_of(x, -1)); }

// They keep the rank.
Tensor row_at(const Tensor& x, const Tensor& k) { return gather(x, k(newaxis), -2); }
Tensor column_at(const Tensor& x, const Tensor& k) { return gather(x, k(newaxis), -1); }

// `result` is NaN for each matrix of `given` that is not all finite.
Tensor unless_spoiled(const Tensor& result, const Tensor& given) {
  return result + sum(given - given, {-2, -1}, true);
}

struct Eliminated {
  Tensor rows;
  Tensor sign;     // of the determinant, as a 1 x 1 matrix
  Tensor log_abs;  // likewise
};

// Gauss-Jordan elimination with partial pivoting, which turns the leading square into the identity.
Eliminated eliminated(const Tensor& matrices) {
  const Tensor numbers = row_numbers(matrices);
  const auto step = [&](const Tensor& k, const Tensors& carried) -> Pass {
    const Tensor& m = carried[0];
    const Tensor best = expand_dims(argmax(where(numbers >= k, abs(column_at(m, k)), -1), -2), -2);
    const Tensor chosen = sum(where(numbers == best, m, 0), -2, true);
    const Tensor swapped = where(numbers == best, row_at(m, k), m);
    const Tensor pivot = column_at(chosen, k);
    const Tensor unit = chosen / where(pivot == 0, 1, pivot);
    return {{where(numbers == k, unit, swapped - column_at(swapped, k) * unit),
             carried[1] * sign(where(best == k, pivot, -pivot)), carried[2] + log(abs(pivot))}};
  };
  const Tensor each = joined({extents_of(matrices, 0, -2), 1, 1});
  const Tensors last =
      emit_loop(extent_of(matrices, -2),
                {matrices, filled(each, 1, float64), filled(each, 0, float64)}, step);
  return {last[0], last[1], last[2]};
}

// reel throws for a singular matrix, and here it gives NaN.
Tensor solution_of(const Site& x) {
  Tensor a = cast(x[0], float64);
  if (const auto* triangle = x.attributes.get_if<TriangleAttributes>())
    a = triangle->lower ? tril(a) : triu(a);
  const Tensor b = cast(x[1], float64);
  const auto batch_of = [](const Tensor& t) {
    return filled(joined({extents_of(t, 0, -2), 1, 1}), 0, float64);
  };
  const Eliminated done = eliminated(concat({a + batch_of(b), b + batch_of(a)}, -1));
  const Tensor solution = gather(done.rows, column_numbers(b) + extent_of(a, -1), -1);
  return cast(unless_spoiled(where(done.sign == 0, NAN, solution), a), x.out().dtype);
}

Tensors log_determinant(const Site& x) {
  const Tensor a = cast(x[0], float64);
  const Eliminated done = eliminated(a);
  const auto finished = [&](const Tensor& t) {
    return cast(squeeze(unless_spoiled(t, a), {-2, -1}), x.out().dtype);
  };
  return {finished(done.sign), finished(done.log_abs)};
}

Tensor cholesky_factor(const Site& x) {
  const Tensor a = cast(x[0], float64);
  const auto step = [&](const Tensor& k, const Tensors& carried) -> Pass {
    const Tensor& lower = carried[0];
    const Tensor rest = column_at(a, k) - sum(lower * row_at(lower, k), -1, true);
    return {{where((column_numbers(a) == k) & (row_numbers(a) >= k), rest / sqrt(row_at(rest, k)),
                   lower)}};
  };
  const Tensor lower = emit_loop(extent_of(a, -1), {filled_like(a, 0)}, step)[0];
  return cast(unless_spoiled(lower, lower), x.out().dtype);
}

// By Householder's reflections, which are applied to the identity too.
Tensors qr_factors(const Site& x) {
  const Tensor a = cast(x[0], float64);
  const Tensor numbers = row_numbers(a);
  const Tensor identity = cast(numbers == matrix_transpose(numbers), float64);
  const auto step = [&](const Tensor& k, const Tensors& carried) -> Pass {
    const Tensor column = where(numbers >= k, column_at(carried[0], k), 0);
    const Tensor length = sqrt(sum(square(column), -2, true));
    const Tensor normal = column + where(numbers == k, where(column < 0, -length, length), 0);
    const Tensor size = sum(square(normal), -2, true);
    const Tensor scaled = normal * where(size > 0, 2 / size, 0);
    const auto reflected = [&](const Tensor& m) { return m - scaled * sum(normal * m, -2, true); };
    return {{reflected(carried[0]), reflected(carried[1])}};
  };
  const Tensor count = minimum(extent_of(a, -2), extent_of(a, -1));
  const Tensor batch = joined({extents_of(a, 0, -1), extent_of(a, -2)});
  const Tensors last = emit_loop(count, {a, broadcast_to(identity, batch)}, step);
  const Tensor r = triu(gather(last[0], arange(count), -2));
  const Tensor signs = expand_dims(where(diagonal(r) < 0, tensor(-1, float64), 1), -1);
  const Tensor q = matrix_transpose(gather(last[1], arange(count), -2) * signs);
  return {cast(unless_spoiled(q, a), x.out().dtype),
          cast(unless_spoiled(r * signs, a), x.out().dtype)};
}

}  // namespace

ExportRules matrix_exports() {
  return {
      {matmul_op, matrix_product},        {solve_op, solution_of},
      {triangular_solve_op, solution_of}, {log_determinant_op, log_determinant},
      {cholesky_op, cholesky_factor},     {qr_op, qr_factors},
  };
}

}  // namespace reel::detail::onnx::exporting
