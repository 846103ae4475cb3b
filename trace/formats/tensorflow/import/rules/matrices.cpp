// Products, solvers, factorizations and diagonals.
#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

Tensor as_matrices(const Tensor& x) {
  known_rank(x, 2);
  return x;
}

Tensor adjoint_if_asked(const Op& op) {
  return op.flag("adjoint") ? matrix_transpose(op[0]) : op[0];
}

Values batched_product(const Op& op) {
  const DType dtype = op.type("Tout", op[0].dtype());
  return matmul(cast(as_matrices(op[0]), dtype), cast(as_matrices(op[1]), dtype),
                {op.flag("adj_x"), op.flag("adj_y")});
}

void require_thin(const Op& op) {
  if (op.flag("full_matrices") && op.flag("compute_uv", true) &&
      (op[0].shape()[-1] == unknown || op[0].shape()[-1] != op[0].shape()[-2])) {
    fail<Unimplemented>("it asks for full matrices");
  }
}

// The number of the diagonal that each element lies on.
Tensor diagonals_of(const Tensor& x) {
  return arange(extent_of(as_matrices(x), -1)) - expand_dims(arange(extent_of(x, -2)), 1);
}

Values band_part(const Op& op) {
  const Tensor below = count_at(op, 1);
  const Tensor above = count_at(op, 2);
  const Tensor numbers = diagonals_of(op[0]);
  return where(((below < 0) | (-numbers <= below)) & ((above < 0) | (numbers <= above)), op[0], 0);
}

Values leading_diagonal(const Op& op) {
  const Tensor half = extents_of(op[0], 0, known_rank(op[0], 2) / 2);
  return reshape(diagonal(reshape(with_shape(op[0], joined({half, half}), "the input"),
                                  joined({prod(half), prod(half)}))),
                 half);
}

// Some diagonals, packed as rows from the highest down. One alone has no such axis.
class Band {
 public:
  Band(const Op& op, int input)
      : alignment_(op.text("align", op.node().op().ends_with("V3") ? "RIGHT_LEFT" : "LEFT_LEFT")) {
    const Dims ends = input < op.size() ? op.constants(input) : Dims(1, 0);
    if (ends.empty() || ends.size() > 2 || ends[0] > ends.back()) {
      fail("the diagonals must be one number, or two in ascending order");
    }
    low = small_integer(ends[0]);
    high = small_integer(ends.back());
  }

  Tensor read(const Tensor& x, const Tensor& padding) const {
    const Tensor numbers = expand_dims(high - arange(count()), 1);
    const Tensor steps = arange(longest(as_matrices(x))) - shift(x, numbers);
    const Tensor inside = (steps >= 0) & (steps < length(x, numbers));
    const Tensor places =
        (steps + maximum(-numbers, 0)) * extent_of(x, -1) + steps + maximum(numbers, 0);
    const Tensor rows =
        where(inside, gather(merge_axes(x, x.rank() - 2, 2), where(inside, places, 0), -1),
              assumed(padding, {}));
    return count() == 1 ? squeeze(rows, -2) : rows;
  }

  Tensor written(const Tensor& x, const Tensor& values) const {
    const Tensor numbers = diagonals_of(x);
    const Tensor rows =
        with_shape(count() == 1 ? expand_dims(values, -2) : values,
                   joined({extents_of(x, 0, -2), count(), longest(x)}), "the diagonals");
    const Tensor inside = (numbers >= low) & (numbers <= high);
    const Tensor places = (high - numbers) * longest(x) + arange(extent_of(x, -1)) -
                          maximum(numbers, 0) + shift(x, numbers);
    return where(inside, gather(merge_axes(rows, x.rank() - 2, 2), where(inside, places, 0), -1),
                 x);
  }

  std::int64_t count() const { return high - low + 1; }

  std::int64_t low = 0;
  std::int64_t high = 0;

 private:
  static Tensor length(const Tensor& x, const Tensor& numbers) {
    return minimum(extent_of(x, -2) + minimum(numbers, 0), extent_of(x, -1) - maximum(numbers, 0));
  }

  Tensor longest(const Tensor& x) const {
    return length(x, tensor(std::clamp<std::int64_t>(0, low, high)));
  }

  // How far a short diagonal is moved along its row.
  Tensor shift(const Tensor& x, const Tensor& numbers) const {
    const Tensor to_right =
        where(numbers > 0, alignment_.starts_with("RIGHT"), alignment_.ends_with("RIGHT"));
    return where(to_right, longest(x) - length(x, numbers), 0);
  }

