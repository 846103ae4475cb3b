#include <random>

#include "support/support.hpp"

namespace reel::test {

TEST_CASE("factors of random matrices multiply back to them") {
  std::mt19937 generator(3);
  for (int round = 0; round < 12; ++round) {
    const auto rows = static_cast<std::int64_t>(1 + generator() % 70);
    const auto columns = static_cast<std::int64_t>(1 + generator() % 70);
    INFO(rows << " by " << columns);
    const Tensor a = noise({3, rows, columns});
    const Tensor identity = broadcast_to(eye(std::min(rows, columns), float64),
                                         {3, std::min(rows, columns), std::min(rows, columns)});
    const auto [q, r] = qr(a);
    CHECK(near(matmul(q, r), a, 1e-11));
    CHECK(near(matmul(q, q, {.transpose_a = true}), identity, 1e-11));
    const auto [u, s, vh] = svd(a);
    CHECK(near(matmul(matmul(u, diag(s)), vh), a, 1e-11));
    CHECK(near(matmul(vh, vh, {.transpose_b = true}), identity, 1e-11));

    const Tensor positive = matmul(a, a, {.transpose_b = true}) + eye(rows, float64);
    const auto [values, vectors] = eigh(positive);
    CHECK(near(matmul(positive, vectors), vectors * expand_dims(values, -2), 1e-10));
    const Tensor lower = cholesky(positive);
    CHECK(near(matmul(lower, lower, {.transpose_b = true}), positive, 1e-11));
    CHECK(near(slogdet(positive).log_abs, sum(log(values), -1), 1e-10));
    const Tensor general = noise({rows, rows});
    CHECK(near(matmul(general, solve(general, a)), a, 1e-8));
  }
}

TEST_CASE("solvers pivot, and a singular or non-finite matrix has a defined result") {
  const Tensor swap = tensor({{0.F, 2.F}, {1.F, 0.F}});
  CHECK(near(solve(swap, tensor({4.F, 3.F})), tensor({3, 2})));
  CHECK(near(det(swap), -2));
  CHECK(same(det(ones({3, 3})), tensor(0.F)));
  CHECK(near(slogdet(eye(40) * 1e20).log_abs, 1842.068));
  const Tensor spoiled = stack({eye(2), with_slice(eye(2), {1, 0}, nan)});
  for (const Tensor& result :
       {inv(spoiled), cholesky(spoiled), qr(spoiled).q, eigh(spoiled).vectors, svd(spoiled).u}) {
    CHECK(near(result, stack({eye(2), full({2, 2}, nan)})));
  }
  CHECK(near(cholesky(with_slice(eye(2), {0, 1}, nan)), eye(2)));
}

TEST_CASE("equal eigenvalues and singular values have finite gradients") {
  CHECK(near(grad([](const Tensor& a) { return eigh(a).values; })(eye(3)), eye(3)));
  CHECK(near(grad([](const Tensor& a) { return svd(a).s; })(eye(3)), eye(3)));
  const auto polar_corner = [](const Tensor& a) {
    const SVD factors = svd(a);
    return matmul(factors.u, factors.vh)(0, 1);
  };
  CHECK(near(grad(polar_corner)(eye(2)), tensor({{0., 0.5}, {-0.5, 0.}})));
}

TEST_CASE("the SVD is right where many values are equal or zero") {
  for (std::int64_t round = 0; round < 60; ++round) {
    const std::int64_t rows = 20 + round * 7 % 60;
    const std::int64_t columns = 20 + round * 11 % 50;
    INFO(rows << " by " << columns);
    const Tensor classes = random::integers({rows}, 0, columns, round);
    const Tensor a = round % 3 == 0 ? cast(random::bernoulli({rows, columns}, 0.03, round), float64)
                                    : one_hot(classes, columns, float64);
    const auto [u, s, vh] = svd(a);
    CHECK(near(matmul(u * s, vh), a, 1e-11));
    CHECK(near(matmul(u, u, {.transpose_a = true}), eye(s.size()), 1e-11));
    CHECK(near(matmul(vh, vh, {.transpose_b = true}), eye(s.size()), 1e-11));
    CHECK(same(s, sort(s, Order::descending)));
  }
}

TEST_CASE("at values that are equal to within rounding, a gradient is right or an error") {
  restart_noise();
  for (const DType dtype : {float32, float64}) {
    const Tensor weights = noise({3, 3}, -1, 1, dtype);
    const Tensor spectrum = tensor({2, 2, 5}, dtype);
    for (const Tensor& turn : {eye(3, dtype), qr(noise({3, 3}, -1, 1, dtype)).q}) {
      const Tensor a = matmul(turn * spectrum, turn, {.transpose_b = true});
      const auto logarithm = [&](const Tensor& m) {
        const auto [values, vectors] = eigh(m);
        return matmul(vectors * log(values), vectors, {.transpose_b = true}) * weights;
      };
      CHECK(refuses([&] { grad(logarithm)(a); }, "values are equal; use only the values"));
      const auto remade = [&](const Tensor& m) {
        const auto [u, s, vh] = svd(m);
        return matmul(u * s, vh) * weights;
      };
      CHECK(refuses([&] { trace(grad(remade))(a); }, "values are equal or zero"));

      // The two projections add up to the identity.
      const auto projection = [&](Slice columns) {
        return grad([&](const Tensor& m) {
          const Tensor basis = eigh(m).vectors(ellipsis, columns);
          return matmul(basis, basis, {.transpose_b = true}) * weights;
        })(a);
      };
      CHECK(near(projection({0, 2}), -projection({2, 3})));
      CHECK(near(grad([](const Tensor& m) { return square(eigh(m).values); })(a), 2 * a));
    }
  }
  CHECK(refuses([] { grad([](const Tensor& m) { return eigh(m).vectors(1, 0); })(eye(2)); },
                "no gradient"));
}

TEST_CASE("at a matrix of low rank, a gradient is right or an error") {
  const Tensor weights = tensor({{1.F, 2.F}, {3.F, 4.F}, {5.F, 7.F}});
  const auto remade = grad([&](const Tensor& m) {
    const auto [u, s, vh] = svd(m);
    return matmul(u * s, vh) * weights(Slice{0, m.shape()[0]});
  });
  const Tensor flat = tensor({{3.F, 0.F}, {0.F, 0.F}, {0.F, 0.F}});
  CHECK(refuses([&] { remade(flat); }, "equal or zero"));
  CHECK(near(remade(flat(Slice{0, 2})), weights(Slice{0, 2})));
  const Tensor repeated = tensor({{0.1F, 0.3F}, {0.7F, 2.1F}, {0.3F, 0.9F}});
  CHECK(refuses([&] { grad([](const Tensor& m) { return qr(m).q; })(repeated); },
                "depends on those before it"));
}

TEST_CASE("factorizations do not square what would overflow") {
  const Tensor a = tensor({{1., 2.}, {3., 5.}}, float64);
  const auto slope = grad([](const Tensor& m) { return svd(m).u(0, 1); });
  CHECK(near(cast(slope(cast(a * 100, float16)), float64) * 100, slope(a), 1e-3));
  for (const double scale : {1e200, 1e-200}) {
    const Tensor scales = tensor({scale, 1.}, float64);
    CHECK(near(qr(a * scales).r / scales, qr(a).r));
  }
}

TEST_CASE("einsum broadcasts only its ellipsis, and names what is wrong with an equation") {
  const Tensor a = ones({2, 3});
  CHECK(
      same(einsum("...ij,...kj", {ones({4, 1, 2, 3}), ones({5, 1, 3})}), full({4, 5, 2, 1}, 3.F)));
  CHECK(refuses([&] { einsum("ij,ij", {a, transpose(a)}); },
                "einsum: operand 1 must have shape [2, 3]"));
  CHECK(refuses([&] { einsum("ii", {a}); }, "operand 0 must have shape [2, 2]"));
  CHECK(refuses([&] { einsum("ijk", {a}); }, "\"ijk\" does not name the axes of float32[2, 3]"));
  CHECK(refuses([&] { einsum("...ijk", {a}); }, "does not name the axes"));
  CHECK(refuses([&] { einsum("i.", {a}); }, "may hold only letters"));
  CHECK(refuses([&] { einsum("ij->k", {a}); }, "'k' is in no operand"));
  CHECK(refuses([&] { einsum("ij->ii", {a}); }, "'i' is in the result twice"));
  CHECK(refuses([&] { einsum("...j->j", {a}); }, "the result needs a \"...\" too"));
  CHECK(refuses([&] { einsum("", {}); }, "but 0 were given"));
}

TEST_CASE("equal or zero values that a truncation leaves out do not stop a gradient") {
  const Tensor weights = noise({9, 5});
  const Slice top{0, 2};
  const auto truncated = [&](const Tensor& m) {
    const auto [u, s, vh] = svd(m);
    return matmul(u(ellipsis, top) * s(top), vh(top)) * weights;
  };
  const auto whitened = [&](const Tensor& m) {
    const auto [values, vectors] = eigh(matmul(m, m, {.transpose_a = true}));
    return square(matmul(weights, vectors(ellipsis, Slice{3, 5}))) / values(Slice{3, 5});
  };
  const Tensor with_dead_features = noise({9, 5}) * tensor({1, 0, 1, 0, 1}, float64);
  CHECK_NOTHROW(check_gradient(truncated, with_dead_features));
  CHECK_NOTHROW(check_gradient(whitened, with_dead_features));
}

}  // namespace reel::test
