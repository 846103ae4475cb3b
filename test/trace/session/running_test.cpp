// Default sessions, feeds and fetches, and control dependencies, with TensorFlow's results.
#include <thread>

#include "trace/in_graph.hpp"

namespace reel::test {

using namespace std::chrono_literals;

namespace {

Tensor endless_loop() {
  return while_loop([](const Tensor& i) { return i == i; }, [](const Tensor& i) { return i + 1; },
                    tensor(0));
}

}  // namespace

TEST_CASE_METHOD(InGraph, "default sessions nest, and belong to their thread", "[threads]") {
  const Variable v(tensor(1));
  const Session second(graph);
  session.initialize({v});
  second.assign(v, tensor(5));
  CHECK(refuses([&] { eval(v); }, "no default session"));
  const Scope outer = session.as_default();
  {
    const Scope inner = second.as_default();
    CHECK(number(eval(v + 0)) == 5);
  }
  CHECK(number(eval(v)) == 1);
  bool inherited = true;
  std::jthread([&] { inherited = default_session() || default_graph(); }).join();
  CHECK_FALSE(inherited);

  const Graph other;
  const Scope in_other = other.as_default();
  CHECK(default_session() == session);
  CHECK(default_graph() == other);
  CHECK(refuses([] { eval(constant(tensor(1))); }, "belongs to another graph"));
}

TEST_CASE("an interactive session is the default, with its graph, until it is closed") {
  InteractiveSession session;
  const Tensor two = constant(tensor(2));
  CHECK(default_graph() == session.graph());
  CHECK(number(eval(two)) == 2);
  session.close();
  CHECK_FALSE(default_session().has_value());
  CHECK(executing_eagerly());
  CHECK(refuses<FailedPrecondition>([&] { session.run(two); }, "the session is closed"));
}

TEST_CASE_METHOD(InGraph, "concurrent increments all count, through a prepared call too",
                 "[threads]") {
  const Variable count(tensor(0));
  const Tensor x = placeholder(int32, {unknown});
  const Tensor increment = count.assign_add(1);
  const auto total = session.prepare(std::pair(foldl(std::plus(), x, tensor(0)), increment), {x});
  session.initialize({count});
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads(8);
    for (int t = 0; t < 8; ++t) {
      threads[t] = std::jthread([&, t] {
        for (int i = 0; i < 125; ++i) {
          session.run(increment);
          wrong += number(total(ones({t + i % 3}, int32)).first) == t + i % 3 ? 0 : 1;
        }
      });
    }
  }
  CHECK(wrong == 0);
  CHECK(number(session.run(count)) == 2000);
  CHECK(refuses([&] { total(); }, "prepared for 1 feeds, but got 0"));
  CHECK(refuses([&] { total(tensor(1)); }, "cannot feed int32[]"));
}

TEST_CASE_METHOD(InGraph, "a finalized graph takes nothing more, and still runs") {
  const Variable v(tensor(3.F), {.name = "v"});
  const Tensor doubled = v * 2;
  graph.finalize();
  const std::string text = "the graph is finalized";
  CHECK(refuses<FailedPrecondition>([&] { return doubled + 1; }, text));
  CHECK(refuses<FailedPrecondition>([] { add_to_collection("k", 1); }, text));
  CHECK(
      refuses<FailedPrecondition>([&] { reroute(Operation(doubled).inputs()[0], doubled); }, text));
  session.initialize_remaining();
  CHECK(near(stack(session.run({doubled, graph.tensor("v:0")})), tensor({6, 3})));
}

TEST_CASE_METHOD(InGraph,
                 "a timeout or closing ends a run, and a timeout leaves the session usable",
                 "[threads]") {
  const Tensor endless = endless_loop();
  CHECK(refuses<DeadlineExceeded>([&] { session.run(endless, {}, {20ms}); }, "timeout of 20 ms"));
  CHECK(refuses<DeadlineExceeded>([&] { Session(graph, {.timeout = 5ms}).run(endless); }, "5 ms"));
  CHECK(number(session.run(constant(tensor(1)), {}, {1h})) == 1);

  const Variable started(tensor(false));
  const Tensor marking = while_loop([&](const Tensor&) { return started.assign(true); },
                                    [](const Tensor& i) { return i; }, tensor(0));
  const std::jthread closer([&] {
    while (!session.uninitialized_variables({started}).empty()) std::this_thread::yield();
    session.close();
  });
  CHECK(refuses<Cancelled>([&] { session.run(marking); }, "closed during the run"));
}

