#include <random>

#include "core/op_attributes.hpp"
#include "trace/in_graph.hpp"
#include "trace/plan/arena.hpp"
#include "trace/plan/plan.hpp"

namespace reel::test {

namespace {

// The plan that computes `y` from `x`.
std::unique_ptr<detail::Plan> plan_for(const Graph& graph, const Tensor& x, const Tensor& y,
                                       bool optimize = true) {
  const detail::Request request{
      {detail::endpoint_of(y)}, {{detail::endpoint_of(x), x.shape()}}, optimize, {}};
  return std::make_unique<detail::Plan>(*detail::Access::state(graph), request);
}

// Random ops on [4, 4] tensors, each free to use any earlier result or the variable.
Tensors random_program(unsigned seed, const Tensor& x, const Variable& state) {
  std::mt19937 generator(seed);
  Tensors values{x};
  const auto pick = [&] {
    return values[values.size() - 1 - generator() % std::min<std::size_t>(values.size(), 4)];
  };
  while (values.size() < 25) {
    const Tensor a = pick();
    const Tensor b = pick();
    switch (generator() % 10) {
      case 0: values.push_back(a + b); break;
      case 1: values.push_back(tanh(a * b)); break;
      case 2: values.push_back(transpose(a)); break;
      case 3: values.push_back(a - b(Slice{.step = -1})); break;
      case 4: values.push_back(softmax(matmul(a, b))); break;
      case 5: values.push_back(broadcast_to(mean(a, 0), {4, 4})); break;
      case 6: values.push_back(with_slice(a, {1}, b(Slice{}, 2))); break;
      case 7: values.push_back(reshape(-reshape(a, {2, 8}), {4, 4})); break;
      case 8: values.push_back(a * state); break;
      default: generator() % 2 == 0 ? state.assign(a) : state.assign_sub(b); break;
    }
  }
  return {values.back(), pick(), values[generator() % values.size()]};
}

}  // namespace

TEST_CASE_METHOD(InGraph, "a plan folds constants, merges duplicates and makes views free") {
  const Tensor x = placeholder(float32, {4, 4});
  const Tensor scale = exp(constant(tensor(1.F)));
  const Tensor y = tanh(transpose(x) * 2) + tanh(transpose(x) * 2) * scale;
  CHECK(plan_for(graph, x, y, false)->schedule().steps.size() == 7);
  const auto plan = plan_for(graph, x, y);
  REQUIRE(plan->schedule().steps.size() == 1);
  CHECK(
      plan->schedule().steps[0].instruction.attributes.as<detail::ChainAttributes>().links.size() ==
      4);
}

TEST_CASE_METHOD(InGraph, "a chain runs in the memory of a link or two") {
  const Tensor x = placeholder(float32, {32, 32});
  Tensor in_place = x;
  Tensor products = x;
  for (int i = 0; i < 20; ++i) {
    in_place = tanh(in_place + 1);
    products = matmul(products, x);
  }
  const auto arena_for = [&](const Tensor& result) {
    const auto arenas = plan_for(graph, x, result)->schedule().arenas;
    return arenas.empty() ? 0 : arenas[0].bytes;
  };
  CHECK(arena_for(in_place) < 2 * 4096);
  CHECK(arena_for(products) < 3 * 4096);
}

TEST_CASE_METHOD(InGraph, "rewrites keep floating-point meaning, and spare what is fed") {
  const Tensor x = placeholder(float32, {});
  const Tensor two = constant(tensor(2.F));
  CHECK(same(session.run((1 - x) + 1e-9, {{x, tensor(1.F)}}), tensor(1e-9F)));
  CHECK(same(session.run(x * 0, {{x, tensor(inf)}}), tensor(nan)));
  const Tensors signs = session.run({x * 0.0, x * -0.0}, {{x, tensor(1.F)}});
  CHECK(same(signs[0], tensor(0.F)));
  CHECK(same(signs[1], tensor(-0.F)));
  CHECK(near(session.run(two * two + 2, {{two, tensor(3.F)}}), 11));
  CHECK(same(session.run(cast(cast(x, float16), float32), {{x, tensor(2049.F)}}), tensor(2048.F)));
  CHECK(same(session.run(x * ones({2}), {{x, tensor(3.F)}}), full({2}, 3.F)));
}

TEST_CASE_METHOD(InGraph, "a deep graph is differentiated and run without recursion") {
  const Tensor x = placeholder(float64, {});
  Tensor y = x;
  for (int i = 0; i < 64; ++i) {
    y = y + y;
  }
  for (int i = 0; i < 30'000; ++i) {
    y = -y;
  }
  CHECK(near(session.run(gradients(y, {x})[0] + y, {{x, tensor(1, float64)}}), 0x1p65));
}

TEST_CASE("the arena never gives out overlapping places, and reuses gaps") {
  std::mt19937 generator(1);
  detail::ArenaLayout arena;
  std::map<std::size_t, std::size_t> live;
  int overlaps = 0;
  for (int round = 0; round < 5000; ++round) {
    if (live.size() > generator() % 20) {
      const auto dying = std::next(live.begin(), static_cast<int>(generator() % live.size()));
      arena.give_back(dying->first, dying->second);
      live.erase(dying);
    }
    const std::size_t bytes = generator() % 1000;
    overlaps += live.emplace(arena.take(bytes), bytes).second ? 0 : 1;
    std::size_t end = 0;
    for (const auto& [offset, size] : live) {
      overlaps += offset < std::exchange(end, offset + size) ? 1 : 0;
    }
    overlaps += end > arena.size() ? 1 : 0;
  }
  CHECK(overlaps == 0);
  CHECK(arena.size() < 30'000);
}

TEST_CASE("random programs replay as they run, and later runs leave their results alone") {
  restart_noise();
  for (unsigned seed = 0; seed < 200; ++seed) {
    INFO("seed " << seed);
    const auto step = [seed](const Tensor& x, const Variable& state) {
      Tape tape;
      tape.watch(x);
      Tensors results = random_program(seed, x, state);
      results.push_back(tape.gradient(results[0], x));
      return results;
    };
    const auto traced = trace(step);
    const Tensor start = noise({4, 4});
    const Variable eager_state(start);
    const Variable traced_state(start);
    const Tensors inputs = {noise({4, 4}), transpose(noise({4, 4}))};
    const std::vector<Tensors> replayed = {traced(inputs[0], traced_state),
                                           traced(inputs[1], traced_state)};
    for (std::size_t run = 0; run < inputs.size(); ++run) {
      const Tensors expected = step(inputs[run], eager_state);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        CHECK(same(replayed[run][i], expected[i]));
      }
    }
    CHECK(same(traced_state, eager_state));
  }
}

}  // namespace reel::test
