#include "support/support.hpp"

namespace reel::test {

namespace {

// The weight after each of two steps on w * w from 1.
Tensor trajectory(optim::Optimizer&& optimizer) {
  const Variable w(tensor(1.F), {.name = "w"});
  std::vector<float> values;
  for (int step = 0; step < 2; ++step) {
    Tape tape;
    optimizer.minimize(tape, w * w);
    values.push_back(w.read().item<float>());
  }
  return tensor(values);
}

}  // namespace

TEST_CASE("optimizers take TensorFlow's steps") {
  CHECK(near(trajectory(optim::SGD({.learning_rate = 0.1})), tensor({0.8F, 0.64F})));
  CHECK(near(trajectory(optim::Adam({.learning_rate = 0.1})), tensor({0.9F, 0.800413F})));
  CHECK(near(trajectory(optim::Adam({.learning_rate = 0.1, .epsilon = 1})),
             tensor({0.994052F, 0.985867F})));
}

TEST_CASE("Adam can place epsilon as its paper does") {
  // The first step is 0.1 * 2 / (2 + 1).
  CHECK(near(trajectory(optim::Adam(
                 {.learning_rate = 0.1, .epsilon = 1, .epsilon_after_correction = true})),
             tensor({0.933333F, 0.867560F})));
}

TEST_CASE("Adam's state has TensorFlow's names, in a store or outside one") {
  const Names expected{"beta1_power:0", "beta2_power:0", "w/Adam:0", "w/Adam_1:0"};
  const auto state_after_two_steps = [] {
    const Variable w(tensor(1.F), {.name = "w"});
    const Variable unused(tensor(1.F));
    optim::Adam adam;
    for (int step = 0; step < 2; ++step) {
      adam.apply_gradients({{tensor(1.F), w}, {Tensor(), unused}});
    }
    return adam.variables();
  };
  CHECK(names_of(state_after_two_steps()) == expected);
  const InStore opened;
  const std::vector<Variable> state = state_after_two_steps();
  CHECK(names_of(state) == expected);
  CHECK(near(state[0], 0.729));
  CHECK(near(state[1], 0.997003));
}

TEST_CASE("in a graph, minimize makes its state once, under the scope, and counts steps") {
  const Graph graph;
  const Scope recording = graph.as_default();
  const Variable w = get_variable("net/a", {}, {.initializer = init::ones()});
  const Variable steps = get_variable("global_step", {}, {.dtype = int64});
  const Tensor rate = placeholder(float32, {});
  optim::Adam adam({.learning_rate = rate});
  const VariableScope scope("optimizer", {.reuse = Reuse::yes});
  const Operation train = adam.minimize(w * w, {.global_step = steps});
  adam.minimize(w * 2);
  CHECK(names_of(global_variables("optimizer")) ==
        Names{"optimizer/beta1_power:0", "optimizer/beta2_power:0", "optimizer/net/a/Adam:0",
              "optimizer/net/a/Adam_1:0"});
  CHECK(get_collection<Operation>(keys::train_op).size() == 2);

  const Session session(graph);
  session.run(global_variables_initializer());
  for (int step = 0; step < 2; ++step) session.run(train, {{rate, tensor(0.1)}});
  CHECK(near(session.run(w), 0.800413));
  CHECK(near(session.run(steps), 2));
}

TEST_CASE("a variable that is listed twice is stepped once") {
  const Variable w(tensor(1.F));
  Tape tape;
  optim::SGD({.learning_rate = 0.1}).minimize(tape, w * w, {.variables = {{w, w}}});
  CHECK(near(w, 0.8));
}

TEST_CASE("a refused step changes nothing") {
  const Variable a(tensor(1.F));
  const Variable b(ones({2}), {.name = "b"});
  optim::SGD sgd;
  CHECK(refuses([&] { sgd.apply_gradients({{tensor(1.F), a}, {ones({3}), b}}); },
                "\"b\" is float32[2], but its gradient is float32[3]"));
  CHECK(near(a, 1));
  const Tensor before_the_tape = a * a;
  Tape tape;
  CHECK(refuses([&] { sgd.minimize(tape, before_the_tape); }, "no variable has a gradient"));
  CHECK(refuses([] { optim::Adam({.beta1 = 1}); }, "[0, 1)"));
}

TEST_CASE("a zero gradient leaves a 16-bit weight alone") {
  const Variable w(ones({2}, float16));
  optim::Adam().apply_gradients({{zeros({2}, float16), w}});
  CHECK(same(w, ones({2}, float16)));
}

TEST_CASE("a graph's step must be made in its scope") {
  const Graph graph;
  const Variable w = [&] {
    const Scope recording = graph.as_default();
    return get_variable("w", {});
  }();
  CHECK(refuses<FailedPrecondition>([&] { optim::Adam().minimize(w * w, {.variables = {{w}}}); },
                                    "must be the default"));
}

}  // namespace reel::test
