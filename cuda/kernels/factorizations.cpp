// Cholesky, QR, eigenvectors and the SVD, with the signs that the host gives them.
#include "device/matrices.hpp"

namespace reel::detail::gpu {
namespace {

struct ReportFailures {
  REEL_DEVICE void operator()(Whole i) const {
    if (failures[i] != 0) {
      report(fault, kind);
    }
  }

  const int* failures;
  Fault* fault;
  Fault::Kind kind;
};

// A routine's status for each matrix.
class Failures {
 public:
  // Not every routine writes the status of a matrix that went well.
  explicit Failures(Whole count) : statuses_(int32, {count}) { clear(statuses_); }

  int* at(Whole matrix) const { return typed<int>(statuses_) + matrix; }
  void report_as(Fault::Kind kind) const {
    launch_items(statuses_.size, ReportFailures{at(0), fault_to_report(), kind});
  }

 private:
  Temporary statuses_;
};

void cholesky_factors(const KernelCall& call) {
  Factored a(call.in(0), batch_axes(call.in(0)), Part::lower);
  const Failures failures(a.count);
  in_batches(a.count, suits_batches(a.count, a.rows, a.rows), [&](Whole first, int some) {
    lapack::factor_cholesky(a.batch(first, some), failures.at(first));
  });
  failures.report_as(Fault::indefinite);
  a.write(call.out(), a.rows, a.rows, a.view(), Part::lower);
}

// A column of Q is that of the identity, after the reflectors from its own back to the first. Each
// member of the team keeps to its own rows.
struct ReflectColumns {
  REEL_DEVICE void operator()(Whole i, const Team& team) const {
    const Whole matrix = i / columns;
    const Whole column = i % columns;
    double* own = &q(matrix, 0, column);
    for (Whole row = team.member; row < rows; row += team.size) {
      own[row] = row == column ? 1 : 0;
    }
    for (Whole k = column; k >= 0; --k) {
      const double* stored = &reflectors(matrix, 0, k);
      const auto v = [&](Whole row) { return row > k ? stored[row] : row == k ? 1 : 0; };
      double product = 0;
      for (Whole row = team.member; row < rows; row += team.size) {
        product += v(row) * own[row];
      }
      product = team.sum(product) * weights(matrix, k, 0);
      for (Whole row = team.member; row < rows; row += team.size) {
        own[row] -= product * v(row);
      }
    }
  }

  MatrixView reflectors;
  MatrixView weights;
  MatrixView q;
  Whole rows;
  Whole columns;
};

// Gives Q, and leaves R in the upper triangle of `a`.
ColumnMajor orthogonalize(ColumnMajor& a) {
  const Whole k = std::min(a.rows, a.columns);
  const bool batched = suits_batches(a.count, k, std::max(a.rows, a.columns));
  ColumnMajor weights(a.count, k, 1);
  in_batches(a.count, batched, [&](Whole first, int some) {
    lapack::factor_qr(a.batch(first, some), weights.batch(first, some));
  });
  ColumnMajor q(a.count, a.rows, k);
  if (batched) {  // for which the libraries have no routine
    launch_rows(a.count * k, a.rows, ReflectColumns{a.view(), weights.view(), q.view(), a.rows, k});
    return q;
  }
  copy_within(view_of(a.array(), q.array().shape, {a.array().strides}), q.array());
  for (Whole i = 0; i < a.count; ++i) {
    lapack::expand_reflectors(q.batch(i, 1), weights.at(i));
  }
  return q;
}

// The sign of the first of the largest elements of each column.
struct FindLeadingSigns {
  struct Leader {
    double value;
    Whole row;
  };

  static REEL_DEVICE Leader better(Leader a, Leader b) {
    return (fabs(a.value) != fabs(b.value) ? fabs(a.value) > fabs(b.value) : a.row < b.row) ? a : b;
  }

  REEL_DEVICE void operator()(Whole i, const Team& team) const {
    Leader leader{0, rows};
    for (Whole row = team.member; row < rows; row += team.size) {
      leader = better(leader, {vectors(i / columns, row, i % columns), row});
    }
    leader = team.joined(leader, [](Leader a, Leader b) { return better(a, b); });
    if (team.member == 0) {
      signs[i] = leader.value < 0 ? -1 : 1;
    }
  }

