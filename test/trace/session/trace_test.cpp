#include <thread>

#include "support/support.hpp"

namespace reel::test {

TEST_CASE("a function is recorded once for each kind of argument") {
  int recordings = 0;
  const auto scaled = trace([&](const Tensor& x, int factor) {
    ++recordings;
    return sum(x) * factor / x.shape()[0];
  });
  CHECK(near(scaled(tensor({1.F, 3.F}), 1), 2));
  CHECK(near(scaled(tensor({5.F, 7.F}), 1), 6));
  CHECK(recordings == 1);
  CHECK(near(scaled(ones({4}), 1), 1));
  CHECK(near(scaled(ones({4}), 3), 3));
  CHECK(same(scaled(ones({4}, float64), 3), tensor(3, float64)));
  CHECK(near(scaled(tensor({1.F, 3.F}), 1), 2));
  CHECK(recordings == 4);
}

TEST_CASE("arguments and results keep their structure") {
  using Named = std::map<std::string, Tensor>;
  const auto function = trace([](const Tensors& list, const Named& named) {
    return std::tuple(list.back() + named.begin()->second,
                      Named{{named.begin()->first, list[0]}, {"none", Tensor()}}, tensor(7));
  });
  const auto [total, named, seven] =
      function(Tensors{tensor(1), tensor(2)}, Named{{"a", tensor(10)}});
  CHECK(near(total, 12));
  CHECK(near(named.at("a"), 1));
  CHECK_FALSE(named.at("none").defined());
  CHECK(near(seven, 7));
  CHECK(
      std::get<1>(function(Tensors{tensor(1), tensor(2)}, Named{{"b", tensor(10)}})).contains("b"));
}

TEST_CASE("state follows program order, and effects that nothing fetches still run") {
  const Variable v(tensor(1.F));
  const auto bump = trace([&] {
    const Tensor before = v;
    v.assign_add(1);
    return std::pair(before, v.read());
  });
  const auto first = bump();
  const auto second = bump();
  CHECK(near(first.first, 1));
  CHECK(near(first.second, 2));
  CHECK(near(second.second, 3));
  v.assign(10);
  trace([](const Variable& target) { target.assign(target * 2); })(v);
  CHECK(near(bump().first, 20));
}

TEST_CASE("reading a traced value throws, and leaves the thread eager") {
  const auto branchy = trace([](const Tensor& x) { return x.item<float>() > 0 ? x : -x; });
  CHECK(refuses<FailedPrecondition>([&] { branchy(tensor(1.F)); },
                                    "has no value while it is being recorded"));
  CHECK(executing_eagerly());
  Tensor leaked;
  trace([&](const Tensor& x) { leaked = x; })(tensor(1.F));
  CHECK(refuses<FailedPrecondition>([&] { leaked + 1; }, "must return its results"));
}

TEST_CASE("a tensor that leaks from a recording is refused while the recording lives too") {
  Tensor leaked;
  const auto leaky = trace([&](const Tensor& x) { leaked = x; });
  leaky(tensor(1.F));
  CHECK(refuses<FailedPrecondition>([&] { leaked + 1; }, "must return its results"));
}

TEST_CASE_METHOD(InStore, "a replay draws what the seeded eager code draws") {
  const auto draw = [](const Tensor& x) { return x + random::normal({4}) - random::normal({4}); };
  random::seed(5);
  const Tensors eager = {draw(zeros({4})), draw(zeros({4}))};
  const auto traced = trace(draw);
  random::seed(5);
  CHECK(same(traced(zeros({4})), eager[0]));
  CHECK(same(traced(zeros({4})), eager[1]));
  CHECK_FALSE(near(eager[0], eager[1]));
}

TEST_CASE_METHOD(InStore, "recording again makes no second set of variables") {
  optim::Adam adam;
  const auto step = trace([&](const Tensor& x) {
    Tape tape;
    adam.minimize(tape, nn::dense(nn::dense(x, 3), 1));
  });
  step(ones({2, 4}));
  const std::size_t made = store.variables().size();
  step(ones({5, 4}));
  CHECK(made == 14);
  CHECK(store.variables().size() == made);

  const auto careless = trace([](const Tensor& x) { return x * Variable(tensor(2.F)); });
  CHECK(near(careless(tensor(3.F)), 6));
  CHECK(refuses([&] { careless(ones({2})); }, "use get_variable"));
  CHECK(refuses([] { trace([](const Tensor& x) { return Variable(x).read(); })(ones({})); },
                "not known while tracing"));
}

TEST_CASE("a traced function can be differentiated and traced again") {
  const auto cube = trace([](const Tensor& x) { return x * x * x; });
  const Tensor x = tensor(2.F);
  CHECK(near(cube(x), 8));
  CHECK(near(trace([&](const Tensor& y) { return cube(y) + 1; })(x), 9));
  Tape tape;
  tape.watch(x);
  CHECK(near(tape.gradient(cube(x), x), 12));
}

TEST_CASE("threads replay one function with different shapes", "[threads]") {
  const auto total = trace([](const Tensor& x) { return sum(exp(x - x) * 2); });
  std::vector<int> wrong(6);
  {
    std::vector<std::jthread> threads;
    threads.reserve(wrong.size());
    for (int& count : wrong) {
      threads.emplace_back([&] {
        for (int size = 1; size < 150; ++size) {
          count += total(ones({size % 75})).item<int>() == 2 * (size % 75) ? 0 : 1;
        }
      });
    }
  }
  CHECK(wrong == std::vector(6, 0));
}

TEST_CASE("a tracer shows values as it records, and replays from any point") {
  const Tracer tracer;
  const Tensor x = tracer.input("x", tensor({1.F, 2.F}));
  const Variable w(tensor(2.F), {.name = "w"});
  const Tensor squares = x * x;
  const Tensor y = identity(sum(squares) * w, "y");
  CHECK(near(y, 10));
  CHECK(near(gradients(y, {w})[0], 5));
  const Session& session = tracer.session();
  CHECK(near(session.run(y), 10));
  CHECK(near(session.run("y:0", {{"x:0", tensor({3.F, 4.F})}}), 50));
  CHECK(near(session.run(y, {{squares, ones({2})}}), 4));
  w.assign(3);
  CHECK(near(session.run(y), 15));
  CHECK(refuses([&] { session.run(y, {{x, ones({4})}}); }, "cannot feed float32[4]"));
}

TEST_CASE("one model trains alike eagerly, traced, under a tracer and in a graph") {
  const Tensor images = noise({6, 8, 8, 2}, -1, 1, float32);
  const Tensor labels = tensor({0, 1, 2, 0, 1, 2});
  const auto loss_of = [&](const Tensor& x) {
    const VariableScope scope("net", {.reuse = Reuse::automatic});
    const Tensor features =
        max_pool(relu(nn::batch_norm(nn::conv(x, 4, 3, {.use_bias = false}), true)), 2);
    return mean(sparse_softmax_cross_entropy(nn::dense(flatten(features), 3), labels));
  };
  const auto third_loss = [&](const auto& wrap) {
    random::seed(1);
    optim::Adam adam({.learning_rate = 0.01});
    const auto step = wrap([&](const Tensor& x) {
      Tape tape;
      Tensor loss = loss_of(x);
      adam.minimize(tape, loss);
      return loss;
    });
    const Tensor first = step(images);
    step(images);
    Tensor third = step(images);
    CHECK(third.item<float>() < first.item<float>());
    return third;
  };
  const auto plainly = [](auto step) { return step; };
  const Tensor expected = (InStore(), third_loss(plainly));
  CHECK(same((InStore(), third_loss([](auto step) { return trace(step); })), expected));
  CHECK(same((Tracer(), third_loss(plainly)), expected));

  const Graph graph;
  const Scope recording = graph.as_default();
  random::seed(1);
  const Tensor x = placeholder(float32, {unknown, 8, 8, 2});
  const Tensor loss = loss_of(x);
  const Operation train = optim::Adam({.learning_rate = 0.01}).minimize(loss);
  const Session session(graph);
  session.run(global_variables_initializer());
  for (int step = 0; step < 2; ++step) session.run(train, {{x, images}});
  CHECK(same(session.run({train, loss}, {{x, images}})[1], expected));
}

TEST_CASE_METHOD(InStore, "layer objects stay distinct across recordings") {
  nn::Dense a(2);
  nn::Dense b(2);
  const auto either = trace([&](const Tensor& x, bool first) {
    return nn::dense(first ? a(x) : b(x), 1, {.name = "head"});
  });
  either(ones({1, 2}), true);
  either(ones({1, 2}), false);
  CHECK_FALSE(a.variables()[0].is(b.variables()[0]));
  CHECK(store.variables().size() == 6);
}

TEST_CASE("a traced function may open a store") {
  const Store store;
  const Variable w(tensor(1.F));
  const auto halve = trace([&] {
    const Scope scope = store.as_default();
    return w.assign(w / 2);
  });
  halve();
  CHECK(near(halve(), 0.25));
}

TEST_CASE("arguments of other C++ types get their own recording") {
  const auto unchanged = trace([](const auto& tensors) { return tensors; });
  CHECK(near(unchanged(std::array{tensor(1)})[0], 1));
  CHECK(near(unchanged(std::vector{tensor(2)})[0], 2));
  const auto literal = trace([](auto number) { return tensor(number); });
  CHECK(literal(0).dtype() == int32);
  CHECK(literal(0.0).dtype() == float32);
}

TEST_CASE("a replay checks sizes that are fed, and gives dense constants") {
  const auto reshaped =
      trace([](const Tensor& x, const Tensor& sizes) { return reshape(x, sizes); });
  CHECK(refuses([&] { reshaped(ones({4}), shape_of(tensor(1))); }, "it has 4 elements"));
  const Tensor constant = trace([] { return zeros({300}); })();
  CHECK(constant.data<float>().size() == 300);
}

TEST_CASE("a traced function has one set of variables in each graph") {
  const auto layer = trace([](const Tensor& x) { return nn::dense(x, 2); });
  for (int round = 0; round < 2; ++round) {
    const Graph graph;
    const Scope recording = graph.as_default();
    layer(layer(placeholder(float32, {unknown, 2})));
    CHECK(global_variables().size() == 2);
  }
}

TEST_CASE("an initializer may call a function that another thread is recording", "[threads]") {
  const Store store;
  const auto scaled = trace(
      [](const Tensor& x) { return x * get_variable("scale", {}, {.initializer = init::ones()}); });
  const auto in_store = [&](const std::function<void(int)>& work) {
    return std::jthread([&store, work] {
      const Scope scope = store.as_default();
      for (int size = 0; size < 50; ++size) work(size);
    });
  };
  {
    const std::jthread recording = in_store([&](int size) { scaled(ones({size, 1})); });
    const std::jthread initializing = in_store([&](int size) {
      get_variable("v" + std::to_string(size), {size},
                   {.initializer = [&](const Shape& shape, DType) { return scaled(ones(shape)); }});
    });
  }
  CHECK(store.variables().size() == 51);
}

}  // namespace reel::test