TEST_CASE_METHOD(InGraph, "a seed repeats a graph's draws, and an op's own seed pairs two ops") {
  const Tensors paired{random::normal({2}, {.seed = 3}), random::normal({2}, {.seed = 3})};
  random::seed(1);
  const Tensors free{random::normal({2}), random::normal({2})};
  const Tensors first = Session(graph).run(free);
  const Session again(graph);
  CHECK(same(stack(again.run(free)), stack(first)));
  CHECK_FALSE(same(first[0], first[1]));
  CHECK_FALSE(same(again.run(free[0]), first[0]));
  CHECK(same(again.run(paired[0] - paired[1]), zeros({2})));
}

TEST_CASE_METHOD(InGraph, "feeds cut off what is behind them, and are checked even when unneeded") {
  const Tensor x = placeholder(float32, {unknown, 2}, "x");
  const Tensor y = identity(2 * x, "y");
  const Variable v(tensor(1.F));
  const Tensor optional = placeholder_with_default(tensor({3}), {unknown});
  session.initialize({v});
  CHECK(near(session.run(y + 1, {{y, ones({1, 2})}}), tensor({{2, 2}})));
  CHECK(number(session.run(2 * v, {{v, tensor(10)}})) == 20);
  CHECK(number(session.run(
            cond(
                constant(tensor(true)), [&] { return 2 * v; }, [&] { return v.read(); }),
            {{v, tensor(10)}})) == 20);
  CHECK(number(session.run(2 * v)) == 2);
  CHECK(number(session.run(mean(optional))) == 3);
  CHECK(number(session.run(mean(optional), {{optional, tensor({4, 8})}})) == 6);

  CHECK(refuses([&] { session.run(y); }, "\"x\" (float32[?, 2]) must be fed"));
  CHECK(refuses([&] { session.run(v, {{x, ones({2})}}); },
                "cannot feed float32[2] for \"x:0\", which is float32[?, 2]"));
  CHECK(refuses([&] { session.run(y, {{"x", ones({1, 2})}}); }, "its first tensor is \"x:0\""));
  CHECK(refuses([&] { session.run(y, {{x, y}}); }, "has no value"));
  CHECK(refuses([&] { session.run("nothing:0"); }, "no node \"nothing\""));
  CHECK(refuses([&] { session.run(Tensor()); }, "the tensor is undefined"));
  CHECK_FALSE(session.run("y", {{x, ones({1, 2})}}).defined());

  const auto [empty, total, average] =
      session.run(std::tuple(y, sum(y), mean(y)), {{x, ones({0, 2})}});
  CHECK(empty.shape() == Shape{0, 2});
  CHECK(near(stack({total, average}), tensor({0.F, nan})));
}

TEST_CASE_METHOD(InGraph, "types, shapes and integer rules are known while building") {
  const Tensor x = placeholder(float32, {unknown, 14});
  const Tensor boxes = reshape(x(Slice{}, Slice{4}), {-1, 1, 2, 5})(ellipsis, Slice{1, 3});
  CHECK(boxes.shape() == Shape{unknown, 1, 2, 2});
  CHECK(boxes(ellipsis, 0).shape() == Shape{unknown, 1, 2});
  CHECK(refuses([&] { matmul(x, ones({3, 1})); }, "inner sizes 14 and 3 differ"));
  CHECK(refuses([&] { moments(x, {0, 1, 2}); }, "axis 2 is out of range"));
  CHECK(refuses([&] { return x + tensor(1); }, "have different types"));
  CHECK(refuses([] { return tensor(1) * 1.5; }, "1.5 is not a value of type int32"));
  CHECK(refuses<FailedPrecondition>([&] { (x > 0).item<bool>(); }, "cond(), while_loop()"));
  const Tensor minus_seven = constant(tensor(-7));
  CHECK(same(session.run(stack({floor_divide(minus_seven, 2), mod(minus_seven, 2)})),
             tensor({-4, 1})));
  CHECK(same(session.run(minus_seven / 2), tensor(-3.5, float64)));
  CHECK(same(session.run(cast(constant(tensor({-1.7, 1.7})), int32)), tensor({-1, 1})));
  CHECK(same(session.run(one_hot(minus_seven, 2)), zeros({2})));
}

