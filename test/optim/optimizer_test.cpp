#include <cmath>

#include "support/support.hpp"
#include "trace/in_graph.hpp"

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
  for (int step = 0; step < 2; ++step) {
    session.run(train, {{rate, tensor(0.1)}});
  }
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

TEST_CASE("the other optimizers take TensorFlow's steps too") {
  using namespace optim;
  CHECK(near(trajectory(Momentum({0.1})), tensor({0.8, 0.46})));
  CHECK(
      near(trajectory(Momentum({.learning_rate = 0.1, .nesterov = true})), tensor({0.62, 0.2224})));
  CHECK(near(trajectory(RMSProp({0.1})), tensor({0.824588, 0.687251})));
  CHECK(near(trajectory(RMSProp({.learning_rate = 0.1, .momentum = 0.5, .epsilon = 1})),
             tensor({0.868124, 0.691744})));
  CHECK(near(trajectory(RMSProp({.learning_rate = 0.1, .centered = true})),
             tensor({0.821826, 0.678849})));
  CHECK(near(trajectory(Adagrad({0.1})), tensor({0.901227, 0.834737})));
  CHECK(near(trajectory(Adadelta({1})), tensor({0.999553, 0.9991}), 1e-6));
  CHECK(refuses([] { RMSProp({.decay = 2}); }, "decay must be in [0, 1]"));
}

TEST_CASE("AdamW decays apart from the gradient, and LAMB steps by the weight's norm") {
  using namespace optim;
  CHECK(near(trajectory(AdamW({0.1}, {0.5}))(0), 0.95 - 0.1));
  CHECK(near(trajectory(AdamW({0.1}, {0.5, [](const Variable&) { return false; }})),
             tensor({0.9, 0.800413})));
  CHECK(near(trajectory(LAMB({0.1})), tensor({0.9, 0.81})));
  // The step is (1, -1) + (3, 4) / 2, scaled from its norm to 5.
  const Variable w(tensor({3.F, 4.F}));
  LAMB({0.1}, {0.5}).apply_gradients({{tensor({7.F, -2.F}), w}});
  CHECK(near(w, tensor({3 - 1.25 / std::sqrt(7.25), 4 - 0.5 / std::sqrt(7.25)})));
}

TEST_CASE_METHOD(InGraph, "slots have TensorFlow's names, and one call resets an optimizer") {
  const Variable w = get_variable("w", {}, {.initializer = init::ones()});
  optim::RMSProp centered({.centered = true});
  optim::Adam adam({0.1});
  optim::Momentum momentum;
  optim::Adagrad adagrad;
  optim::Adadelta adadelta;
  std::vector<Operation> steps;
  for (optim::Optimizer* each :
       std::initializer_list<optim::Optimizer*>{&centered, &adam, &momentum, &adagrad, &adadelta}) {
    steps.push_back(each->minimize(w * w));
  }
  CHECK(centered.slot_names() == Names{"mg", "momentum", "rms"});
  CHECK(names_of({centered.slot(w, "rms"), centered.slot(w, "mg"), centered.slot(w, "momentum"),
                  momentum.slot(w, "momentum"), adagrad.slot(w, "accumulator"),
                  adadelta.slot(w, "accum"), adadelta.slot(w, "accum_update")}) ==
        Names{"w/RMSProp:0", "w/RMSProp_1:0", "w/RMSProp_2:0", "w/Momentum:0", "w/Adagrad:0",
              "w/Adadelta:0", "w/Adadelta_1:0"});
  CHECK_FALSE(adam.slot(w, "beta1_power").defined());
  session.initialize_remaining();
  session.run(steps[1]);
  session.run(adam.reset());
  CHECK(near(stack(session.run(adam.variables())), tensor({0.9, 0.999, 0., 0.})));
  CHECK(near(session.run(w), 0.9));
}

