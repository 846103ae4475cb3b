// Parts of matrices, einsum, solvers and factorizations, against textbook loops.
#include <cmath>
#include <map>
#include <numeric>
#include <sstream>

#include "ops/reference.hpp"

namespace reel::test {
namespace {

using Matrices = std::vector<XArray>;

XArray times(const XArray& a, const XArray& b) {
  XArray c = xt::zeros<double>({a.shape()[0], b.shape()[1]});
  for_each_index({a.shape()[0], b.shape()[1], b.shape()[0]},
                 [&](const Extents& i) { c(i[0], i[1]) += a(i[0], i[2]) * b(i[2], i[1]); });
  return c;
}

XArray identity_like(const XArray& a) {
  return to_xarray(tabulate(extents_of(a), [](const Extents& i) { return i[0] == i[1]; }));
}

// Gauss-Jordan elimination, which the dominant diagonals of the samples let go without pivoting.
// Gives the solution and the determinant.
std::pair<XArray, double> eliminated(XArray a, XArray b) {
  const std::size_t n = a.shape()[0];
  double determinant = 1;
  for (std::size_t k = 0; k < n; ++k) {
    determinant *= a(k, k);
    XArray step = identity_like(a);
    for (std::size_t i = 0; i < n; ++i) step(i, k) = (i == k ? 1 : -a(i, k)) / a(k, k);
    a = times(step, a);
    b = times(step, b);
  }
  return {b, determinant};
}

XArray band_of(const XArray& a, int lowest, int highest) {
  return to_xarray(tabulate(extents_of(a), [&](const Extents& i) {
    const int offset = static_cast<int>(i[1]) - static_cast<int>(i[0]);
    return offset >= lowest && offset <= highest ? a[i] : 0;
  }));
}

Matrices cholesky_by_columns(const Matrices& in) {
  XArray lower = band_of(in[0], INT32_MIN, 0);
  for_each_index(extents_of(lower), [&](const Extents& at) {
    const std::size_t i = at[0];
    const std::size_t j = at[1];
    if (j > i) return;
    for (std::size_t k = 0; k < j; ++k) lower(i, j) -= lower(i, k) * lower(j, k);
    lower(i, j) = i == j ? std::sqrt(lower(i, j)) : lower(i, j) / lower(j, j);
  });
  return {lower};
}

XArray first_columns(const XArray& a, std::size_t count) {
  return to_xarray(tabulate({a.shape()[0], count}, [&](const Extents& i) { return a[i]; }));
}

// r is the Cholesky factor of a'a.
Matrices qr_by_cholesky(const Matrices& in) {
  const XArray tall = first_columns(in[0], std::min(in[0].shape()[0], in[0].shape()[1]));
  const XArray lower = cholesky_by_columns({times(xt::transpose(tall), tall)})[0];
  const XArray q_transposed = eliminated(lower, xt::transpose(tall)).first;
  return {xt::transpose(q_transposed), times(q_transposed, in[0])};
}

// Jacobi's rotations. The values ascend, or with a `direction` of -1 descend.
Matrices jacobi(XArray a, double direction) {
  const std::size_t n = a.shape()[0];
  XArray vectors = identity_like(a);
  for_each_index({10, n, n}, [&](const Extents& at) {
    const std::size_t p = at[1];
    const std::size_t q = at[2];
    if (p >= q) return;
    const double angle = std::atan(2 * a(p, q) / (a(q, q) - a(p, p))) / 2;
    XArray rotation = identity_like(a);
    rotation(p, p) = rotation(q, q) = std::cos(angle);
    rotation(q, p) = -(rotation(p, q) = std::sin(angle));
    a = times(times(xt::transpose(rotation), a), rotation);
    vectors = times(vectors, rotation);
  });
  Extents order(n);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return direction * a(i, i); });
  const auto signed_component = [&](const Extents& i) {
    double largest = 0;
    for (std::size_t k = 0; k < n; ++k) {
      if (std::abs(vectors(k, order[i[1]])) > std::abs(largest)) largest = vectors(k, order[i[1]]);
    }
    return std::copysign(1, largest) * vectors(i[0], order[i[1]]);
  };
  return {to_xarray(tabulate({n}, [&](const Extents& i) { return a(order[i[0]], order[i[0]]); })),
          to_xarray(tabulate({n, n}, signed_component))};
}

Matrices svd_by_jacobi(const Matrices& in) {
  const Matrices pairs = jacobi(times(in[0], xt::transpose(in[0])), -1);
  const std::size_t k = std::min(in[0].shape()[0], in[0].shape()[1]);
  const XArray u = first_columns(pairs[1], k);
  const XArray s =
      to_xarray(tabulate({k}, [&](const Extents& i) { return std::sqrt(pairs[0][i]); }));
  return {u, s, xt::transpose(times(xt::transpose(in[0]), u) / s)};
}