TEST_CASE_METHOD(InGraph, "control dependencies reach only the nodes made in their scope") {
  const Variable count(tensor(0));
  const Tensor older = constant(tensor(1.F));
  const Tensor once = count.assign_add(1);
  const Tensor ten = count.assign_add(10);
  const auto added_by = [&](const Fetch& fetch, const Feeds& feeds = {}) {
    session.initialize({count});
    session.run({fetch}, feeds);
    return number(session.run(count));
  };
  const ControlDependencies outer({once});
  const Tensor dependent = identity(older);
  CHECK(added_by(older) == 0);
  CHECK(added_by(dependent) == 1);
  CHECK(added_by(dependent, {{dependent, tensor(0)}}) == 0);
  CHECK(added_by(dependent, {{once, tensor(0)}}) == 1);
  CHECK(added_by(count.read()) == 1);
  {
    const ControlDependencies inner({ten});
    CHECK(added_by(ones({2})) == 11);
    CHECK(number(session.run(count.read())) == 22);
  }
  const NameScope names("s");
  const Variable parts = get_variable("p", {2}, {.partitioner = {{.parts = 2}}});
  CHECK(added_by(Variable(older).initializer()) + added_by(parts.parts()[1].initializer()) == 0);
  CHECK(Operation(constant(older)).control_inputs() == std::vector<Operation>{once});
  {
    const InitScope lifted;
    const Tensor free = constant(older, "free");
    CHECK(free.name() == "s/free:0");
    CHECK(added_by(free) == 0);
  }
  const ControlDependencies cleared(std::nullopt);
  CHECK(added_by(identity(older)) == 0);
  CHECK(added_by(group({ten, ten})) == 10);
  CHECK(added_by(group({})) == 0);
  CHECK(added_by(with_dependencies({ten}, {older, once})[0]) == 11);
}

TEST_CASE_METHOD(InGraph, "identity names a snapshot") {
  const Variable w(tensor(1.F));
  const Tensor old = identity(w, "old");
  const ControlDependencies after({old});
  const Tensor updated = w.assign_add(1);
  session.initialize({w});
  CHECK(near(stack(session.run({old, updated, w + 0})), tensor({1, 2, 2})));
  CHECK(old.name() == "old:0");
  CHECK(identity(stack({zeros({4, 10}), placeholder(float32, {4, 10})})).shape() ==
        Shape{2, 4, 10});
}

TEST_CASE_METHOD(InGraph, "an assertion fails as early as it can, and only if it is run") {
  const Tensor vector = placeholder(float32, {2}, "vector");
  const Tensor any = placeholder(float32, Shape::any(), "any");
  CHECK(refuses([&] { assert_rank(vector, 0, "oh"); },
                "oh: \"vector:0\" has the wrong rank; the wanted rank is 0"));
  CHECK(assert_rank(vector, 1).type() == "NoOp");
  CHECK(refuses([&] { assert_rank(any, tensor(1.F)); }, "needs an integer tensor"));
  CHECK(refuses([&] { assert_rank(any, tensor({1})); }, "must have shape []"));
  CHECK(refuses([&] { session.run(assert_rank(any, 2, "oh"), {{any, ones({3})}}); },
                "\"any:0\" has the wrong rank; the wanted rank is 2; its shape is [3]"));
  const Operation at_least = assert_rank_at_least(any, 1);
  session.run(at_least, {{any, tensor({1, 2})}});
  CHECK(refuses([&] { session.run(at_least, {{any, tensor(1)}}); }, "the least rank is 1"));

  const Operation positive = assert_positive(any);
  session.run(positive, {{any, ones({0})}});
  CHECK(number(session.run(sum(any), {{any, tensor({1, -1})}})) == 0);
  CHECK(
      refuses([&] { session.run(positive, {{any, tensor({1, -1})}}); }, "\"any:0\" is [ 1. -1.]"));
  CHECK(refuses([] { assert_equal(constant(tensor(1)), 2); }, "does not hold"));
  CHECK(refuses([&] { session.run(assert_less(any, 0), {{any, tensor(0)}}); },
                "\"any:0\" < b does not hold"));
  session.run(assert_less_equal(any, 0), {{any, tensor(0)}});
  CHECK(refuses([&] { session.run(group({check_finite(any, "the loss")}), {{any, tensor(nan)}}); },
                "the loss"));
}

