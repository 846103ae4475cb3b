// Work and memory that must stay in proportion to a graph.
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

}  // namespace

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
