// In place of cuSOLVER and cuBLAS's solvers, by Eigen. Where LAPACK leaves a sign or an element
// open, it differs from the host's kernels.
#include "lapack.hpp"

#include <Eigen/Dense>

#include "capture.hpp"
#include "simulator.hpp"
#include "status.hpp"

namespace reel::detail::gpu::lapack {
namespace {

using Eigen::MatrixXd;
using Mapped = Eigen::Map<MatrixXd>;

// A batched routine finds its matrices through their addresses.
Mapped matrix(const Batch& batch, int i) {
  return {batch.count == 1 ? batch.data : batch.each[i], batch.rows, batch.columns};
}

// Runs `work` on the number of each matrix of `a`, as one launch.
void for_each_matrix(const Batch& a, std::vector<const void*> addresses,
                     const std::function<void(int)>& work) {
  const auto held = simulator::lock();
  if (current_stream() != Gpu::current().stream) {
    simulator::violation("cuSOLVER was called in a capture");
  }
  if (a.count < 1 || a.count > 65535 || a.rows < 1 || a.columns < 1) {
    simulator::violation("cuSOLVER was given too many matrices, or empty ones");
  }
  addresses.insert(addresses.end(), {a.data, static_cast<const void*>(a.each)});
  const auto all = [=] {
    for (int i = 0; i < a.count; ++i) {
      if (!matrix(a, i).allFinite()) {
        simulator::violation("cuSOLVER was given a matrix that is not finite");
      }
      work(i);
    }
  };
  check(simulator::enqueue(current_stream(), addresses, all), "factoring");
}

}  // namespace

void factor_lu(const Batch& a, int* swaps) {
  for_each_matrix(a, {swaps}, [=](int i) {
    Mapped lu = matrix(a, i);
    for (int k = 0, rest = a.rows - 1; k < a.rows; ++k, --rest) {
      int best = 0;
      lu.col(k).tail(rest + 1).cwiseAbs().maxCoeff(&best);
      lu.row(k).swap(lu.row(k + best));
      swaps[i * a.rows + k] = k + best + 1;
      lu.col(k).tail(rest) /= lu(k, k) == 0 ? 1 : lu(k, k);
      lu.bottomRightCorner(rest, rest).noalias() -= lu.col(k).tail(rest) * lu.row(k).tail(rest);
    }
  });
}

void solve_by_lu(const Batch& lu, const int* swaps, const Batch& b) {
  for_each_matrix(lu, {swaps, b.data, static_cast<const void*>(b.each)}, [=](int i) {
    Mapped x = matrix(b, i);
    for (int k = 0; k < b.rows; ++k) {
      x.row(k).swap(x.row(swaps[i * b.rows + k] - 1));
    }
    matrix(lu, i).triangularView<Eigen::UnitLower>().solveInPlace(x);
    matrix(lu, i).triangularView<Eigen::Upper>().solveInPlace(x);
  });
}

void solve_by_triangle(const Batch& a, bool lower, const Batch& b) {
  for_each_matrix(a, {b.data, static_cast<const void*>(b.each)}, [=](int i) {
    lower ? matrix(a, i).triangularView<Eigen::Lower>().solveInPlace(matrix(b, i))
          : matrix(a, i).triangularView<Eigen::Upper>().solveInPlace(matrix(b, i));
  });
}

void factor_cholesky(const Batch& a, int* failures) {
  for_each_matrix(a, {failures}, [=](int i) {
    const Eigen::LLT<MatrixXd> factored(matrix(a, i));
    failures[i] = factored.info() == Eigen::Success ? 0 : 1;
    matrix(a, i) = factored.matrixLLT();
    matrix(a, i).triangularView<Eigen::StrictlyUpper>().setConstant(NAN);
  });
}

void factor_qr(const Batch& a, const Batch& weights) {
  for_each_matrix(a, {weights.data, static_cast<const void*>(weights.each)}, [=](int i) {
    const Eigen::HouseholderQR<MatrixXd> factored(matrix(a, i));
    matrix(a, i) = factored.matrixQR();
    matrix(weights, i) = factored.hCoeffs();
  });
}

void expand_reflectors(const Batch& a, const double* weights) {
  for_each_matrix(a, {weights}, [=](int i) {
    const MatrixXd reflectors = matrix(a, i);
    const Eigen::VectorXd own_weights = Eigen::Map<const Eigen::VectorXd>(weights, a.columns);
    MatrixXd q = MatrixXd::Identity(a.rows, a.columns);
    q.applyOnTheLeft(Eigen::householderSequence(reflectors, own_weights));
    matrix(a, i) = q;
  });
}

void diagonalize(const Batch& a, double* values, int* failures) {
  for_each_matrix(a, {values, failures}, [=](int i) {
    const Eigen::SelfAdjointEigenSolver<MatrixXd> solved(matrix(a, i));
    failures[i] = solved.info() == Eigen::Success ? 0 : 1;
    Mapped(values + i * a.rows, a.rows, 1) = solved.eigenvalues();
    matrix(a, i) = -solved.eigenvectors();
  });
}

void factor_svd(const Batch& a, double* u, double* values, double* v, int* failures) {
  const int n = a.rows;
  if (a.columns != n || (n > largest_for_jacobi && a.count != 1)) {
    simulator::violation("cuSOLVER has no SVD for these matrices");
  }
  for_each_matrix(a, {u, values, v, failures}, [=](int i) {
    const Eigen::JacobiSVD<MatrixXd, Eigen::NoQRPreconditioner> solved(
        matrix(a, i), Eigen::ComputeFullU | Eigen::ComputeFullV);
    failures[i] = solved.info() == Eigen::Success ? 0 : 1;
    Mapped(values + i * n, n, 1) = solved.singularValues();
    Mapped(u + i * n * n, n, n) = -solved.matrixU();
    Mapped(v + i * n * n, n, n) =
        n > largest_for_jacobi ? MatrixXd(-solved.matrixV().transpose()) : -solved.matrixV();
    matrix(a, i).setConstant(NAN);
  });
}

}  // namespace reel::detail::gpu::lapack
