#include <cmath>
#include <thread>

#include "core/philox.hpp"
#include "support/support.hpp"

namespace reel::test {

namespace {

double deviation(const Tensor& x) { return sqrt(mean(square(x - mean(x)))).item<double>(); }
double bound(const Tensor& x) { return max(abs(x)).item<double>(); }

}  // namespace

// The known answers that its authors published.
TEST_CASE("the generator is Philox4x32-10") {
  using detail::philox;
  using Block = detail::PhiloxBlock;
  CHECK(philox(0, 0, 0) == Block{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox(~0ULL, ~0ULL, ~0ULL) == Block{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88) ==
        Block{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
  CHECK(random::uniform({8}, {.seed = 9})(5).item<double>() ==
        (philox(9, 1, 1)[1] & 0x7FFFFF) * 0x1p-23);
}

TEST_CASE_METHOD(InStore, "a seed repeats the sequence, in which each draw differs") {
  random::seed(3);
  const Tensors first = {random::normal({5}), random::normal({5})};
  random::seed(3);
  CHECK(same(random::normal({5}), first[0]));
  CHECK(same(random::normal({5}), first[1]));
  CHECK_FALSE(near(first[0], first[1]));
}

TEST_CASE("new threads do not repeat one another's numbers", "[threads]") {
  Tensors draws(2);
  for (Tensor& draw : draws) std::jthread([&] { draw = random::uniform({8}); }).join();
  CHECK_FALSE(near(draws[0], draws[1]));
}

TEST_CASE("uniform numbers never reach their bound") {
  for (const DType dtype : {float32, float16}) {
    const Tensor draws = random::uniform({1'000'000}, {100, 101, dtype, 1});
    CHECK(min(draws).item<float>() == 100);
    CHECK(max(draws).item<float>() < 101);
  }
  CHECK(refuses([] { random::uniform({1}, {2, 1}); }, "[2, 1) is not a finite range"));
  CHECK(refuses([] { random::normal({1}, {.stddev = -1}); }, "cannot be -1"));
}

TEST_CASE_METHOD(InStore, "initializers have TensorFlow's spreads") {
  random::seed(1);
  CHECK(std::abs(bound(get_variable("matrix", {200, 300})) - 0.1095) < 1e-4);
  CHECK(std::abs(bound(get_variable("filter", {3, 3, 40, 60})) - 0.0816) < 1e-4);
  CHECK(std::abs(bound(get_variable("vector", {30000})) - 0.01) < 1e-4);
  CHECK(same(get_variable("count", {2}, {.dtype = int32}), zeros({2}, int32)));
  const auto sample = [](const Initializer& make) { return make({200, 300}, float32); };
  CHECK(std::abs(deviation(sample(init::variance_scaling())) - 0.0707) < 1e-3);
  CHECK(std::abs(bound(sample(init::variance_scaling())) - 0.1608) < 1e-3);
  CHECK(std::abs(
            deviation(sample(init::variance_scaling({3, init::Fan::out, init::Spread::normal}))) -
            0.1) < 1e-3);
  CHECK(std::abs(deviation(sample(init::he_normal())) - 0.1) < 1e-3);
  CHECK(std::abs(deviation(sample(init::he_uniform())) - 0.1) < 1e-3);
  CHECK(std::abs(deviation(sample(init::glorot_normal())) - 0.0632) < 1e-3);
  CHECK(std::abs(deviation(sample(init::truncated_normal())) - 0.88) < 1e-2);
  CHECK(near(mean(sample(init::normal(1, 0.02))), 1, 1e-3));
  CHECK(near(mean(sample(init::uniform())), 0.5, 1e-2));
}

TEST_CASE_METHOD(InStore, "a constant initializer needs a value for each element") {
  const Initializer six = init::constant(tensor({1, 2, 3, 4, 5, 6}));
  CHECK(same(get_variable("a", {2, 3}, {.initializer = six}),
             tensor({{1.F, 2.F, 3.F}, {4.F, 5.F, 6.F}})));
  CHECK(refuses([&] { get_variable("b", {7}, {.initializer = six}); }, "initializing \"b\""));
  CHECK(get_variable("b", {6}, {.initializer = six}).name() == "b:0");
}

TEST_CASE("with a seed, an initial value depends only on the name, eagerly and in a graph") {
  const InStore eager;
  random::seed(4);
  const Tensor other = get_variable("other", {5});
  const Tensor expected = get_variable("w", {5});
  CHECK_FALSE(near(other, expected));

  const Graph graph;
  const Scope recording = graph.as_default();
  random::seed(4);
  const Variable w = get_variable("w", {5});
  const Session session(graph);
  session.run(global_variables_initializer());
  CHECK(same(session.run(w), expected));
}

TEST_CASE_METHOD(InStore, "a seeded initializer gives every variable the same values") {
  const GetVariableOptions options{.initializer = init::seeded(init::normal(), 2)};
  CHECK(same(get_variable("a", {4}, options), get_variable("b", {4}, options)));
}

TEST_CASE_METHOD(InStore,
                 "a key gives the same numbers each time, and leaves the generator alone") {
  const Tensor before = random::state();
  const auto draw = [](const Tensor& key) { return random::normal({4}, {.seed = key}); };
  const auto replayed = trace(draw);
  const Tensor keys = random::split(random::key(1));
  CHECK(same(replayed(keys(0)), draw(keys(0))));
  CHECK(same(replayed(keys(0)), draw(keys(0))));
  CHECK(same(replayed(keys(1)), draw(keys(1))));
  CHECK_FALSE(same(draw(keys(0)), draw(keys(1))));
  CHECK(same(random::state(), before));
}

TEST_CASE_METHOD(InStore, "the generator's state survives a checkpoint, into a session too") {
  random::uniform({3});
  const Folder folder;
  save_checkpoint(folder / "m", {{"random", random::state()}});
  const Tensor next = random::integers({8}, 0, 1000);
  const Tensor saved = CheckpointReader(folder.path()).read("random");
  random::set_state(saved);
  CHECK(same(random::integers({8}, 0, 1000), next));
  CHECK(refuses([] { random::set_state(zeros({2})); }, "must be uint64"));

  const Graph graph;
  const Scope recording = graph.as_default();
  const Session session(graph);
  session.run(random::set_state(saved));
  CHECK(same(session.run(random::integers({8}, 0, 1000)), next));
}

TEST_CASE("integers, classes and orders are as likely as they should be") {
  constexpr int draws = 60'000;
  const auto shares = [](const Tensor& x) { return cast(bincount(x), float32) / x.size(); };
  CHECK(near(shares(random::integers({draws}, -1, 2, 1) + 1), full({3}, 1. / 3), 0.01));
  // A remainder of 64 random bits would fall in the first third of this range half of the time.
  const Tensor wide = random::integers({draws}, INT64_MIN, std::int64_t{1} << 62, 1);
  CHECK(near(mean(cast(wide < INT64_MIN / 2, float32)), 1. / 3, 0.01));
  const Tensor classes =
      random::categorical(log(tensor({{1.F, 0.F, 3.F, 0.F}, {0.F, 5.F, 0.F, 0.F}})), draws, 1);
  CHECK(near(shares(classes(0)), tensor({0.25, 0., 0.75}), 0.01));
  CHECK(same(classes(1), ones({draws}, int64)));
  Tensors firsts;
  for (int seed = 0; seed < 3000; ++seed) firsts.push_back(random::permutation(3, seed)(0));
  CHECK(near(shares(stack(firsts)), full({3}, 1. / 3), 0.03));
  CHECK(refuses([] { random::integers({1}, 2, 2); }, "the low bound must be below the high one"));
  CHECK(refuses([] { random::categorical(full({2}, -inf), 1); }, "each row needs a finite logit"));
}

// The mean of log x is digamma(a), so the mean of its derivatives is that function's.
TEST_CASE("gamma samples, and two derivatives of them, have the right means") {
  constexpr int draws = 20'000;
  const auto mean_log = [](const Tensor& a) {
    return mean(log(random::gamma({draws, 4}, a, 1)), 0);
  };
  const auto exact = [](const Tensor& a) { return digamma(a); };
  const Tensor a = tensor({0.05, 0.7, 3., 400.}, float64);
  CHECK(near(mean_log(a) / exact(a), ones({4}), 0.03));
  CHECK(near(grad(mean_log)(a) / grad(exact)(a), ones({4}), 0.03));
  CHECK(near(grad(grad(mean_log))(a) / grad(grad(exact))(a), ones({4}), 0.03));
  CHECK(near(random::gamma({2}, tensor({0.F, -1.F})), full({2}, nan)));
  CHECK(min(random::gamma({draws}, 0.001)).item<float>() > 0);
}

TEST_CASE("a gamma sample moves with its concentration along its quantile") {
  // The distribution function, by its series.
  const auto quantile = [](const Tensor& x, const Tensor& a) {
    const Tensor k = reshape(arange(0, 400, 1, float64), {-1, 1});
    return sum(exp((a + k) * log(x) - x - lgamma(a + k + 1)), 0);
  };
  for (const double concentration : {0.02, 0.5, 1., 7., 90.}) {
    const Tensor a = full({200}, concentration, float64);
    const auto along = [&](const Tensor& moved) {
      return quantile(random::gamma({200}, moved, 1), moved);
    };
    CHECK(near(grad(along)(a) * concentration, zeros({200}), 1e-7));
  }
}

}  // namespace reel::test
