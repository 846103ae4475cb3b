// Solvers and factorizations, by Eigen: one matrix at a time on each thread, in float64.
#include <Eigen/Dense>

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <functional>

#include <reel/fmt.hpp>

#include "base/fail.hpp"
#include "cpu/kernels.hpp"

#if EIGEN_MAJOR_VERSION < 5
// Where its divide and conquer SVD has gone wrong, Eigen 3.4 reads item -1 of a permutation and
// indexes by it. This keeps it within bounds, and `checked_svd` then discards the result.
template <>
const Eigen::Index& Eigen::DenseCoeffsBase<Eigen::BDCSVD<Eigen::MatrixXd>::IndicesRef,
                                           Eigen::ReadOnlyAccessors>::operator()(Index index)
    const {
  return coeff(std::max<Index>(index, 0));
}
#endif

namespace reel::detail::host {
namespace {

using Eigen::MatrixXd;
using RowMajor = Eigen::Map<Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

// One for each output of a primitive.
using Results = std::array<MatrixXd, 3>;

// `b` is empty for a primitive with one input.
using MatrixFunction = Results (*)(const MatrixXd& a, const MatrixXd& b, Attributes);

MatrixXd scalar(double value) { return MatrixXd::Constant(1, 1, value); }

// The matrices of `input`, repeated to fill `batch`.
Temporary batch_of(const Array& input, Shape batch) {
  batch.push_back(input.shape[-2]);
  batch.push_back(input.shape[-1]);
  return {float64, view_of(input, batch, {broadcast_strides(input, batch)})};
}

MatrixXd matrix_at(const Array& matrices, int64_t i) {
  const int64_t rows = matrices.shape[-2];
  const int64_t columns = matrices.shape[-1];
  return RowMajor(matrices.as<double>() + i * rows * columns, rows, columns);
}

// `read` is the triangle of input 0 that counts, if only one does.
void factor_each(const KernelCall& call, MatrixFunction function,
                 std::optional<TriangleAttributes> read) {
  const bool has_right_side = call.inputs.size() == 2;
  const Shape& shaped = has_right_side ? call.out().shape : call.in(0).shape;
  const Shape batch(std::span(shaped.begin(), shaped.rank() - 2));
  const Temporary left = batch_of(call.in(0), batch);
  const Temporary right =
      has_right_side ? batch_of(call.in(1), batch) : Temporary(float64, Shape{0, 0});
  std::vector<Temporary> wide;
  wide.reserve(call.outputs.size());
  for (const Array* output : call.outputs) wide.emplace_back(float64, output->shape);

  const int64_t count = batch.size();
  parallel_for(count, grain_for((left.size + right.size) / count * left.shape[-1] + 512),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   MatrixXd a = matrix_at(left, i);
                   if (read && read->lower) a.triangularView<Eigen::StrictlyUpper>().setZero();
                   if (read && !read->lower) a.triangularView<Eigen::StrictlyLower>().setZero();
                   const bool finite = a.allFinite();
                   const Results results =
                       finite ? function(a, matrix_at(right, i), call.attributes) : Results();
                   for (std::size_t k = 0; k < wide.size(); ++k) {
                     double* target = wide[k].as<double>() + i * (wide[k].size / count);
                     RowMajor(target, results[k].rows(), results[k].cols()) = results[k];
                     if (!finite) std::fill_n(target, wide[k].size / count, NAN);
                   }
                 }
               });
  for (std::size_t k = 0; k < wide.size(); ++k) copy(wide[k], call.out(k));
}

enum class Reads : std::uint8_t { all, lower, as_told };

template <MatrixFunction function, Reads reads = Reads::all>
void for_each_matrix(const KernelCall& call) try {
  std::optional<TriangleAttributes> read;
  if (reads == Reads::lower) read = TriangleAttributes{true};
  if (reads == Reads::as_told) read = call.attributes.as<TriangleAttributes>();
  factor_each(call, function, read);
} catch (const std::bad_alloc&) {
  fail<ResourceExhausted>("there is not enough memory for matrices of shape {}", call.in(0).shape);
}