TEST_CASE_METHOD(InGraph, "gradients can be computed, fed back, clipped and constrained") {
  const Variable w(tensor(1.F), {.constraint = [](const Tensor& x) { return clip(x, 0, 2); }});
  const Variable unused(tensor(1.F));
  optim::SGD sgd({1});
  const std::vector<optim::Gradient> pairs = sgd.compute_gradients(w * tensor({1.F, 2.F}));
  const Tensor fed = placeholder(float32, {});
  const Operation step = sgd.apply_gradients({{fed, w}});
  session.initialize_remaining();
  CHECK(near(session.run(pairs.at(0).gradient), 3));
  CHECK_FALSE(pairs.at(1).gradient.defined());
  session.run(step, {{fed, tensor(5.F)}});
  CHECK(near(session.run(w), 0));
  CHECK(near(session.run(w.assign(7)), 7));
  session.run(sgd.minimize(unused * 100, {.clip_norm = 0.5}));
  CHECK(near(session.run(unused), 0.5));
  CHECK(refuses([&] { sgd.minimize(cast(w, int32)); }, "int32"));
  CHECK(refuses([&] { sgd.apply_gradients({}); }, "no variable has a gradient"));
}

TEST_CASE_METHOD(InGraph, "the loss that is fetched with a step is that from before it") {
  const Variable w(tensor(42.F));
  const Tensor loss = w * 1 - 1;
  const Operation step = optim::SGD({0.5}).minimize(loss);
  session.initialize_remaining();
  CHECK(near(session.run({step, loss})[1], 41));
  CHECK(near(session.run(w), 41.5));
}

TEST_CASE("a sparse gradient sums repeats, and only Adam moves the other rows") {
  const bool traced = GENERATE(false, true);
  const auto after_two_steps = [&](optim::Optimizer&& optimizer) {
    const Variable w(ones({3}));
    const auto step = [&](const Tensor& rows) {
      Tape tape;
      optimizer.minimize(tape, sum(gather(w, rows)));
    };
    for (const Tensor& rows : {tensor({0, 0}), tensor({1})}) {
      traced ? trace(step)(rows) : step(rows);
    }
    return w.read();
  };
  CHECK(near(after_two_steps(optim::Adam({0.1})), tensor({0.832994, 0.925587, 1.})));
  CHECK(near(after_two_steps(optim::Momentum({0.1})), tensor({0.8, 0.9, 1.})));
  CHECK(near(after_two_steps(optim::Adagrad({0.1})), tensor({0.901227, 0.904654, 1.})));
  CHECK(near(after_two_steps(optim::Accumulated(optim::SGD({0.1}), 2)), tensor({0.9, 0.95, 1.})));
}

TEST_CASE("every optimizer takes the same steps eagerly, traced and in a graph") {
  using namespace optim;
  const Tensor target = tensor({1.F, -2.F});
  const auto check = [&](const auto& make) {
    Tensors ends;
    for (const bool traced : {false, true}) {
      const Variable w(ones({2}) * 3);
      auto optimizer = make();
      const auto step = [&] {
        Tape tape;
        optimizer.minimize(tape, square(w - target));
      };
      const auto replay = trace(step);
      for (int i = 0; i < 5; ++i) {
        traced ? replay() : step();
      }
      ends.push_back(w);
    }
    const InGraph opened;
    const Variable w(ones({2}) * 3);
    const Operation step = make().minimize(square(w - target));
    opened.session.initialize_remaining();
    for (int i = 0; i < 5; ++i) {
      opened.session.run(step);
    }
    CHECK(same(ends[1], ends[0]));
    CHECK(same(opened.session.run(w), ends[0]));
    CHECK(all(ends[0] < 3).item<bool>());
  };
  check([] { return Momentum(); });
  check([] { return RMSProp({.centered = true}); });
  check([] { return Adagrad(); });
  check([] { return Adadelta({1}); });
  check([] { return AdamW(); });
  check([] { return LAMB(); });
  check([] { return LossScaled(Accumulated(Adam(), 2), {.growth_steps = 2}); });
}

TEST_CASE("accumulated gradients make one step on their mean") {
  CHECK(near(trajectory(optim::Accumulated(optim::Momentum({0.1}), 2)), tensor({1., 0.8})));
}

TEST_CASE("loss scaling saves a gradient that float16 would lose, and skips an overflow") {
  const Variable w(tensor(1.F));
  optim::LossScaled scaled(optim::SGD({1e7}), {.initial = 1024, .growth_steps = 2});
  const auto step = [&](double slope) {
    Tape tape;
    scaled.minimize(tape, cast(cast(w, float16), float32) * slope);
  };
  step(1e-8);
  CHECK(near(w, 0.9, 1e-3));
  step(1e3);
  CHECK(near(w, 0.9, 1e-3));
  CHECK(near(scaled.loss_scale(), 512));
  for (int i = 0; i < 2; ++i) {
    step(0);
  }
  CHECK(near(scaled.loss_scale(), 1024));
}

