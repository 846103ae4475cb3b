// Distributions with tiny and huge parameters, in 16 bits, and outside their supports.
#include "support/support.hpp"

namespace reel::test {
namespace {

Tensor share_of(const Tensor& flags) { return mean(cast(flags, float64)); }

}  // namespace

TEST_CASE("gammas and betas keep their digits at any concentration") {
  const Tensor a = tensor({1e-20F, 0.3F, 31.F, 4e6F, 0x1p60F, 5.F});
  const Tensor b = tensor({3.F, 7.F, 33.F, 8e6F, 0x1p60F, 1e25F});
  // By mpmath, from the textbook's formulas, with 80 digits.
  const prob::Gamma gamma(a, b);
  CHECK(near(gamma.log_prob(tensor({1e-25F, 0.02F, 0.9F, 0.5002F, 1.F, 4e-25F})),
             tensor({11.512925, 2.086391, 0.872683, 7.054881, 19.875477, 55.931751})));
  CHECK(near(gamma.entropy(),
             tensor({-1e20, -3.001879, -0.371415, -6.875111, -19.375477, -55.411044})));
  CHECK(near(gamma.kl_divergence(prob::Gamma(2 * a, 2 * b)),
             tensor({0.306853, 0.237305, 0.154770, 0.153426, 0.153426, 0.161714})));
  const prob::Beta beta(a, b);
  CHECK(near(
      beta.log_prob(tensor({1e-25F, 0.01960784197F, 0.4736841917F, 0.333422184F, 0.5F, 4e-25F})),
      tensor({11.512925, 2.106306, 1.837364, 7.770045, 20.915198, 55.931751})));
  CHECK(near(beta.entropy(),
             tensor({-1e20, -2.996868, -1.362095, -7.483309, -20.415198, -55.411044})));
  CHECK(near(beta.kl_divergence(prob::Beta(2 * a, 2 * b)),
             tensor({0.306853, 0.237547, 0.155382, 0.153426, 0.153426, 0.161714})));
  CHECK(near(beta.stddev()(5) * 1e25, 2.236068));
  CHECK(near(gamma.stddev()(5) * 1e25, 2.236068));
}

TEST_CASE("the gradients of gammas and betas are right on both sides of their series") {
  const Tensor at = tensor({0.4, 1., 9., 31.5, 32., 70.}, float64);
  const Tensor x = full({6}, 0.45, float64);
  check_gradient([&](const Tensor& a) { return prob::Gamma(a, 2 * a + 1).log_prob(x); }, at);
  check_gradient([&](const Tensor& a) { return prob::Beta(a, flip(a, 0)).log_prob(x); }, at);
  check_gradient([&](const Tensor& y) { return prob::Beta(at, at + 3).log_prob(y); }, x);
  check_gradient(
      [&](const Tensor& a) { return prob::Beta(a, 3).entropy() + prob::Gamma(a, 3).entropy(); },
      at);
  CHECK_NOTHROW(check_gradient(
      [&](const Tensor& a) { return prob::Beta(a, 3).kl_divergence(prob::Beta(2, a)); }, at));
}

TEST_CASE("draws of tiny concentrations are spread rightly, and have a density and a gradient") {
  for (const DType dtype : {float64, float32, float16, bfloat16}) {
    INFO(to_string(dtype));
    const Tensor tiny = tensor(0x1p-11, dtype);
    const prob::Beta beta(tiny, 3 * tiny);
    const Tensor ends = beta.sample({3000}, 5);
    CHECK(near(share_of(ends > 0.9), 0.25, 0.03));
    CHECK(near(share_of(ends < 0.1), 0.75, 0.03));
    CHECK(near(share_of(isfinite(beta.log_prob(ends))), 1, 0));
    const prob::Gamma gamma(tiny, 900);
    CHECK(near(share_of(isfinite(gamma.log_prob(gamma.sample({500}, 5)))), 1, 0));
  }
  // The mean is a / (a + b).
  const auto mean_draw = [](const Tensor& a) { return mean(prob::Beta(a, 0.5).sample({5000}, 2)); };
  CHECK(near(grad(mean_draw)(tensor(0.05F)), 0.5 / 0.55 / 0.55, 0.15));
  const auto drawn = [](const Tensor& a) {
    return prob::Gamma(a, a).sample({200}, 2) + prob::Beta(a, a).sample({200}, 2);
  };
  CHECK(isfinite(grad(drawn)(tensor(1e-4F))).item<bool>());
  // Most of these are far below what float32 holds before the rate scales them.
  CHECK(near(share_of(prob::Gamma(0.01, 1e-30).sample({4000}, 2) < 1e-20), 0.318, 0.03));
}

TEST_CASE("there is no density outside a support, and no NaN in the gradient") {
  const Tensor x = tensor({-2.F, 0.F, inf, nan});
  CHECK(near(prob::Gamma(1, 5).log_prob(x), tensor({-inf, 1.609438F, -inf, nan})));
  CHECK(near(prob::Gamma(tensor({0.5F, 2.F}), 5).log_prob(tensor(0.F)), tensor({inf, -inf})));
  CHECK(near(prob::Beta(1, 4).log_prob(tensor({-0.5F, 0.F, 1.F, 1.5F})),
             tensor({-inf, 1.386294F, -inf, -inf})));
  CHECK(near(prob::Beta(1, 1).prob(tensor({0.F, 1.F, 2.F})), tensor({1, 1, 0})));
  CHECK(near(prob::Bernoulli({tensor(0.F)}).prob(tensor({-1, 1, 2})), tensor({0., 0.5, 0.})));
  CHECK(near(prob::Categorical({zeros({2})}).prob(tensor({-1.F, 0.5F, 1.F, 2.F})),
             tensor({0., 0., 0.5, 0.})));

  const auto mass = [](const Tensor& p) {
    const Tensor at = tensor({-3.F, 0.F});
    const prob::Transformed bent(prob::Normal(p, p), prob::Chain(prob::Affine(p, p), prob::Exp()));
    return prob::Gamma(p, p).prob(at) + prob::Beta(p, p).prob(at) + bent.prob(at);
  };
  CHECK(near(mass(tensor(2.F)), zeros({2})));
  CHECK(near(grad(mass)(tensor(2.F)), 0));
}

TEST_CASE("a parameter out of its range gives no plausible number") {
  for (const Tensor& result :
       {prob::Normal(0, -2).sample(), prob::Normal(0, -2).cdf(tensor(1.F)),
        prob::Gamma(-0.5, 1).log_prob(tensor(1.F)), prob::Gamma(2, -1).sample(),
        prob::Beta(-1, 3).mean(), prob::Bernoulli({.probs = 1.5}).mean()}) {
    CHECK(isnan(result).item<bool>());
  }
  CHECK(refuses([] { prob::Bernoulli({.probs = -0.1}).sample(); }, "outside [0, 1]"));
  CHECK(near(prob::Normal(4, 0).sample(), 4));
}

TEST_CASE("16-bit distributions are worked out in a wider type") {
  const auto half = [](double x) { return tensor(x, float16); };
  CHECK(near(prob::Normal(half(0), half(1)).log_prob(half(300)), -45000.9, 1e-3));
  CHECK(same(prob::Normal(half(0), half(400)).stddev(), half(400)));
  CHECK(near(prob::Beta(half(500), half(500)).variance() * 4004, 1, 2e-3));
  CHECK(near(prob::Gamma(half(2000), half(2000)).log_prob(half(1)), 2.8815, 1e-3));
  const Tensor logits = tensor({0.F, -6.5F, 0.03125F});
  CHECK(same(prob::Bernoulli({cast(-logits, bfloat16)}).sample({9000}, 4),
             prob::Bernoulli({-logits}).sample({9000}, 4)));
  CHECK(same(prob::Categorical({cast(logits, bfloat16)}).sample({9000}, 4),
             prob::Categorical({logits}).sample({9000}, 4)));
  // What rounds up to the bound stays beside it.
  const Tensor even = random::uniform({50'000}, {.dtype = bfloat16, .seed = 4});
  CHECK(number(min(even)) > 0);
  CHECK(number(max(even)) == 1 - 0x1p-8);
}

TEST_CASE_METHOD(InStore, "distributions and flows follow their variables") {
  const Variable p(tensor({1.F, 2.F}));
  const prob::Normal normal(p, 1);
  const prob::Gamma gamma(3, p);
  const prob::Categorical classes({.logits = p});
  const prob::Transformed moved(prob::Normal(zeros({2}), 1), prob::Affine(0, p));
  const prob::Normal snapshot(p.read(), 1);
  const Tensor y = moved.sample({}, 1);
  const auto densities = trace([&](const Tensor& at) { return moved.log_prob(at); });
  densities(y);

  const Tensor later = tensor({4.F, 4.F});
  p.assign(later);
  CHECK(near(normal.mean(), later));
  CHECK(near(snapshot.mean(), tensor({1, 2})));
  CHECK(near(gamma.mean(), 3 / later));
  CHECK(near(classes.probs(), tensor({0.5, 0.5})));
  CHECK(near(moved.log_prob(y), prob::Normal(0, later).log_prob(y)));
  CHECK(near(densities(y), moved.log_prob(y)));
  Tape tape;
  CHECK(near(tape.gradient(normal.log_prob(zeros({2})), p), -later));
}

TEST_CASE("a class that the lowest finite logit rules out has no slope") {
  const auto slope_at = [](float masked) {
    return grad([](const Tensor& logits) {
      const prob::Categorical own({.logits = logits});
      return 5 * own.entropy() + 3 * own.kl_divergence(prob::Categorical({.logits = zeros({3})}));
    })(tensor({0.5F, masked, -1.F}));
  };
  CHECK(near(slope_at(std::numeric_limits<float>::lowest()), slope_at(-500)));
}

TEST_CASE("a transformed distribution has a finite density at each of its draws") {
  const auto is_sound = [](const prob::Transformed& moved) {
    return number(share_of(isfinite(moved.log_prob(moved.sample({3000}, 2))))) == 1;
  };
  for (const DType dtype : {float32, bfloat16, float16}) {
    INFO(to_string(dtype));
    const Tensor small = tensor(0.2, dtype);
    for (const double scale : {3., -0.7}) {
      const prob::Affine affine(tensor(-2, dtype), scale);
      CHECK(is_sound({prob::Beta(small, small), affine}));
      CHECK(is_sound({prob::Gamma(small, 2), affine}));
      CHECK(is_sound({prob::Normal(small - 5, 3), prob::Chain(prob::Exp(), affine)}));
    }
    CHECK(is_sound({prob::Normal(small, 60), prob::Exp()}));
  }
}

TEST_CASE("a parameter out of range gives NaN at the ends of the support too") {
  const Tensor points = tensor({-3.F, 0.F, 1.F, 4.F});
  CHECK(number(share_of(isnan(prob::Gamma(-2, 3).log_prob(points)))) == 1);
  CHECK(number(share_of(isnan(prob::Beta(3, -2).log_prob(points)))) == 1);
}

TEST_CASE("a number beside a 16-bit parameter is not rounded to 16 bits") {
  const Tensor four = tensor(4, float16);
  CHECK(near(prob::Normal(four, 2e5).log_prob(four), -13.125, 1e-2));
  CHECK(near(prob::Gamma(8e4, four).mean(), 2e4));
}

}  // namespace reel::test