void require_pivots(const MatrixXd& triangular) {
  if ((triangular.diagonal().array() == 0).any()) fail("a matrix is singular");
}

void require_convergence(Eigen::ComputationInfo outcome) {
  if (outcome != Eigen::Success) fail("the iteration did not converge");
}

// A scale by which dividing is exact.
double power_of_two_near(double size) { return size == 0 ? 1 : std::exp2(std::logb(size)); }

// The sign of each column's largest component.
Eigen::VectorXd leading_signs(const MatrixXd& vectors) {
  Eigen::VectorXd signs(vectors.cols());
  for (Eigen::Index column = 0; column < vectors.cols(); ++column) {
    Eigen::Index largest = 0;
    vectors.col(column).cwiseAbs().maxCoeff(&largest);
    signs(column) = vectors(largest, column) < 0 ? -1 : 1;
  }
  return signs;
}

Results general_solution(const MatrixXd& a, const MatrixXd& b, Attributes /*attributes*/) {
  const Eigen::PartialPivLU<MatrixXd> lu(a);
  require_pivots(lu.matrixLU());
  return {lu.solve(b)};
}

Results triangular_solution(const MatrixXd& a, const MatrixXd& b, Attributes attributes) {
  require_pivots(a);
  if (attributes.as<TriangleAttributes>().lower) return {a.triangularView<Eigen::Lower>().solve(b)};
  return {a.triangularView<Eigen::Upper>().solve(b)};
}

Results log_determinant(const MatrixXd& a, const MatrixXd& /*b*/, Attributes /*attributes*/) {
  if (a.size() == 0) return {scalar(1), scalar(0)};
  const Eigen::PartialPivLU<MatrixXd> lu(a);
  const Eigen::ArrayXd pivots = lu.matrixLU().diagonal();
  const auto swaps = static_cast<double>(lu.permutationP().determinant());
  return {scalar(swaps * pivots.sign().prod() + 0.0), scalar(pivots.abs().log().sum())};
}

Results cholesky_factor(const MatrixXd& a, const MatrixXd& /*b*/, Attributes /*attributes*/) {
  const Eigen::LLT<MatrixXd> factored(a);
  if (factored.info() != Eigen::Success) fail("a matrix is not positive definite");
  return {MatrixXd(factored.matrixL())};
}

Results qr_factors(const MatrixXd& a, const MatrixXd& /*b*/, Attributes /*attributes*/) {
  const Eigen::Index k = std::min(a.rows(), a.cols());
  // Eigen squares the elements, so each column is brought near 1 by a power of two.
  const Eigen::VectorXd scales = a.cwiseAbs().colwise().maxCoeff().unaryExpr(&power_of_two_near);
  const Eigen::HouseholderQR<MatrixXd> factored(a.array().rowwise() / scales.transpose().array());
  const Eigen::VectorXd signs =
      factored.matrixQR().diagonal().unaryExpr([](double x) { return x < 0 ? -1.0 : 1.0; });
  MatrixXd q = MatrixXd::Identity(a.rows(), k) * signs.asDiagonal();
  q.applyOnTheLeft(factored.householderQ());
  MatrixXd r = signs.asDiagonal() * factored.matrixQR().topRows(k) * scales.asDiagonal();
  r.triangularView<Eigen::StrictlyLower>().setZero();
  return {q, r};
}

Results eigenpairs(const MatrixXd& a, const MatrixXd& /*b*/, Attributes /*attributes*/) {
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solved(a);
  require_convergence(solved.info());
  return {solved.eigenvalues(),
          solved.eigenvectors() * leading_signs(solved.eigenvectors()).asDiagonal()};
}

struct Triples {
  MatrixXd u;
  Eigen::VectorXd s;
  MatrixXd v;
};

