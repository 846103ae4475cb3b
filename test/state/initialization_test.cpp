// Variables in graphs, with TensorFlow's results.
#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE_METHOD(InGraph, "a variable has no value until it is initialized or assigned") {
  const Variable v(tensor(2.F), {.name = "v"});
  CHECK(v.initializer().name() == "v/Assign");
  CHECK(refuses<FailedPrecondition>([&] { session.run(v); }, "\"v\" is not initialized"));
  CHECK(refuses<FailedPrecondition>([&] { session.run(v.assign_add(1)); }, "\"v\""));
  CHECK(number(session.run(v.is_initialized())) == 0);
  CHECK(number(session.run(v.assign(5))) == 5);
  CHECK(number(session.run(v.is_initialized())) == 1);

  const Variable other(tensor(7.F));
  variables_initializer({v}, "reset");
  session.assign(other, tensor(8.F));
  CHECK_FALSE(session.run("reset").defined());
  CHECK(near(stack(session.run({v, other})), tensor({2, 8})));
  CHECK(variables_initializer({}).name() == "init");
  CHECK_FALSE(session.run("init").defined());
}

TEST_CASE_METHOD(InGraph, "the global initializer leaves out later variables and local ones") {
  const Variable v(tensor(1.F), {.name = "v"});
  const Variable l(tensor({42, 43}), {.name = "l", .collections = {{keys::local_variables}}});
  const Operation early = global_variables_initializer();
  const Variable u(tensor(1.F), {.name = "u"});
  CHECK(names_of(session.uninitialized_variables()) == Names{"v:0", "u:0", "l:0"});
  session.run(early);
  CHECK(names_of(session.uninitialized_variables({v, l})) == Names{"l:0"});
  CHECK(refuses<FailedPrecondition>([&] { session.run(l); }, "\"l\""));
  session.run(local_variables_initializer());
  CHECK(same(session.run(l), tensor({42, 43})));

  graph.finalize();
  session.assign(v, tensor(9.F));
  session.initialize_remaining();
  CHECK(near(stack(session.run({v, u})), tensor({9, 1})));
}

TEST_CASE_METHOD(InGraph,
                 "an initial value may use other variables, initialized or not, and feeds") {
  const Variable r(random::normal({3}), {.name = "r"});
  const Variable d(2 * r, {.name = "d"});
  session.run(global_variables_initializer());
  const Tensor first = session.run(d);
  CHECK(same(first, 2 * session.run(r)));
  session.initialize({r});
  CHECK_FALSE(same(first, 2 * session.run(r)));
  CHECK(same(session.run(d), first));
  session.initialize({d});
  CHECK(same(session.run(d), 2 * session.run(r)));
  const Session fresh(graph);
  fresh.initialize({d});
  CHECK(names_of(fresh.uninitialized_variables()) == Names{"r:0"});

  const Tensor big = placeholder(float32, {2}, "big");
  const Variable loaded(big);
  CHECK(refuses([&] { session.run(global_variables_initializer()); },
                "\"big\" (float32[2]) must be fed"));
  session.run(loaded.initializer(), {{big, tensor({1, 2})}});
  CHECK(near(session.run(loaded), tensor({1, 2})));
}

TEST_CASE_METHOD(InGraph, "a variable's shape is fixed unless it is told otherwise") {
  const Tensor any_length = placeholder(float32, {unknown});
  CHECK(refuses([&] { const Variable v(any_length); }, "set fixed_shape to false"));
  const Variable loose(any_length, {.fixed_shape = false});
  session.initialize({loose}, {{any_length, ones({3})}});
  CHECK(same(session.run(loose * 2), full({3}, 2.F)));
  CHECK(refuses([&] { session.run(loose.assign_add(ones({1}))); }, "must have shape [3]"));
  session.run(loose.assign(zeros({1})));
  CHECK(same(session.run(loose * 2), zeros({1})));

  const Variable pair(zeros({2}), {.name = "pair"});
  CHECK(placeholder(pair.dtype(), pair.shape()).shape() == Shape{2});
  CHECK(refuses([&] { pair.assign(1); }, "\"pair\" is float32[2], but the value is float32[]"));
  CHECK(refuses([&] { pair.assign(tensor({1, 2})); }, "int32[2]"));
  CHECK(refuses([&] { session.run(pair.assign(any_length), {{any_length, ones({3})}}); },
                "float32[3]"));
}

TEST_CASE_METHOD(InGraph, "rows and slices of a variable are updated in place") {
  const Variable v(zeros({3, 2}));
  session.initialize({v});
  const Tensor rows = tensor({{1, 1}, {2, 2}, {5, 5}}, float32);
  CHECK(near(session.run(v.scatter(tensor({0, 0, 2}), rows, Combine::add)),
             tensor({{3, 3}, {0, 0}, {5, 5}})));
  CHECK(near(session.run(v.scatter(tensor({2}), rows(Slice{0, 1}))),
             tensor({{3, 3}, {0, 0}, {1, 1}})));
  CHECK(refuses([&] { session.run(v.scatter(tensor({3}), rows(Slice{0, 1}))); },
                "index 3 is out of range"));
  CHECK(near(session.run(v.assign({Slice{1}, 0}, 9)), tensor({{3, 3}, {9, 0}, {9, 1}})));
}

