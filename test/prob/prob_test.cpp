#include <thread>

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

TEST_CASE("a bijector gives log-determinants for any events, and inverts its own result afresh") {
  const prob::Exp map;
  const Tensor x = tensor({{1.F, 2.F}, {3.F, 4.F}});
  CHECK(near(map.forward_with_log_det(x).log_det, x));
  CHECK(near(map.forward_with_log_det(x, 1).log_det, tensor({3, 7})));
  CHECK(near(map.inverse_with_log_det(exp(x), 1).log_det, tensor({-3, -7})));
  CHECK(near(prob::Transformed(prob::Normal(0, 1), map).log_prob(tensor(2.F)), -1.852312));
  const Tensor y = map.forward(x);
  Tape tape({.persistent = true});
  tape.watch(y);
  CHECK(near(tape.gradient(map.inverse(y), y), 1 / y));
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
  bias.assign(full({6}, -50, float64));
  CHECK(near(network(x).log_scale, full({3}, -5)));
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

TEST_CASE("flows shift and scale by what their networks give") {
  const Tensor x = tensor({0.5F, 1.F, 2.F});
  const prob::RealNVP scaling(
      1, [](const Tensor& kept, std::int64_t) { return prob::ShiftAndLogScale{kept, 2 * kept}; });
  const prob::Mapped scaled = scaling.forward_with_log_det(x);
  CHECK(near(scaled.value, tensor({0.5, 3.218282, 5.936564})));
  CHECK(near(scaled.log_det, 2));

  const prob::RealNVP shifting(
      1, [](const Tensor& kept, std::int64_t) { return prob::ShiftAndLogScale{kept}; });
  const prob::Mapped shifted = shifting.forward_with_log_det(x);
  CHECK(near(shifted.value, tensor({0.5, 1.5, 2.5})));
  CHECK(near(shifted.log_det, 0));

  const prob::MaskedAutoregressiveFlow flow([](const Tensor& y) {
    const Tensor earlier = concat({zeros({1}), y(Slice{0, 1})});
    return prob::ShiftAndLogScale{earlier, earlier};
  });
  const prob::Mapped back = flow.inverse_with_log_det(tensor({1.F, 3.F}));
  CHECK(near(back.value, tensor({1., 0.735759})));
  CHECK(near(back.log_det, -1));
}

TEST_CASE_METHOD(InGraph, "a flow's variables are its template's, made once even inside its loop") {
  const Tensor x = placeholder(float32, {unknown, 4, 2});
  const prob::MaskedAutoregressiveFlow flow(prob::autoregressive_network({4}));
  const Tensor y = flow.forward(x);
  const Tensor back = flow.inverse(identity(y));
  const Operation step = optim::SGD().minimize(mean(square(y)));
  prob::RealNVP(1, prob::coupling_network({})).forward(x);
  const std::string masked = "masked_autoregressive_default_template/";
  CHECK(names_of(global_variables()) ==
        Names{masked + "dense/kernel:0", masked + "dense/bias:0", masked + "dense_1/kernel:0",
              masked + "dense_1/bias:0", "real_nvp_default_template/dense/kernel:0",
              "real_nvp_default_template/dense/bias:0"});

  const Tensor points = noise({3, 4, 2}, -1, 1, float32);
  session.initialize_remaining();
  session.run(step, {{x, points}});
  CHECK(near(session.run(back, {{x, points}}), points, 1e-4));
}

TEST_CASE_METHOD(InGraph,
                 "stochastic tensors are listed in order, and follow their thread's scopes",
                 "[threads]") {
  const prob::Normal normal(tensor({1.F, 2.F}), 1);
  const prob::StochasticTensor first(normal);
  const prob::StochasticTensor second(normal);
  const auto listed = get_collection<prob::StochasticTensor>(keys::stochastic_tensors);
  CHECK(Names{listed.at(0).value().name(), listed.at(1).value().name()} ==
        Names{first.value().name(), second.value().name()});
  const Tensor swapped = copy_with_swaps({identity(first)}, {{first.value(), second.value()}})[0];
  const Tensors values = session.run({swapped, second.value()});
  CHECK(same(values[0], values[1]));

  const OptionScope<prob::ValueType> outer({.samples = 3});
  {
    const OptionScope<prob::ValueType> inner({.mean = true});
    CHECK(near(session.run(identity(prob::StochasticTensor(normal))), tensor({1, 2})));
  }
  CHECK(prob::StochasticTensor(normal).value().shape() == Shape{6});
  std::int64_t elsewhere = 0;
  std::jthread([&] { elsewhere = prob::ValueType().samples; }).join();
  CHECK(elsewhere == 1);
}

TEST_CASE_METHOD(InStore,
                 "a density, a missing function and a score term are as they are defined") {
  const prob::Bernoulli coin({.probs = tensor({0.25F})});
  CHECK(near(coin.prob(tensor({0})), tensor({0.75})));
  CHECK_THROWS_AS(coin.cdf(tensor({0})), Unimplemented);

  const prob::StochasticTensor toss(coin);
  CHECK(near(sum(toss.score_term(tensor({2.F}))), sum(2 * coin.log_prob(toss))));
  const prob::Transformed smooth(prob::Normal(0., 1.), prob::Exp());
  CHECK(smooth.is_reparameterized());
  CHECK_FALSE(prob::StochasticTensor(smooth).score_term(tensor(2.F)).defined());
}

}  // namespace reel::test