// Small noise around a diagonal of 2, -3, 4, ..., or 2, 3, 4, ...
Tensor dominant(const Shape& shape, bool symmetric = false) {
  const XArray small = to_xarray(noise(shape, -0.4, 0.4));
  return tabulate(extents_of(small), [&](const Extents& i) {
    if (i[1] == i[2]) {
      return small[i] + (2 + static_cast<double>(i[1])) * (symmetric || i[1] % 2 == 0 ? 1 : -1);
    }
    return symmetric && i[2] > i[1] ? small(i[0], i[2], i[1]) : small[i];
  });
}

// The inputs are [batch, rows, columns]; one with a batch of 1 is repeated.
Row batched(const std::string& name, const std::function<Tensors(const Tensors&)>& op,
            const std::function<Matrices(const Matrices&)>& each, std::vector<Tensors> samples,
            std::vector<Refusal> refusals) {
  const auto reference = [each](const Tensors& in) {
    std::map<std::size_t, std::vector<double>> outputs;
    for (std::int64_t item = 0; item < in.back().shape()[0]; ++item) {
      Matrices given;
      for (const Tensor& input : in) given.push_back(to_xarray(input(item % input.shape()[0])));
      const Matrices results = each(given);
      for (std::size_t k = 0; k < results.size(); ++k) {
        outputs[k].insert(outputs[k].end(), results[k].begin(), results[k].end());
      }
    }
    std::vector<double> joined;
    for (const auto& [k, values] : outputs) {
      joined.insert(joined.end(), values.begin(), values.end());
    }
    return tensor(joined);
  };
  return {.name = name,
          .call = [op](const Tensors& in) { return end_to_end(op(in)); },
          .reference = reference,
          .samples = samples,
          .edge_cases = {Tensors(samples[0].size(), noise({0, 2, 2})),
                         Tensors(samples[0].size(), noise({2, 0, 0}))},
          .refuses = std::move(refusals),
          .tolerance = 1e-11};
}

// So that a finite difference moves both triangles.
Tensor symmetrized(const Tensor& x) { return x / 2 + matrix_transpose(x) / 2; }

Row triangular_row(Triangle triangle) {
  const bool lower = triangle == Triangle::lower;
  return batched(
      "solve_triangular",
      [=](const Tensors& in) { return Tensors{solve_triangular(in[0], in[1], triangle)}; },
      [=](const Matrices& in) {
        return Matrices{eliminated(band_of(in[0], lower ? -9 : 0, lower ? 0 : 9), in[1]).first};
      },
      {{dominant({1, 3, 3}), noise({2, 3, 2})}},
      {{{zeros({2, 2}), zeros({2})}, "solve_triangular: a matrix is singular"}});
}

// `explicit_form` is the equation with letters for all axes and a result.
Row einsum_row(const std::string& equation, const std::vector<Shape>& shapes,
               std::string explicit_form = {}) {
  if (explicit_form.empty()) explicit_form = equation;
  const auto reference = [explicit_form](const Tensors& in) {
    std::istringstream parts(explicit_form.substr(0, explicit_form.find('-')));
    Names terms;
    for (std::string term; std::getline(parts, term, ',');) terms.push_back(term);
    Extents ranges(26, 1);
    Matrices operands;
    for (std::size_t k = 0; k < in.size(); ++k) {
      operands.push_back(to_xarray(in[k]));
      for (std::size_t axis = 0; axis < terms[k].size(); ++axis) {
        ranges[terms[k][axis] - 'a'] = operands[k].shape()[axis];
      }
    }
    const auto by_letters = [](const std::string& letters, const Extents& values) {
      Extents chosen;
      for (const char letter : letters) chosen.push_back(values[letter - 'a']);
      return chosen;
    };
    const std::string kept = explicit_form.substr(explicit_form.find('>') + 1);
    XArray result = xt::zeros<double>(by_letters(kept, ranges));
    for_each_index(ranges, [&](const Extents& at) {
      double product = 1;
      for (std::size_t k = 0; k < in.size(); ++k) product *= operands[k][by_letters(terms[k], at)];
      result[by_letters(kept, at)] += product;
    });
    return to_tensor(result);
  };
  Tensors sample;
  Tensors empty;
  for (const Shape& shape : shapes) {
    sample.push_back(noise(shape));
    empty.push_back(noise(Shape(std::vector<std::int64_t>(shape.rank()))));
  }
  return {.name = "einsum " + equation,
          .call = [equation](const Tensors& in) { return einsum(equation, in); },
          .reference = reference,
          .samples = {sample},
          .edge_cases = {empty},
          .refuses = {{Tensors(4, zeros({})), "operands, but 4 were given"}},
          .takes_integers = true};
}

}  // namespace

