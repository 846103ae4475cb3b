// Products, solvers and factorizations. ONNX has only the first, so the others are loops over
// columns, in float64.
#include <cfloat>
#include <cmath>

#include "trace/formats/onnx/export/rules.hpp"
#include "trace/formats/simpler_ops.hpp"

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

// For each matrix, one with as many rows.
Tensor identity_for(const Tensor& x) {
  return broadcast_to(cast(row_numbers(x) == arange(extent_of(x, -2)), x.dtype()),
                      joined({extents_of(x, 0, -1), extent_of(x, -2)}));
}

// The results in the call's type, with NaN for each matrix of `given` that is not all finite.
Tensors finished(const Site& x, const Tensor& given, Tensors results) {
  const Tensor spoiled = sum(given - given, {-2, -1});
  for (Tensor& result : results) {
    result =
        cast(result + with_trailing_axes(spoiled, result.rank() - spoiled.rank()), x.out().dtype);
  }
  return results;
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
Tensors solution_of(const Site& x) {
  Tensor a = cast(x[0], float64);
  if (const auto* triangle = x.attributes.get_if<TriangleAttributes>())
    a = triangle->lower ? tril(a) : triu(a);
  const Tensor b = cast(x[1], float64);
  const auto batch_of = [](const Tensor& t) {
    return filled(joined({extents_of(t, 0, -2), 1, 1}), 0, float64);
  };
  const Eliminated done = eliminated(concat({a + batch_of(b), b + batch_of(a)}, -1));
  const Tensor solution = gather(done.rows, column_numbers(b) + extent_of(a, -1), -1);
  return finished(x, a + batch_of(b), {where(done.sign == 0, NAN, solution)});
}

Tensors log_determinant(const Site& x) {
  const Tensor a = cast(x[0], float64);
  const Eliminated done = eliminated(a);
  return finished(x, a, {squeeze(done.sign, {-2, -1}), squeeze(done.log_abs, {-2, -1})});
}

Tensors cholesky_factor(const Site& x) {
  const Tensor a = cast(x[0], float64);
  const auto step = [&](const Tensor& k, const Tensors& carried) -> Pass {
    const Tensor& lower = carried[0];
    const Tensor rest = column_at(a, k) - sum(lower * row_at(lower, k), -1, true);
    return {{where((column_numbers(a) == k) & (row_numbers(a) >= k), rest / sqrt(row_at(rest, k)),
                   lower)}};
  };
  const Tensor lower = emit_loop(extent_of(a, -1), {filled_like(a, 0)}, step)[0];
  return finished(x, lower, {lower});
}

// By Householder's reflections, which are applied to the identity too.
Tensors qr_factors(const Site& x) {
  const Tensor a = cast(x[0], float64);
  const Tensor numbers = row_numbers(a);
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
  const Tensors last = emit_loop(count, {a, identity_for(a)}, step);
  const Tensor q = matrix_transpose(gather(last[1], arange(count), -2));
  return finished(x, a, qr_with_signs(q, triu(gather(last[0], arange(count), -2))));
}

// The rotation that makes the columns of `a` orthogonal, by Jacobi's one-sided method. No element
// may be far above 1.
Tensor orthogonalizing_rotation(const Tensor& a) {
  constexpr std::int64_t most_sweeps = 60;
  const Tensor numbers = column_numbers(a);
  const auto dot = [](const Tensor& u, const Tensor& v) { return sum(u * v, -2, true); };
  // These carry the columns, the rotation so far, and whether this sweep has turned any.
  const auto turned = [&](const Tensor& p, const Tensor& q, const Tensors& carried) -> Pass {
    const Tensor first = column_at(carried[0], p);
    const Tensor second = column_at(carried[0], q);
    const Tensor overlap = dot(first, second);
    const Tensor turns =
        square(overlap) > maximum(dot(first, first) * dot(second, second) * 1e-30, 1e-90);
    const Tensor cotangent = (dot(second, second) - dot(first, first)) / (2 * overlap);
    const Tensor root = sqrt(1 + square(cotangent));
    const Tensor tangent = where(turns, 1 / (cotangent + where(cotangent < 0, -root, root)), 0);
    const Tensor cosine = rsqrt(1 + square(tangent));
    const auto rotated = [&](const Tensor& m) {
      const Tensor u = column_at(m, p) * cosine;
      const Tensor v = column_at(m, q) * cosine;
      return where(numbers == p, u - tangent * v, where(numbers == q, v + tangent * u, m));
    };
    return {{rotated(carried[0]), rotated(carried[1]), carried[2] | any(turns)}};
  };
  const auto against_earlier = [&](const Tensor& q, const Tensors& carried) -> Pass {
    return {emit_loop(q, carried,
                      [&](const Tensor& p, const Tensors& inner) { return turned(p, q, inner); })};
  };
  const auto sweep = [&](const Tensor& /*pass*/, const Tensors& carried) -> Pass {
    const Tensors last =
        emit_loop(extent_of(a, -1), {carried[0], carried[1], tensor(false)}, against_earlier);
    return {.carried = {last[0], last[1]}, .goes_on = last[2]};
  };
  return emit_loop(tensor(most_sweeps), {a, identity_for(matrix_transpose(a))}, sweep)[1];
}

Tensor largest_size(const Tensor& a) { return maximum(max(abs(a), {-2, -1}, true), DBL_MIN); }

// `order` has a row for each matrix.
Tensor columns_in_order(const Tensor& m, const Tensor& order) {
  const Tensor places =
      broadcast_to(expand_dims(order, -2), joined({extents_of(m, 0, -1), extent_of(order, -1)}));
  return emit("GatherElements", {m, places}, {m.dtype(), places.shape()}, {{"axis", -1}});
}

// With no negative eigenvalue, the eigenvectors are the singular ones. A shift sees to that.
Tensors eigenpairs_of(const Site& x) {
  const Tensor lower = tril(cast(x[0], float64));
  const Tensor a = lower + matrix_transpose(tril(lower, -1));
  const Tensor scaled = a / largest_size(a);
  const Tensor vectors = orthogonalizing_rotation(
      scaled + identity_for(a) * (sqrt(sum(square(scaled), {-2, -1}, true)) + 1));
  const Tensor values = sum(vectors * matmul(a, vectors), -2);
  const Tensor sorted = columns_in_order(vectors, argsort(values));
  return finished(x, a, {sort(values), sorted * signs_of_columns(sorted)});
}

// QR gives the columns their length of 1, and completes them where a singular value is 0.
Tensors singular_factors(const Site& x) {
  const Tensor a = cast(x[0], float64);
  const Tensor scaled = a / largest_size(a);
  const Tensor rotation = orthogonalizing_rotation(scaled);
  const Tensor order = argsort(sum(square(matmul(scaled, rotation)), -2), Order::descending);
  const Tensor v = columns_in_order(
      rotation, gather(order, arange(minimum(extent_of(a, -2), extent_of(a, -1))), -1));
  const auto [u, r] = qr(matmul(scaled, v));
  return finished(x, a, svd_with_signs(u, diagonal(r * largest_size(a)), v));
}

}  // namespace

ExportRules matrix_exports() {
  return {
      {matmul_op, matrix_product},        {solve_op, solution_of},
      {triangular_solve_op, solution_of}, {log_determinant_op, log_determinant},
      {cholesky_op, cholesky_factor},     {qr_op, qr_factors},
      {eigh_op, eigenpairs_of},           {svd_op, singular_factors},
  };
}

}  // namespace reel::detail::onnx::exporting