TEST_CASE("schedules follow their step") {
  using namespace optim;
  const Variable step(tensor(0, int64));
  const auto at = [&](int count, const Rate& rate) {
    step.assign(count);
    return rate(float32);
  };
  CHECK(near(at(15, exponential_decay(step, {1, 10, 0.5})), 0.353553));
  CHECK(near(at(15, exponential_decay(step, {1, 10, 0.5, true})), 0.5));
  CHECK(near(at(15, polynomial_decay(step, {1, 20})), 0.25));
  CHECK(near(at(15, cosine_decay(step, {1, 20})), 0.146447));
  CHECK(near(at(30, polynomial_decay(step, {1, 20})), 0));
  CHECK(near(at(30, cosine_decay(step, {1, 20})), 0));
  CHECK(near(at(10, piecewise_constant(step, {10}, {1, 0.1})), 1));
  CHECK(near(at(11, piecewise_constant(step, {10}, {1, 0.1})), 0.1));
  CHECK(near(at(0, warm_up(step, 4, 2)), 0.5));
  CHECK(near(at(9, warm_up(step, 4, 2)), 2));
  CHECK(refuses([&] { piecewise_constant(step, {10}, {1}); }, "one more rate"));
}

TEST_CASE_METHOD(InGraph, "an accumulated step refuses a variable that an earlier one would skip") {
  const Variable a(tensor(0.F));
  const Variable b(tensor(0.F));
  optim::Accumulated accumulated(optim::SGD(), 2);
  accumulated.minimize(a * 1);
  CHECK(refuses<FailedPrecondition>([&] { accumulated.minimize(b * 1); }, "build()"));
}

TEST_CASE("loss scaling works inside accumulation too") {
  const Variable w(tensor(1.F));
  Tape tape;
  optim::Accumulated(optim::LossScaled(optim::SGD({1e7})), 1)
      .minimize(tape, cast(cast(w, float16), float32) * 1e-8);
  CHECK(near(w, 0.9, 1e-3));
}

TEST_CASE_METHOD(InGraph, "gradients that are applied apart still bring batch norm's updates") {
  nn::BatchNorm norm;
  optim::SGD sgd;
  const Operation step =
      sgd.apply_gradients(sgd.compute_gradients(square(norm(ones({2, 1}), true))));
  session.initialize_remaining();
  session.run(step);
  CHECK(near(session.run(norm.variables()[2]), tensor({0.01})));
}

TEST_CASE_METHOD(InGraph, "an optimizer's state is not trainable, and is initialized apart") {
  const Variable w = get_variable("w", {}, {.initializer = init::ones()});
  const Variable steps = create_global_step();
  optim::Adam adam({0.1});
  const Operation train = adam.minimize(w * w, {.global_step = steps});
  CHECK(names_of(trainable_variables()) == Names{"w:0"});
  CHECK(names_of({adam.slot(w, "m"), adam.slot(w, "v")}) == Names{"w/Adam:0", "w/Adam_1:0"});
  CHECK(refuses([&] { adam.minimize(w * w, {.variables = std::vector<Variable>()}); },
                "no variable has a gradient"));

  session.initialize_remaining();
  session.run(train);
  session.initialize(adam.variables());
  CHECK(near(stack(session.run(adam.variables())), tensor({0.9, 0.999, 0., 0.})));
  CHECK(near(session.run(w), 0.9));
  CHECK(near(session.run(steps), 1));
}

TEST_CASE_METHOD(InStore, "schedules end at their final rate, and a rate can be any function") {
  const Variable step(tensor(5));
  const optim::Rate squared =
      optim::polynomial_decay(step, {.initial = 3, .steps = 10, .final = 1, .power = 2});
  CHECK(near(squared(float32), 1.5));
  CHECK(near(optim::cosine_decay(step, {.initial = 3, .steps = 10, .final = 1})(float32), 2));
  CHECK(near(optim::Rate::computed([&] { return step / 2; })(float32), 2.5));
}

}  // namespace reel::test
