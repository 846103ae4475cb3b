// Looking at graphs, editing them, and making graphs from them.
#include "trace/in_graph.hpp"

namespace reel::test {

namespace {

Names names_in(const std::vector<Operation>& operations) {
  Names names;
  for (const Operation& operation : operations) names.push_back(operation.name());
  return names;
}

// out = x w, with a training step and a variable that it does not use.
struct Trained : InGraph {
  Trained() {
    optim::Adam().minimize(sum(identity(matmul(x, w), "out")));
    get_variable("unused", {});
  }

  Tensor x = placeholder(float32, {unknown, 2}, "x");
  Variable w{tensor({{1.F}, {2.F}}), {.name = "w"}};
};

}  // namespace

TEST_CASE_METHOD(Trained, "a graph is looked up by name, and walked both ways") {
  CHECK(graph.tensor("out:0").shape() == Shape{unknown, 1});
  CHECK(refuses([&] { graph.tensor("out"); }, "names a node"));
  CHECK(refuses([&] { graph.operation("out:0"); }, "names a tensor"));
  CHECK(refuses<NotFound>([&] { graph.tensor("out:1"); }, "has 1 outputs"));
  CHECK(refuses<NotFound>([&] { graph.operation("in"); }, "no node \"in\""));

  const Operation product = graph.operation("out").inputs()[0];
  CHECK(product.type() == "MatMul");
  CHECK(product.attributes().at("transpose_a") == Attribute(false));
  CHECK(product.control_inputs().empty());
  CHECK(names_in(consumers(product.outputs()[0])) == Names{"out"});
  const Operation read = product.inputs()[1];
  const Tensor handle = read.inputs()[0];
  CHECK(handle.name() == "w:0");
  CHECK(read.variable().is(w));
  CHECK_FALSE(product.variable().defined());
  CHECK(refuses([&] { return handle + 1; }, "is a variable's handle"));
  CHECK(graph.operations()[0] == Operation(x));
  CHECK(refuses([] { Operation().type(); }, "not a node of a graph"));

  const Operation branch = cond(sum(x) > 0, [&] { return w.read(); }, [] { return zeros({2, 1}); });
  CHECK(branch.type() == "If");
  CHECK(branch.bodies().at(0).back().variable().is(w));
}

TEST_CASE_METHOD(InGraph, "edits change later runs and gradients, and a cycle is refused") {
  const Tensor x = constant(tensor(3.F));
  const Tensor y = square(x);
  const Tensor z = y + 1;
  CHECK(number(session.run(z)) == 10);
  reroute(y, y * 2);
  CHECK(near(stack(session.run({z, gradients(z, {x})[0]})), tensor({19, 12})));
  Operation(z).replace_input(1, tensor(5.F));
  CHECK(number(session.run(z)) == 23);
  CHECK(refuses([&] { Operation(y).replace_input(0, z); }, "depend on itself"));
  CHECK(refuses([&] { Operation(y).add_control_input(z); }, "depend on itself"));
  CHECK(refuses([&] { Operation(y).replace_input(0, tensor(1)); }, "int32[] cannot replace it"));
  CHECK(refuses([&] { Operation(y).replace_input(1, x); }, "has 1 inputs"));

  const Variable count(tensor(0));
  Operation(y).add_control_input(count.assign_add(1));
  session.initialize({count});
  CHECK(near(session.run({z, count})[1], 1));
}

TEST_CASE_METHOD(InGraph, "each copy has a new prefix and its own swaps") {
  const Tensor x = constant(tensor(2.F), "x");
  const Variable y(tensor(3.F));
  const Variable four(tensor(4.F));
  const Tensor z = identity(x * y, "z");
  add_to_collection("results", z);
  const auto copy = [&](const std::vector<Swap>& swaps) { return copy_with_swaps({z}, swaps)[0]; };
  const Tensors all{copy({}),          copy({{x, tensor(4.F)}}), copy({{"x:0", four}}),
                    copy({{y, four}}), copy({{y, x}}),           z};
  session.initialize_remaining();
  CHECK(near(session.run(stack(all)), tensor({6, 12, 12, 8, 4, 6})));
  CHECK(Names{all[0].name(), all[1].name()} == Names{"copied/z:0", "copied_1/z:0"});
  CHECK(get_collection<Tensor>("results").size() == 6);
  CHECK(global_variables().size() == 2);
  CHECK(refuses([&] { copy({{x, tensor(4)}}); }, "int32[] cannot replace it"));
}

TEST_CASE_METHOD(
    InGraph,
    "a copy shares inputs, repeats dependencies and draws, and keeps loops differentiable") {
  const Tensor scale = placeholder(float32, {});
  const Variable count(tensor(0));
  const Tensor draw = with_dependencies({count.assign_add(1)}, {random::normal({}) * scale})[0];
  const Variable v(tensor({1.F, 2.F, 3.F}));
  const Tensor sums = scan([&](const Tensor& a, const Tensor& i) { return a + gather(v, i); },
                           arange(3), zeros({}));
  const Tensors copies = copy_with_swaps({draw, sums});
  session.initialize_remaining();
  const Tensors results = session.run({draw == copies[0], count}, {{scale, tensor(1)}});
  CHECK(number(results[0]) == 0);
  CHECK(number(results[1]) == 2);
  CHECK(near(session.run(stack({gradients(sums, {v})[0], gradients(copies[1], {v})[0]})),
             tensor({{3, 2, 1}, {3, 2, 1}})));
  CHECK(near(session.run(copy_with_swaps({sums}, {{v, ones({3})}})[0]), tensor({1, 2, 3})));
}

TEST_CASE_METHOD(Trained, "freezing keeps only what the outputs need, to import anywhere") {
  CHECK(refuses<FailedPrecondition>([&] { freeze(session, {"out"}); }, "\"w\" is not initialized"));
  session.initialize_remaining();
  CHECK(refuses([&] { freeze(session, {"in"}); }, "no node \"in\""));
  const Graph frozen = freeze(session, {"out"});
  CHECK(names_in(frozen.operations()) == Names{"x", "w", "ReadVariableOp", "MatMul", "out"});
  CHECK(frozen.operation("w").type() == "Const");

  const Session partly(freeze(session, {"out"}, {.variables = std::vector<Variable>()}));
  CHECK(names_of(partly.uninitialized_variables()) == Names{"w:0"});
  partly.initialize_remaining();
  CHECK(number(partly.run("out:0", {{"x:0", ones({1, 2})}})) == 3);

  const InteractiveSession other;
  CHECK(import_graph(frozen, {.inputs = {{"x:0", tensor({{3.F, 4.F}})}}}) == "import/");
  CHECK(number(eval("import/out:0")) == 11);
  CHECK(global_variables().empty());
  CHECK(import_graph(frozen) == "import_1/");
  CHECK(import_graph(frozen, {.prefix = ""}).empty());
  CHECK(number(eval("out:0", {{"x:0", ones({1, 2})}})) == 3);
  CHECK(
      refuses([&] { import_graph(frozen, {.inputs = {{"y:0", ones({1, 2})}}}); }, "no node \"y\""));
  CHECK(refuses([&] { import_graph(frozen, {.inputs = {{"x:0", ones({1, 2}, int32)}}}); },
                "cannot replace it"));
}

TEST_CASE_METHOD(InGraph, "an imported graph trains on variables of its own, through loops too") {
  {
    const DeviceScope device("/gpu:0");
    const Variable w = get_variable("w", {}, {.initializer = init::ones()});
    const Tensor loss =
        foldl([&](const Tensor& a, const Tensor&) { return a * w + 0 * random::normal({}); },
              zeros({2}), ones({}));
    optim::SGD({.learning_rate = 0.1}).minimize(loss);
  }
  const InteractiveSession other;
  for (const char* prefix : {"a", "b"}) {
    import_graph(graph, {.prefix = prefix, .clear_devices = true});
  }
  CHECK(names_of(trainable_variables()) == Names{"a/w:0", "b/w:0"});
  other.initialize_remaining();
  eval(get_collection<Operation>(keys::train_op, "b").at(0));
  CHECK(near(stack(other.run(global_variables())), tensor({1., 0.8})));
  reuse_variables();
  CHECK(get_variable("b/w").is(global_variables()[1]));
}

TEST_CASE_METHOD(InGraph,
                 "freezing fixes a training flag, and drops the dead branch with its updates") {
  const Tensor x = placeholder(float32, {unknown}, "x");
  const Tensor training = placeholder(boolean, {}, "training");
  const Variable moving_mean(tensor(1.F), {.name = "moving_mean", .trainable = false});
  const auto centred = [&](const Tensor& t) {
    return cond(
        training,
        [&] {
          moving_mean.assign_sub((moving_mean - mean(t)) * 0.1);
          return t - mean(t);
        },
        [&] { return t - moving_mean; });
  };
  const Tensors outputs{identity(centred(x), "plain"), identity(map_fn(centred, x), "looped")};
  session.initialize_remaining();

  const Graph inference =
      freeze(session, {outputs[0], outputs[1]}, {.fixed = {{training, tensor(false)}}});
  for (const Operation& operation : inference.operations()) {
    CHECK_FALSE(operation.variable().defined());
    CHECK(operation.type().find("If") == std::string::npos);
    for (const auto& body : operation.bodies()) {
      for (const Operation& inner : body) CHECK(inner.type().find("If") == std::string::npos);
    }
  }
  CHECK(near(concat(Session(inference).run({"plain:0", "looped:0"}, {{"x:0", tensor({5})}})),
             tensor({4, 4})));

  const Session either(freeze(session, {"plain"}));
  CHECK(number(either.run("plain:0", {{"x:0", tensor({5})}, {"training:0", tensor(true)}})) == 0);
  CHECK(number(either.run("plain:0", {{"x:0", tensor({5})}, {"training:0", tensor(false)}})) == 4);
  CHECK(refuses([&] { freeze(session, {moving_mean.assign_add(1)}); }, "keep that variable"));
}

TEST_CASE_METHOD(InGraph,
                 "a frozen branch or loop keeps its outputs' names, and a copy shares defaults") {
  const Tensor x = placeholder_with_default(tensor(1.F), {}, "x");
  const Tensor flag = placeholder(boolean, {});
  using Pair = std::pair<Tensor, Tensor>;
  const Tensor looped =
      foldl([](const Pair& s, const Tensor&) { return Pair(s.first + 1, s.second * 2); },
            zeros({3}), Pair(x, x))
          .second;
  const Tensor chosen =
      cond(flag, [&] { return Pair(x, x * 5); }, [&] { return Pair(x, x); }).second;
  const Session frozen(freeze(session, {looped, chosen}, {.fixed = {{flag, tensor(true)}}}));
  CHECK(near(stack(frozen.run({looped.name(), chosen.name()})), tensor({8, 5})));
  CHECK(number(session.run(copy_with_swaps({looped})[0], {{x, tensor(2)}})) == 16);
}

}  // namespace reel::test
