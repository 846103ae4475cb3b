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
  CHECK(random::uniform({8}, {.seed = 9})(5).item<double>() == (philox(9, 1, 1)[1] >> 8) * 0x1p-24);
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

}  // namespace reel::test
