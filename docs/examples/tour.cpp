// The ways to run reel, on one small problem: fitting a line. The program checks its own results.
#include <reel/reel.hpp>

#include <cstdio>

using namespace reel;

namespace {

// Points on y = 2 x + 1.
Tensor xs() { return tensor({{-1.F}, {0.F}, {1.F}}); }
Tensor ys() { return 2 * xs() + 1; }

Tensor squared_error(const Tensor& x, const Tensor& y) {
  const VariableScope scope("line", {.reuse = Reuse::automatic});
  return mean(square(nn::dense(x, 1) - y));
}

// Ops run at once, and a tape differentiates them.
Tensor eagerly() {
  const Store store;
  const Scope scope = store.as_default();
  optim::SGD sgd({.learning_rate = 0.3});
  for (int i = 0; i < 50; ++i) {
    Tape tape;
    sgd.minimize(tape, squared_error(xs(), ys()));
  }
  return squared_error(xs(), ys());
}

// The same step, recorded on its first call and replayed after that.
Tensor traced() {
  const Store store;
  const Scope scope = store.as_default();
  optim::SGD sgd({.learning_rate = 0.3});
  const auto step = trace([&](const Tensor& x, const Tensor& y) {
    Tape tape;
    sgd.minimize(tape, squared_error(x, y));
  });
  for (int i = 0; i < 50; ++i) step(xs(), ys());
  return squared_error(xs(), ys());
}

// Every op runs and is recorded, so a result can be replayed on other inputs.
Tensor under_a_tracer() {
  const Tracer tracer;
  const Tensor x = tracer.input("x", zeros({3, 1}));
  const Tensor error = mean(square(2 * x + 1 - ys()));
  print(error);
  return tracer.session().run(error, {{x, xs()}});
}

// As in TensorFlow 1: build a graph, then run it in a session.
Tensor in_a_graph() {
  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor x = placeholder(float32, {unknown, 1}, "x");
  const Tensor y = placeholder(float32, {unknown, 1}, "y");
  const Tensor loss = squared_error(x, y);
  const Operation train = optim::SGD({.learning_rate = 0.3}).minimize(loss);

  const Session session(graph);
  session.run(global_variables_initializer());
  for (int i = 0; i < 50; ++i) session.run(train, {{x, xs()}, {y, ys()}});
  print(session.run("line/dense/kernel:0"));
  return session.run(loss, {{x, xs()}, {y, ys()}});
}

}  // namespace

int main() try {
  for (const auto way : {eagerly, traced, under_a_tracer, in_a_graph}) {
    const auto error = way().item<double>();
    std::printf("error %g\n", error);
    if (!(error < 1e-9)) return 1;
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