constexpr int thin = Eigen::ComputeThinU | Eigen::ComputeThinV;
#if EIGEN_MAJOR_VERSION >= 5
auto divided_svd(const MatrixXd& a) { return Eigen::BDCSVD<MatrixXd, thin>(a); }
auto jacobi_svd(const MatrixXd& a) { return Eigen::JacobiSVD<MatrixXd, thin>(a); }
#else
auto divided_svd(const MatrixXd& a) { return Eigen::BDCSVD<MatrixXd>(a, thin); }
auto jacobi_svd(const MatrixXd& a) { return Eigen::JacobiSVD<MatrixXd>(a, thin); }
#endif

// Tries the factors on one vector without a pattern, which costs next to nothing.
bool is_svd_of(const MatrixXd& a, const Triples& found) {
  const auto& [u, s, v] = found;
  const Eigen::VectorXd x = Eigen::VectorXd::NullaryExpr(
      a.cols(), [](Eigen::Index i) { return 2 + std::sin(static_cast<double>(i * i + 1)); });
  const Eigen::VectorXd y = x.head(s.size());
  const double tolerance = 4 * DBL_EPSILON * static_cast<double>(a.rows() + a.cols());
  const auto is_orthonormal = [&](const MatrixXd& m) {
    return (m.transpose() * (m * y) - y).norm() <= tolerance * y.norm();
  };
  const Eigen::VectorXd through = s.cwiseProduct(v.transpose() * x);
  return std::is_sorted(s.data(), s.data() + s.size(), std::greater()) && is_orthonormal(u) &&
         is_orthonormal(v) && (a * x - u * through).norm() <= tolerance * s(0) * x.norm();
}

// Jacobi's method is sure but slow. Turning `a` by the eigenvectors of a' a first leaves it a
// triangle that is nearly diagonal, and so a sweep or two.
Triples svd_by_rotations(const MatrixXd& a) {
  if (a.rows() < a.cols()) {
    const auto [v, s, u] = svd_by_rotations(a.transpose());
    return {u, s, v};
  }
  const Eigen::SelfAdjointEigenSolver<MatrixXd> squared(MatrixXd(a.transpose() * a));
  require_convergence(squared.info());
  const MatrixXd turn = squared.eigenvectors().rowwise().reverse();
  const auto [q, r, none] = qr_factors(a * turn, {}, {});
  const auto solved = jacobi_svd(r);
  require_convergence(solved.info());
  return {q * solved.matrixU(), solved.singularValues(), turn * solved.matrixV()};
}

// Eigen 3.4's divide and conquer can go wrong at repeated values, and still report success.
Triples checked_svd(const MatrixXd& a) {
  const auto solved = divided_svd(a);
  if (solved.info() == Eigen::Success) {
    Triples found{solved.matrixU(), solved.singularValues(), solved.matrixV()};
    if (is_svd_of(a, found)) return found;
  }
  return svd_by_rotations(a);
}

Results singular_triples(const MatrixXd& a, const MatrixXd& /*b*/, Attributes /*attributes*/) {
  const double scale = power_of_two_near(a.cwiseAbs().maxCoeff());
  const auto [u, s, v] = checked_svd(a / scale);
  const Eigen::VectorXd signs = leading_signs(u);
  return {u * signs.asDiagonal(), s * scale, signs.asDiagonal() * v.transpose()};
}

constexpr Kernel factorization_table[] = {
    {Opcode::solve, for_each_matrix<general_solution>},
    {Opcode::triangular_solve, for_each_matrix<triangular_solution, Reads::as_told>},
    {Opcode::log_determinant, for_each_matrix<log_determinant>},
    {Opcode::cholesky, for_each_matrix<cholesky_factor, Reads::lower>},
    {Opcode::qr, for_each_matrix<qr_factors>},
    {Opcode::eigh, for_each_matrix<eigenpairs, Reads::lower>},
    {Opcode::svd, for_each_matrix<singular_triples>},
};

}  // namespace

std::span<const Kernel> factorization_kernels() { return factorization_table; }

}  // namespace reel::detail::host
