// Work and memory that must stay in proportion to a graph.
#include <algorithm>
#include <ranges>

#include "core/allocator.hpp"
#include "trace/graph/graph_state.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

// Adds 1 inside `depth` loops of one pass each. Their counters are needed, but never fetched.
Tensor inside_loops(const Tensor& x, int depth) {
  if (depth == 0) return x + 1;
  return while_loop([](const Tensor& i, const Tensor&) { return i < 1; },
                    [&](const Tensor& i, const Tensor& y) {
                      return std::pair(i + 1, inside_loops(y, depth - 1));
                    },
                    std::pair(tensor(0), x))
      .second;
}

// The most that `action` holds at once, in tensors like `unit`.
template <class Action>
double peak_in(const Tensor& unit, const Action& action) {
  const std::size_t before = detail::take_host_usage().now;
  action();
  return static_cast<double>(detail::take_host_usage().most - before) /
         static_cast<double>(unit.size() * item_size(unit.dtype()));
}

template <class Body>
Tensor repeated(int passes, const Tensor& start, const Body& body) {
  return while_loop([&](const Tensor& t, const Tensor&) { return t < passes; },
                    [&](const Tensor& t, const Tensor& x) { return std::pair(t + 1, body(t, x)); },
                    std::pair(tensor(0), start))
      .second;
}

}  // namespace

TEST_CASE("a tape keeps no activations for frozen weights") {
  const Tensor x = ones({8, 16, 16, 32});
  const Tensor matrix = eye(32);
  const Tensor filter = reshape(matrix, {1, 1, 32, 32});
  CHECK(peak_in(x, [&] {
          Tape tape;
          tape.watch(x);
          Tensor y = x;
          std::ranges::for_each(std::views::iota(0, 20),
                                [&](int) { y = 2 * conv(matmul(y, matrix), filter) * 3 / 6; });
          CHECK(near(max(abs(tape.gradient(sum(y), x) - 1)), 0));
        }) < 8);
}

TEST_CASE("the gradients of parts of a tensor are added into one") {
  const Tensor x = ones({8, 50, 512});
  const auto part = GENERATE(
      as<Tensor (*)(const Tensor&, int)>(),
      [](const Tensor& all, int t) { return all(Slice{}, t); },
      [](const Tensor& all, int t) { return gather(all, tensor(t), 1); });
  Tape tape;
  tape.watch(x);
  Tensor total = tensor(0.F);
  for (int t = 0; t < 100; ++t) total += sum(part(x, t % 50)) * t;
  Tensor slopes;
  CHECK(peak_in(x, [&] { slopes = tape.gradient(total, x); }) < 1.5);
  CHECK(near(slopes(3, Slice{}, 7), cast(arange(50), float32) * 2 + 50));
}

TEST_CASE("a recorded loop writes rows in place, and leaves what it was given") {
  const Tensor start = contiguous(zeros({100, 1024}));
  const auto fill = trace([](const Tensor& all) {
    return repeated(100, all, [](const Tensor& t, const Tensor& rows) {
      const Tensor row = ones({1024}) * cast(t, float32);
      return scatter(scatter(rows, t, row), t, row, Combine::add);
    });
  });
  Tensor filled;
  CHECK(peak_in(start, [&] { filled = fill(start); }) < 1.5);
  CHECK(near(filled(Slice{}, 5), cast(arange(100), float32) * 2));
  CHECK(near(max(start), 0));
}

TEST_CASE("a loop's gradient adds the row that each pass read") {
  const Variable table(ones({200, 1024}));
  const auto slopes = trace([&] {
    Tape tape;
    const Tensor last = repeated(20, tensor(0.F), [&](const Tensor& t, const Tensor& total) {
      return total + sum(gather(table, mod(t, 8)));
    });
    return tape.gradient(last, table);
  });
  Tensor found;
  slopes();
  CHECK(peak_in(table, [&] { found = slopes(); }) < 1.5);
  CHECK(near(found(Slice{2, 10}, 0), tensor({3.F, 3.F, 2.F, 2.F, 2.F, 2.F, 0.F, 0.F})));
}

TEST_CASE("a replayed sum holds few of its terms") {
  const Tensor x = random::normal({1024, 512});
  const auto total = [](const Tensor& input) {
    Tensor all = input;
    for (int i = 1; i <= 40; ++i) all = all + softmax(input * i);
    return all;
  };
  Tensor replayed;
  CHECK(peak_in(x, [&] { replayed = trace(total)(x); }) < 12);
  CHECK(near(replayed, total(x)));
}

TEST_CASE("a tracer that keeps after each step holds no more than one") {
  const Tracer tracer;
  const Tensor first = tracer.input("first", tensor(1.F));
  Tensor y;
  for (int step = 0; step < 2000; ++step) {
    y = tracer.name("y", tracer.input("x", tensor(2.F)) * first);
    tracer.keep({y});
  }
  CHECK(tracer.graph().size() == 3);
  CHECK(tracer.graph().tensor("y:0").name() == y.name());
  CHECK(refuses<NotFound>([&] { tracer.graph().tensor("y_1:0"); }, "no node"));
  CHECK(near(tracer.session().run(y, {{"x:0", tensor(5.F)}}), 5));

  // Dropped nodes have no storage of their own.
  const detail::GraphState& state = *detail::Access::state(tracer.graph());
  CHECK(state.node(1).is_dropped());
  CHECK(&state.node(1) == &state.node(2));
}

TEST_CASE("a dropped node cannot be edited") {
  const Tracer tracer;
  const Tensor x = tracer.input("x", tensor(1.F));
  const Operation dropped(-x);
  tracer.keep({x});
  CHECK(refuses<FailedPrecondition>([&] { dropped.add_control_input(x); }, "dropped"));
}

TEST_CASE_METHOD(InGraph, "forty nested loops are planned and run") {
  const Tensor x = placeholder(float32, {});
  CHECK(near(session.run(inside_loops(x, 40), {{x, tensor(1.F)}}), 2));
}

}  // namespace reel::test