  MatrixView vectors;
  double* signs;
  Whole rows;
  Whole columns;
};

// A row of them for each matrix.
ColumnMajor leading_signs(MatrixView vectors, Whole count, Whole rows, Whole columns) {
  ColumnMajor signs(count, 1, columns);
  launch_rows(count * columns, rows, FindLeadingSigns{vectors, signs.at(0), rows, columns});
  return signs;
}

void qr_factors(const KernelCall& call) {
  Factored a(call.in(0), batch_axes(call.in(0)), Part::whole, Scaled::columns);
  const ColumnMajor q = orthogonalize(a);
  const MatrixView diagonal{a.at(0), a.rows * a.columns, 0, a.rows + 1};
  const ColumnMajor signs = leading_signs(diagonal, a.count, 1, q.columns);
  const MatrixView by_column = signs.view().for_all_rows();
  a.write(call.out(0), q.rows, q.columns, q.view(), Part::whole, by_column);
  a.write(call.out(1), q.columns, a.columns, a.view(), Part::upper, by_column.transposed(),
          a.scales());
}

void eigenpairs(const KernelCall& call) {
  Factored a(call.in(0), batch_axes(call.in(0)), Part::lower, Scaled::matrices);
  const Whole n = a.rows;
  const ColumnMajor values(a.count, 1, n);
  const Failures failures(a.count);
  // The routine for larger matrices takes much room for each.
  const Whole most = n <= lapack::largest_for_jacobi ? 1 << 14 : 1 << 8;
  in_batches(
      a.count, suits_batches(a.count, n, n),
      [&](Whole first, int some) {
        lapack::diagonalize(a.batch(first, some), values.at(first), failures.at(first));
      },
      most);
  failures.report_as(Fault::eigh_iteration);
  const ColumnMajor signs = leading_signs(a.view(), a.count, n, n);
  a.write(call.out(0), 1, n, values.view(), Part::whole, a.scales());
  a.write(call.out(1), n, n, a.view(), Part::whole, signs.view().for_all_rows());
}

// The SVD of square matrices, which it spoils.
struct SquareSvd {
  explicit SquareSvd(ColumnMajor& a)
      : u(a.count, a.rows, a.rows), values(a.count, 1, a.rows), right(a.count, a.rows, a.rows) {
    const Failures failures(a.count);
    const bool by_jacobi = a.rows <= lapack::largest_for_jacobi;
    in_batches(a.count, by_jacobi, [&](Whole first, int some) {
      lapack::factor_svd(a.batch(first, some), u.at(first), values.at(first), right.at(first),
                         failures.at(first));
    });
    failures.report_as(Fault::svd_iteration);
    v = right.view().transposed_if(!by_jacobi);
  }

  ColumnMajor u;
  ColumnMajor values;
  ColumnMajor right;  // V or its transpose
  MatrixView v;
};

struct TakeUpperTriangles {
  REEL_DEVICE void operator()(Whole i) const {
    const Whole row = i % side;
    const Whole column = i / side % side;
    squares[i] = row <= column ? source(i / side / side, row, column) : 0;
  }

  MatrixView source;
  double* squares;
  Whole side;
};

// That of a tall matrix Q R is the SVD of R, with Q before its U.
SquareSvd tall_svd(Factored& a) {
  if (a.rows == a.columns) {
    return SquareSvd(a);
  }
  const ColumnMajor q = orthogonalize(a);
  ColumnMajor r(a.count, a.columns, a.columns);
  launch_items(r.array().size, TakeUpperTriangles{a.view(), r.at(0), a.columns});
  SquareSvd svd(r);
  const ColumnMajor u(a.count, a.rows, a.columns);
  multiply(svd.u.array(), q.array(), {false, false}, u.array());
  svd.u = u;
  return svd;
}

void singular_triples(const KernelCall& call) {
  const Array& given = call.in(0);
  const Whole rows = given.shape[-2];
  const Whole columns = given.shape[-1];
  const bool is_wide = rows < columns;
  Factored a(is_wide ? ColumnMajor::transposed(given) : given, batch_axes(given), Part::whole,
             Scaled::matrices);
  const SquareSvd svd = tall_svd(a);
  const MatrixView u = is_wide ? svd.v : svd.u.view();
  const MatrixView v = is_wide ? svd.u.view() : svd.v;
  const ColumnMajor signs = leading_signs(u, a.count, rows, a.columns);
  const MatrixView by_column = signs.view().for_all_rows();
  a.write(call.out(0), rows, a.columns, u, Part::whole, by_column);
  a.write(call.out(1), 1, a.columns, svd.values.view(), Part::whole, a.scales());
  a.write(call.out(2), a.columns, columns, v.transposed(), Part::whole, by_column.transposed());
}

constexpr Kernel factorization_table[] = {
    {.opcode = Opcode::cholesky, .run = cholesky_factors, .capturable = false},
    {.opcode = Opcode::qr, .run = qr_factors, .capturable = false},
    {.opcode = Opcode::eigh, .run = eigenpairs, .capturable = false},
    {.opcode = Opcode::svd, .run = singular_triples, .capturable = false},
};

}  // namespace

std::span<const Kernel> factorization_kernels() { return factorization_table; }

}  // namespace reel::detail::gpu
