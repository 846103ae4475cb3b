// What an error leaves behind must not change the next attempt.
#include "state/names.hpp"
#include "support/support.hpp"

namespace reel::test {
namespace {

// Runs out of memory at its first use, and then passes its input on.
std::function<Tensor(Tensor)> failing_once() {
  return [uses = std::make_shared<int>()](Tensor x) {
    if ((*uses)++ == 0) throw ResourceExhausted("no room");
    return x;
  };
}

template <class Action>
Verdict runs_out(const Action& action) {
  return refuses<ResourceExhausted>(action, "no room");
}

}  // namespace

TEST_CASE_METHOD(InStore, "a layer whose first call throws goes on with its variables") {
  for (const std::string name : {"fc", ""}) {
    const Scope own = Store().as_default();
    nn::Dense layer(2, {.activation = failing_once(), .name = name});
    CHECK(runs_out([&] { layer(ones({1, 3})); }));
    CHECK(layer.variables().empty());
    CHECK(layer(ones({1, 3})).shape() == Shape{1, 2});
    const std::string prefix = name.empty() ? "dense" : name;
    CHECK(names_of(layer.variables()) == Names{prefix + "/kernel:0", prefix + "/bias:0"});
    CHECK(names_of(global_variables()) == names_of(layer.variables()));
  }
}

TEST_CASE_METHOD(InStore, "a model whose first call throws gets the names of a clean run") {
  nn::Sequential net(nn::Dense(3, {.use_bias = false}),
                     nn::Dense(3, {.activation = failing_once(), .use_bias = false}),
                     failing_once(), nn::Dense(3, {.use_bias = false}));
  CHECK(runs_out([&] { net(ones({1, 3})); }));
  CHECK(runs_out([&] { net(ones({1, 3})); }));
  net(ones({1, 3}));
  net(ones({1, 3}));
  const Names wanted{"sequential/dense/kernel:0", "sequential/dense_1/kernel:0",
                     "sequential/dense_2/kernel:0"};
  CHECK(names_of(net.variables()) == wanted);
  CHECK(names_of(global_variables()) == wanted);
}

TEST_CASE_METHOD(InStore, "a layer whose first call throws may be built for another input") {
  nn::Dense layer(2, {.activation = failing_once(),
                      .use_bias = false,
                      .kernel_regularizer = [](const Tensor& w) { return sum(w); }});
  CHECK(runs_out([&] { layer(ones({1, 3})); }));
  layer(ones({1, 5}));
  REQUIRE(names_of(global_variables()) == Names{"dense/kernel:0"});
  CHECK(global_variables()[0].shape() == Shape{5, 2});
  CHECK(get_collection<Tensor>(keys::regularization_losses).size() == 1);
}

TEST_CASE_METHOD(InStore, "a layer that fails on another's name does not come to share it") {
  nn::Dense first(2, {.name = "fc"});
  nn::Dense second(2, {.name = "fc"});
  first(ones({1, 3}));
  for (int attempt = 0; attempt < 2; ++attempt) {
    CHECK(refuses([&] { second(ones({1, 3})); }, "already exists"));
  }
}

TEST_CASE_METHOD(InStore, "a traced function whose first call throws may still make a variable") {
  const auto check = failing_once();
  Variable w;
  const auto function = trace([&](const Tensor& x) {
    check(x);
    if (!w.defined()) w = Variable(ones({}));
    return x * w;
  });
  CHECK(runs_out([&] { function(ones({2})); }));
  CHECK(same(function(ones({2})), ones({2})));
  w = Variable();
  CHECK(refuses([&] { function(ones({3})); }, "would make a second variable"));
}

TEST_CASE_METHOD(InStore, "a variable that could not be made leaves nothing in the store") {
  const auto check = failing_once();
  const GetVariableOptions options{.regularizer = [&](const Tensor& w) { return sum(check(w)); },
                                   .partitioner = Partitioner{.parts = 2}};
  CHECK(runs_out([&] { get_variable("w", {4}, options); }));
  CHECK(global_variables().empty());
  get_variable("w", {4}, options);
  CHECK(names_of(global_variables()) == Names{"w/part_0:0", "w/part_1:0"});
}

TEST_CASE("a name that is taken back is given again") {
  detail::NameTable names;
  CHECK(names.reserve("w") == "w");
  names.undo("W", names.reserve("W"));
  CHECK(names.reserve("w") == "w_1");
}

TEST_CASE_METHOD(InStore, "a store keeps only the latest output of each Slim layer") {
  for (int step = 1; step <= 3; ++step) {
    const VariableScope net("net", {.reuse = Reuse::automatic});
    slim::fully_connected(ones({step, 2}), 2, {.outputs_collection = "ends"});
  }
  const auto ends = get_collection<slim::NamedOutput>("ends");
  REQUIRE(ends.size() == 1);
  CHECK(ends[0].value.shape() == Shape{3, 2});
}

TEST_CASE_METHOD(InStore, "a traced function finds its own outputs of Slim layers") {
  const auto end_point = [](const Tensor& x) {
    const VariableScope net("net", {.reuse = Reuse::automatic});
    slim::fully_connected(x, 8, {.outputs_collection = "ends"});
    return get_collection<slim::NamedOutput>("ends").at(0).value;
  };
  const Tensor x = noise({3, 2}, -1, 1, float32);
  const Tensor expected = end_point(x);
  end_point(ones({1, 2}));
  CHECK(near(trace(end_point)(x), expected));
}

}  // namespace reel::test
