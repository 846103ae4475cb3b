#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE("normals have the textbook's shapes and numbers") {
  const prob::Normal three(tensor({1.F, 2.F, 3.F}), 1);
  CHECK(three.batch_shape() == Shape{3});
  CHECK(three.sample().shape() == Shape{3});
  CHECK(three.sample({5, 2}).shape() == Shape{5, 2, 3});
  const prob::Normal unit(0, 1);
  const prob::Normal wide(1, 2);
  CHECK(near(stack({unit.log_prob(tensor(1.F)), unit.entropy(), unit.cdf(tensor(1.F)),
                    wide.log_prob(tensor(0.F)), wide.entropy(), unit.kl_divergence(wide)}),
             tensor({-1.418939, 1.418939, 0.841345, -1.737086, 2.112086, 0.443147})));
  const prob::DiagonalNormal stretched(tensor({1.F, 0.F}), tensor({2.F, 1.F}));
  CHECK(near(prob::DiagonalNormal(zeros({2}), 1).kl_divergence(stretched), 0.443147));
  CHECK(near(stretched.entropy(), 3.531024));
  CHECK(refuses<Unimplemented>([&] { unit.kl_divergence(prob::Gamma(1, 1)); }, "one kind"));
  CHECK(isnan(prob::Normal(0, -1).entropy()).item<bool>());
  CHECK(refuses([] { prob::Normal(0, -1, {.validate = true}); }, "must be positive"));
}

TEST_CASE("the other distributions have the textbook's numbers") {
  const prob::Categorical classes({tensor({1.F, 2.F, 3.F})});
  CHECK(near(stack({classes.log_prob(tensor(2)), classes.entropy(),
                    classes.kl_divergence(prob::Categorical({zeros({3})}))}),
             tensor({-0.407606, 0.832396, 0.266217})));
  CHECK(near(prob::Categorical({tensor({2.F, 4.F, 6.F})}).probs(),
             tensor({0.015876, 0.11731, 0.866813})));
  CHECK(near(prob::Categorical({.probs = tensor({{0.F, 1.F}, {1.F, 0.F}})}).sample({3}),
             tensor({{1, 0}, {1, 0}, {1, 0}})));
  CHECK(near(prob::Categorical({.probs = tensor({0.F, 1.F})}).entropy(), 0));
  CHECK(near(prob::Beta(2, 3).log_prob(tensor(0.5)), 0.405465));
  CHECK(near(prob::Gamma(2, 3).log_prob(tensor(1.F)), -0.802775));
  CHECK(near(prob::Bernoulli({tensor(-200.F)}).log_prob(tensor(1)), -200));
  CHECK(refuses([] { prob::Bernoulli({ones({}), ones({})}); }, "either logits or probs"));
}