TEST_CASE_METHOD(InGraph, "a graph that grows between runs draws one warning") {
  const Warnings warnings;
  const Variable v(tensor(0.F));
  const std::size_t size = graph.size();
  for (int i = 0; i < 100; ++i) {
    session.assign(v, tensor(i, float32));
    session.run(v);
  }
  CHECK(graph.size() == size);
  CHECK(warnings.all.empty());
  for (int i = 0; i < 100; ++i) session.run(v.assign(i));
  REQUIRE(warnings.all.size() == 1);
  CHECK(warnings.all[0].find("the graph has grown") != std::string::npos);
}

TEST_CASE_METHOD(InGraph, "there is one global step, and integers are never trainable") {
  const VariableScope scope("net", {.dtype = float64});
  const Variable step = get_or_create_global_step();
  CHECK(get_or_create_global_step().is(step));
  CHECK(step.name() == "global_step:0");
  CHECK(refuses(create_global_step, "there is a global step already"));
  session.run(global_variables_initializer());
  CHECK(same(session.run(step), tensor(0, int64)));
  CHECK(Variable(tensor(0.1)).trainable());
  CHECK_FALSE(Variable(tensor(1)).trainable());
  CHECK_FALSE(step.trainable());
}

TEST_CASE("a partitioned variable reads, trains and is saved as one") {
  const Folder folder;
  const auto rows_of = [](const Variable& whole) {
    std::vector<std::int64_t> rows;
    for (const Variable& part : whole.parts()) rows.push_back(part.shape()[0]);
    return rows;
  };
  const Tensor values = reshape(arange(20.F), {10, 2});
  {
    const InteractiveSession session;
    const Variable x =
        get_variable("x", {2}, {.initializer = init::ones(), .partitioner = {{.max_bytes = 4}}});
    const Variable y = get_variable("y", {10, 2}, {.partitioner = {{.parts = 3}}});
    CHECK(names_of(x.parts()) == Names{"x/part_0:0", "x/part_1:0"});
    CHECK(rows_of(y) == std::vector<std::int64_t>{4, 3, 3});
    session.initialize({x});
    eval(optim::SGD({.learning_rate = 0.25})
             .minimize(sum(x * tensor({1.F, 2.F})), {.variables = {{x}}}));
    CHECK(near(eval(x), tensor({0.75, 0.5})));
    CHECK(same(eval(y.assign(values)), values));
    Saver().save(session, folder / "m");
    CHECK(refuses([&] { Saver({.variables = {{y.parts()[1]}}}); },
                  "some parts of \"y\" are missing"));
  }
  CHECK(CheckpointReader(folder.path()).keys() == Names{"x", "y"});
  const InStore eager;
  const VariableScope halves(current_variable_scope(), {.partitioner = {{.parts = 2}}});
  const Variable y = get_variable("y", {10, 2});
  Saver().restore(folder.path());
  CHECK(same(y.parts()[1], values(Slice{5})));
}

TEST_CASE("an initial value depends on the seed and the name, and not on the parts") {
  const auto made = [](std::int64_t parts) {
    const InteractiveSession unused;
    random::seed(4);
    if (parts > 1) get_variable("earlier", {5});
    const Variable w = get_variable("w", {4, 3}, {.partitioner = {{.parts = parts}}});
    const Session session(unused.graph());
    session.initialize_remaining();
    return session.run(w);
  };
  CHECK(same(made(0), made(3)));
}

TEST_CASE_METHOD(InStore, "initializers follow TensorFlow's formulas") {
  const auto largest = [](const Tensor& x) { return number(max(abs(x))); };
  random::seed(1);
  CHECK(near(
      tensor({largest(get_variable("a", {200, 300})), largest(get_variable("b", {3, 3, 40, 60})),
              largest(get_variable("c", {30'000}))}),
      tensor({0.1095, 0.0816, 0.01}), 2e-4));
  CHECK(same(get_variable("d", {2}, {.dtype = int64}), zeros({2}, int64)));
  CHECK(same(get_variable("e", {}, {float64, init::ones()}), tensor(1, float64)));
  CHECK(same(get_variable("f", Shape::any(), {.initial_value = tensor(1)}), tensor(1)));
  CHECK(
      refuses([] { get_variable("g", {}, {.initial_value = tensor(1)}); }, "leave out its shape"));
  CHECK(refuses([] { get_variable("h", {2, 3}, {.initializer = init::constant(tensor({1, 2}))}); },
                "initializing \"h\""));

  const auto drawn = [](const Initializer& initializer) {
    return initializer({200, 300}, float32);
  };
  const auto spreads =
      stack({stddev(drawn(init::normal(1, 0.02))), stddev(drawn(init::truncated_normal())) / 10,
             stddev(drawn(init::variance_scaling())), stddev(drawn(init::he_normal())),
             stddev(drawn(init::glorot_normal()))});
  CHECK(near(spreads, tensor({0.02, 0.088, 0.0707, 0.1, 0.0632}), 1e-3));
  CHECK(near(max(abs(drawn(init::variance_scaling()))), 0.1608, 2e-4));
  const Tensor tall = init::orthogonal(2)({6, 3}, float32);
  const Tensor wide = init::orthogonal()({2, 5}, float32);
  CHECK(near(matmul(transpose(tall), tall), 4 * eye(3)));
  CHECK(near(matmul(wide, transpose(wide)), eye(2)));
}

}  // namespace reel::test