Rows matrix_rows() {
  const Refusal oblong{{zeros({2, 3})}, "needs square matrices, got float32[2, 3]"};
  const Refusal vector{{zeros({2})}, "needs a rank of at least 2, got float32[2]"};
  const std::vector<Tensors> squares = {{dominant({2, 3, 3})}};
  const std::vector<Tensors> symmetric = {{dominant({2, 3, 3}, true)}};
  const std::vector<Tensors> oblongs = {
      {dominant({2, 3, 2})}, {dominant({1, 2, 4})}, {dominant({1, 3, 3})}};
  return {
      batched(
          "tril, triu and matrix_transpose",
          [](const Tensors& in) {
            return Tensors{tril(in[0], -1), triu(in[0], 1), matrix_transpose(in[0])};
          },
          [](const Matrices& in) {
            return Matrices{band_of(in[0], -9, -1), band_of(in[0], 1, 9), xt::transpose(in[0])};
          },
          oblongs, {vector}),
      batched(
          "diagonal, diag and with_diagonal",
          [](const Tensors& in) {
            const auto corner = [&] { return sum(in[0](ellipsis, Slice{0, 1}, Slice{0, 1}), -1); };
            return Tensors{diag(diagonal(in[0])),
                           diag(diagonal(in[0], 1), -1)(ellipsis, Slice{1}, Slice{1}),
                           with_diagonal(in[0], corner(), -1)};
          },
          [](const Matrices& in) {
            const XArray& a = in[0];
            const std::size_t smaller = std::max<std::size_t>(a.shape()[0], 1) - 1;
            const Tensor moved = tabulate({smaller, smaller}, [&](const Extents& i) {
              return i[0] == i[1] + 1 ? a(i[0], i[0] + 1) : 0;
            });
            const Tensor replaced = tabulate(
                extents_of(a), [&](const Extents& i) { return i[0] == i[1] + 1 ? a(0, 0) : a[i]; });
            return Matrices{band_of(a, 0, 0), to_xarray(moved), to_xarray(replaced)};
          },
          squares, {vector}),
      batched(
          "solve", [](const Tensors& in) { return Tensors{solve(in[0], in[1])}; },
          [](const Matrices& in) { return Matrices{eliminated(in[0], in[1]).first}; },
          {{dominant({2, 3, 3}), noise({2, 3, 1})}, {dominant({1, 2, 2}), noise({2, 2, 3})}},
          {{{ones({2, 2}), zeros({2})}, "solve: a matrix is singular"},
           {{eye(2), zeros({3, 1})}, "differ in rows"}}),
      triangular_row(Triangle::lower),
      triangular_row(Triangle::upper),
      batched(
          "inv", [](const Tensors& in) { return Tensors{inv(in[0])}; },
          [](const Matrices& in) {
            return Matrices{eliminated(in[0], identity_like(in[0])).first};
          },
          squares, {oblong}),
      batched(
          "det and slogdet",
          [](const Tensors& in) {
            const LogDeterminant parts = slogdet(in[0]);
            return Tensors{det(in[0]), parts.sign, parts.log_abs};
          },
          [](const Matrices& in) {
            const double value = eliminated(in[0], in[0]).second;
            return Matrices{XArray(value), XArray(std::copysign(1, value)),
                            XArray(std::log(std::abs(value)))};
          },
          squares, {oblong}),
      batched("cholesky", [](const Tensors& in) { return Tensors{cholesky(symmetrized(in[0]))}; },
              cholesky_by_columns, symmetric,
              {{{-eye(2)}, "cholesky: a matrix is not positive definite"}}),
      batched("qr",
              [](const Tensors& in) {
                const QR factors = qr(in[0]);
                return Tensors{factors.q, factors.r};
              },
              qr_by_cholesky, oblongs, {vector}),
      batched(
          "eigh",
          [](const Tensors& in) {
            const Eigenpairs pairs = eigh(symmetrized(in[0]));
            return Tensors{pairs.values, pairs.vectors};
          },
          [](const Matrices& in) { return jacobi(in[0], 1); }, symmetric, {vector}),
      batched("svd",
              [](const Tensors& in) {
                const SVD factors = svd(in[0]);
                return Tensors{factors.u, factors.s, factors.vh};
              },
              svd_by_jacobi, oblongs, {vector}),
      einsum_row("bqd,bkd->bqk", {{2, 2, 3}, {2, 1, 3}}),
      einsum_row("aibj,jcid->dacb", {{2, 2, 1, 2}, {2, 2, 2, 3}}),
      einsum_row("ij,jk,kl->il", {{2, 3}, {3, 1}, {1, 2}}),
      einsum_row("iji,kk->j", {{2, 3, 2}, {2, 2}}),
      einsum_row("bi,bi->b", {{2, 3}, {2, 3}}),
      einsum_row("j , i", {{2}, {3}}, "j,i->ij"),
      einsum_row("iii", {{2, 2, 2}}, "iii->"),
      einsum_row("...ij,j...->i...", {{2, 3, 1, 2}, {2, 3}}, "abij,jb->iab"),
  };
}

}  // namespace reel::test