TEST_CASE("samples agree with each distribution's moments, entropy and divergence") {
  const auto check = [](const prob::Distribution& p, const prob::Distribution& q) {
    const Tensor x = p.sample({50'000}, 3);
    CHECK(near(mean(cast(x, float32)), p.mean(), 0.02));
    CHECK(near(stddev(cast(x, float32)), p.stddev(), 0.02));
    CHECK(near(-mean(p.log_prob(x)), p.entropy(), 0.02));
    CHECK(near(mean(p.log_prob(x) - q.log_prob(x)), p.kl_divergence(q), 0.02));
  };
  check(prob::Normal(1, 0.5), prob::Normal(0, 2));
  check(prob::Gamma(2, 3), prob::Gamma(3, 2));
  check(prob::Beta(2, 3), prob::Beta(1.5, 1));
  check(prob::Bernoulli({.probs = tensor(0.3)}), prob::Bernoulli({tensor(1.F)}));
}

TEST_CASE("a normal's sample carries gradients, and a Bernoulli's does not") {
  const Variable centre(tensor(0.F));
  const Variable scale(tensor(2.F));
  Tape tape({.persistent = true});
  const Tensor z = prob::Normal(centre, scale).sample();
  CHECK(near(tape.gradient(z, centre), 1));
  CHECK(near(tape.gradient(z, scale), z / 2));
  const prob::Bernoulli coin({centre});
  CHECK(coin.sample().dtype() == int32);
  CHECK(near(coin.log_prob(tensor(1)), -0.693147));
  CHECK(near(tape.gradient(coin.log_prob(tensor(1)), centre), 0.5));
}

TEST_CASE("a bijector gives log-determinants for any events, and remembers its last result") {
  const prob::Exp map;
  const Tensor x = tensor({{1.F, 2.F}, {3.F, 4.F}});
  CHECK(near(map.forward_with_log_det(x).log_det, x));
  CHECK(near(map.forward_with_log_det(x, 1).log_det, tensor({3, 7})));
  CHECK(near(map.inverse_with_log_det(exp(x), 1).log_det, tensor({-3, -7})));
  CHECK(near(prob::Transformed(prob::Normal(0, 1), map).log_prob(tensor(2.F)), -1.852312));
  const Tensor y = map.forward(x);
  Tape tape({.persistent = true});
  tape.watch(y);
  CHECK_FALSE(tape.gradient(map.inverse(y), y).defined());
  CHECK(near(tape.gradient(map.inverse(identity(y)), y), 1 / y));
}

TEST_CASE_METHOD(InStore, "flows invert, and their log-determinants are their Jacobians'") {
  random::seed(1);
  const auto check = [](const prob::Bijector& flow) {
    const Tensor x = noise({3, 2, 4}, -1, 1);
    const auto [y, log_det] = flow.forward_with_log_det(x);
    const std::size_t variables = global_variables().size();
    const auto [back, back_log_det] = trace([&](const Tensor& in) {
      return std::pair(flow.inverse(in), flow.inverse_with_log_det(in).log_det);
    })(y);
    CHECK(near(back, x));
    CHECK(near(back_log_det, -log_det));
    CHECK(near(log(abs(det(jacobian([&](const Tensor& in) { return flow.forward(in); }, x(0, 0))))),
               log_det(0, 0)));
    CHECK(global_variables().size() == variables);
  };
  check(prob::RealNVP(2, prob::coupling_network({8})));
  check(prob::RealNVP(1, prob::coupling_network({8}, {.shift_only = true})));
  check(prob::MaskedAutoregressiveFlow(prob::autoregressive_network({8, 9})));
  check(
      prob::Chain(prob::Affine(1, tensor(-2, float64)), prob::Permute({1, 2, 3, 0}), prob::Exp()));
  CHECK(refuses([] { prob::RealNVP(4, prob::coupling_network({})).forward(ones({4})); },
                "leaves none"));
}

TEST_CASE_METHOD(InStore,
                 "an autoregressive network stays so in training, and clamps only its value") {
  const prob::AutoregressiveNetwork network = prob::autoregressive_network({6});
  const Tensor x = noise({3}, 0.5, 1);
  {
    Tape tape;
    optim::SGD({0.1}).minimize(tape, -network(x).shift);
  }
  const Tensor slopes = jacobian([&](const Tensor& in) { return network(in).shift; }, x);
  CHECK(near(triu(slopes), zeros({3, 3})));
  const Variable bias = global_variables().back();
  bias.assign(full({6}, 50, float64));
  Tape tape;
  const Tensor log_scale = network(x).log_scale;
  CHECK(near(log_scale, full({3}, 3)));
  CHECK(near(sum(tape.gradient(log_scale, bias)), 3));
}

TEST_CASE_METHOD(InGraph, "a stochastic tensor is one value of its distribution") {
  const prob::Normal normal(tensor({1.F, 2.F}), 1);
  const prob::StochasticTensor first(normal);
  const prob::StochasticTensor second(normal);
  const prob::StochasticTensor nested(prob::Normal(first, 1), {.mean = true});
  const Tensors values = session.run({first.value(), second + 0, nested.value()});
  CHECK_FALSE(near(values[0], values[1]));
  CHECK(same(values[2], values[0]));
  CHECK(get_collection<prob::StochasticTensor>(keys::stochastic_tensors).size() == 3);
  const OptionScope<prob::ValueType> several({.samples = 3});
  CHECK(prob::StochasticTensor(normal).value().shape() == Shape{6});
}

TEST_CASE_METHOD(InGraph, "the surrogate loss has the gradient of the expected loss") {
  const Variable logit(tensor(0.F));
  const Variable unrelated(tensor(0.F));
  const Tensor coins = cast(
      prob::StochasticTensor(prob::Bernoulli({logit + zeros({20'000})}), {}, tensor(1.F)), float32);
  const prob::StochasticTensor unused(prob::Bernoulli({unrelated + zeros({20'000})}));
  const Tensor noisy = prob::StochasticTensor(prob::Normal(logit + zeros({20'000}), 1));
  const Tensors slopes =
      gradients(mean(prob::surrogate_loss({4 * coins, noisy})), {logit, unrelated});
  session.initialize_remaining();
  CHECK(near(session.run(slopes[0]), 4 * 0.25 + 1, 0.05));
  CHECK_FALSE(slopes[1].defined());
  CHECK(refuses([&] { prob::surrogate_loss({sum(coins)}); }, "got a scalar"));
}

TEST_CASE("certain outcomes and extreme draws stay finite") {
  CHECK(near(grad([](const Tensor& p) {
               return prob::Bernoulli({.probs = p}).log_prob(tensor(1));
             })(tensor(1.F)),
             1));
  CHECK(near(grad([](const Tensor& p) {
               return prob::Categorical({.probs = p}).log_prob(tensor(0));
             })(tensor({0.5, 0.5, 0.})),
             tensor({1, -1, 0})));
  const prob::Beta ends(0.1, 0.1);
  CHECK(all(isfinite(ends.log_prob(ends.sample({1000}, 1)))).item<bool>());
  CHECK(refuses([] { prob::Transformed(prob::Normal(0, 1), prob::Affine(zeros({3}), 1)).sample(); },
                "a draw of its base"));
}

}  // namespace reel::test