  std::string_view alignment_;
};

// Sizes of -1 are the least that fit, and if both are, the matrices are square.
Tensor banded_matrices(const Op& op) {
  const Band band(op, 1);
  const Tensor least_rows = extent_of(op[0], -1) - std::min<std::int64_t>(band.high, 0);
  const Tensor least_columns = extent_of(op[0], -1) + std::max<std::int64_t>(band.low, 0);
  const Tensor rows = count_at(op, 2);
  const Tensor columns = count_at(op, 3);
  const Tensor side = where((rows < 0) & (columns < 0), maximum(least_rows, least_columns), 0);
  const Tensor sizes = joined({extents_of(op[0], 0, band.count() == 1 ? -1 : -2),
                               where(rows < 0, maximum(least_rows, side), rows),
                               where(columns < 0, maximum(least_columns, side), columns)});
  return band.written(broadcast_to(assumed(op[4], {}), sizes), op[0]);
}

constexpr Rule matrix_table[] = {
    {"MatMul",
     [](const Op& op) {
       return matmul(with_rank(op[0], 2), with_rank(op[1], 2),
                     {op.flag("transpose_a"), op.flag("transpose_b")});
     }},
    {"SparseMatMul",
     [](const Op& op) {
       return matmul(cast(with_rank(op[0], 2), float32), cast(with_rank(op[1], 2), float32),
                     {op.flag("transpose_a"), op.flag("transpose_b")});
     }},
    {"BatchMatMul BatchMatMulV2 BatchMatMulV3", batched_product},
    {"Einsum", [](const Op& op) { return einsum(op.text("equation"), op.all()); }},
    {"Cholesky BatchCholesky", [](const Op& op) { return cholesky(op[0]); }},
    {"MatrixInverse BatchMatrixInverse", [](const Op& op) { return inv(adjoint_if_asked(op)); }},
    {"MatrixSolve BatchMatrixSolve",
     [](const Op& op) { return solve(adjoint_if_asked(op), as_matrices(op[1])); }},
    {"MatrixTriangularSolve BatchMatrixTriangularSolve",
     [](const Op& op) {
       return solve_triangular(
           adjoint_if_asked(op), as_matrices(op[1]),
           op.flag("lower", true) != op.flag("adjoint") ? Triangle::lower : Triangle::upper);
     }},
    {"MatrixDeterminant BatchMatrixDeterminant", [](const Op& op) { return det(op[0]); }},
    {"LogMatrixDeterminant",
     [](const Op& op) {
       const auto [sign, size] = slogdet(op[0]);
       return Values{sign, size};
     }},
    {"Qr",
     [](const Op& op) {
       require_thin(op);
       const auto [q, r] = qr(op[0]);
       return Values{q, r};
     }},
    {"Svd BatchSvd",
     [](const Op& op) {
       require_thin(op);
       const auto [u, s, vh] = svd(op[0]);
       return Values{s, u, matrix_transpose(vh)};
     }},
    {"SelfAdjointEigV2 BatchSelfAdjointEigV2",
     [](const Op& op) {
       const auto [values, vectors] = eigh(op[0]);
       return Values{values, vectors};
     }},
    {"MatrixBandPart BatchMatrixBandPart", band_part},
    {"Diag",
     [](const Op& op) {
       return reshape(diag(reshape(op[0], {-1})), joined({shape_of(op[0]), shape_of(op[0])}));
     }},
    {"DiagPart", leading_diagonal},
    {"MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 BatchMatrixDiagPart",
     [](const Op& op) {
       return op.size() == 1 ? diagonal(op[0]) : Band(op, 1).read(op[0], op[2]);
     }},
    {"MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3 BatchMatrixSetDiag",
     [](const Op& op) { return Band(op, 2).written(op[0], op[1]); }},
    {"MatrixDiag MatrixDiagV2 MatrixDiagV3 BatchMatrixDiag",
     [](const Op& op) { return op.size() == 1 ? diag(op[0]) : banded_matrices(op); }},
    {"Cross",
     [](const Op& op) {
       return roll(op[0], -1, -1) * roll(op[1], 1, -1) - roll(op[0], 1, -1) * roll(op[1], -1, -1);
     }},
};

}  // namespace

std::span<const Rule> matrix_rules() { return matrix_table; }

}  // namespace reel::detail
