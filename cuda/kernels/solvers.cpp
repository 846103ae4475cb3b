// Linear systems and determinants.
#include "device/matrices.hpp"

namespace reel::detail::gpu {
namespace {

struct RequirePivots {
  REEL_DEVICE void operator()(Whole i) const {
    if (triangles(i / side, i % side, i % side) == 0) {
      report(fault, kind);
    }
  }

  MatrixView triangles;
  Whole side;
  Fault* fault;
  Fault::Kind kind;
};

// Input 0 is factored once if all the right-hand sides share it.
Shape batch_of_systems(const KernelCall& call) {
  const Shape own = batch_axes(call.in(0));
  return own.size() == 1 && call.out().size <= INT_MAX ? own : batch_axes(call.out());
}

// `solve(first, a, b)` replaces `b` by the solutions, and leaves the pivots on the diagonal of `a`.
template <class Solve>
void solve_systems(const KernelCall& call, Factored& a, Fault::Kind complaint, const Solve& solve) {
  ColumnMajor b(call.in(1), batch_axes(call.out()));
  const MatrixView solutions = b.view();
  const Whole columns = b.columns;
  // Column-major matrices that follow one another are also one wide matrix.
  b.columns *= b.count / a.count;
  b.count = a.count;
  in_batches(a.count, suits_batches(a.count, a.rows, b.columns), [&](Whole first, int some) {
    solve(first, a.batch(first, some), b.batch(first, some));
  });
  launch_items(a.count * a.rows, RequirePivots{a.view(), a.rows, fault_to_report(), complaint});
  a.write(call.out(), b.rows, columns, solutions);
}

void solve_general(const KernelCall& call) {
  Factored matrices(call.in(0), batch_of_systems(call), Part::whole);
  const Temporary swaps(int32, {matrices.count, matrices.rows});
  solve_systems(call, matrices, Fault::singular,
                [&](Whole first, const lapack::Batch& a, const lapack::Batch& b) {
                  int* own_swaps = typed<int>(swaps) + first * a.rows;
                  lapack::factor_lu(a, own_swaps);
                  lapack::solve_by_lu(a, own_swaps, b);
                });
}

void solve_triangles(const KernelCall& call) {
  const bool lower = call.attributes.as<TriangleAttributes>().lower;
  Factored matrices(call.in(0), batch_of_systems(call), lower ? Part::lower : Part::upper);
  solve_systems(call, matrices, Fault::singular_triangle,
                [&](Whole /*first*/, const lapack::Batch& a, const lapack::Batch& b) {
                  lapack::solve_by_triangle(a, lower, b);
                });
}

struct MultiplyPivots {
  REEL_DEVICE void operator()(Whole matrix, const Team& team) const {
    double log_size = 0;
    int flips = 0;
    int zeros = 0;
    for (Whole k = team.member; k < side; k += team.size) {
      const double pivot = lu(matrix, k, k);
      log_size += log(fabs(pivot));
      flips += (pivot < 0) != (swaps[matrix * side + k] != k + 1) ? 1 : 0;
      zeros += pivot == 0 ? 1 : 0;
    }
    log_size = team.sum(log_size);
    flips = team.sum(flips);
    // What follows a zero pivot is not defined.
    const bool is_singular = team.sum(zeros) != 0;
    if (team.member == 0) {
      results(matrix, 0, 0) = is_singular ? 0 : flips % 2 == 0 ? 1 : -1;
      results(matrix, 1, 0) = is_singular ? -std::numeric_limits<double>::infinity() : log_size;
    }
  }

  MatrixView lu;
  const int* swaps;
  Whole side;
  MatrixView results;
};

void log_determinants(const KernelCall& call) {
  Factored a(call.in(0), batch_axes(call.in(0)), Part::whole);
  const Temporary swaps(int32, {a.count, a.rows});
  if (a.rows != 0) {
    in_batches(a.count, suits_batches(a.count, a.rows, a.rows), [&](Whole first, int some) {
      lapack::factor_lu(a.batch(first, some), typed<int>(swaps) + first * a.rows);
    });
  }
  const ColumnMajor results(a.count, 2, 1);
  launch_rows(a.count, a.rows, MultiplyPivots{a.view(), typed<int>(swaps), a.rows, results.view()});
  a.write(call.out(0), 1, 1, {results.at(0), 2});
  a.write(call.out(1), 1, 1, {results.at(0) + 1, 2});
}

constexpr Kernel solver_table[] = {
    {.opcode = Opcode::solve, .run = solve_general, .capturable = false},
    {.opcode = Opcode::triangular_solve, .run = solve_triangles, .capturable = false},
    {.opcode = Opcode::log_determinant, .run = log_determinants, .capturable = false},
};

}  // namespace

std::span<const Kernel> solver_kernels() { return solver_table; }

}  // namespace reel::detail::gpu