TEST_CASE("assertions run with a traced function, and with a branch only if it is taken") {
  const auto checked = trace([](const Tensor& x) {
    assert_that(x < 10, "too large", {x});
    return cond(
        x > 0, [&] { return x; },
        [&] {
          assert_that(tensor(false), "not positive");
          return x;
        });
  });
  CHECK(number(checked(tensor(1))) == 1);
  CHECK(refuses([&] { checked(tensor(11)); }, "too large"));
  CHECK(refuses([&] { checked(tensor(0)); }, "not positive"));
}

TEST_CASE("traced code follows sizes, draws and state, and is not left changed by an error") {
  const auto average = trace([](const Tensor& x) { return sum(x) / x.shape()[0]; });
  CHECK(number(average(ones({2})) + average(ones({4}))) == 2);
  {
    const Tracer tracer;
    const Tensor x = tracer.input("x", ones({2}));
    const Tensor y = sum(x) / x.shape()[0];
    CHECK(refuses([&] { eval(y, {{x, ones({4})}}); }, "cannot feed float32[4]"));
  }
  const auto dropout = trace(value_and_grad(
      [](const Tensor& x) { return x * cast(random::bernoulli({64}, 0.5), float32); }));
  const auto [first, slope] = dropout(ones({64}));
  CHECK(same(first, slope));
  CHECK_FALSE(same(first, dropout(ones({64})).first));

  const Variable training(tensor(true));
  const Variable rate(tensor(1.F), {.trainable = false});
  const auto mode =
      trace([&] { return cond(training, [&] { return rate * 2; }, [&] { return -rate; }); });
  CHECK(number(mode()) == 2);
  training.assign(false);
  rate.assign(3);
  CHECK(number(mode()) == -3);
}

TEST_CASE("a thread's modes do not reach another, and end with an exception", "[threads]") {
  const auto is_plain = [] {
    return executing_eagerly() && !default_graph() && !default_session() &&
           current_variable_scope().name.empty() && (ones({}) + 1).name().empty();
  };
  bool other_is_plain = false;
  CHECK(refuses(
      [&] {
        const InteractiveSession session;
        const VariableScope scope("s");
        const DeviceScope device("/gpu:0");
        cond(
            placeholder(boolean, {}),
            [&] {
              std::jthread([&] { other_is_plain = is_plain(); }).join();
              throw InvalidArgument("stop");
            },
            [] {});
      },
      "stop"));
  CHECK(other_is_plain);
  CHECK(is_plain());
}

TEST_CASE("an interactive session closes with its scope, and a default one only stands down") {
  const Graph graph;
  const Session ended = [&] {
    const InteractiveSession session(graph);
    constant(tensor(2), "two");
    return Session(session);
  }();
  CHECK(refuses<FailedPrecondition>([&] { ended.run("two:0"); }, "the session is closed"));

  const Session plain(graph);
  {
    const Scope scope = plain.as_default();
    CHECK_FALSE(default_graph().has_value());
    CHECK(number(eval("two:0")) == 2);
  }
  CHECK(number(plain.run("two:0")) == 2);
}

}  // namespace reel::test
