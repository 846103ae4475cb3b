#include <thread>

#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE_METHOD(InGraph, "names are made unique as in TensorFlow") {
  std::vector<std::string> names;
  for (const char* name : {"a", "a", "a_1", "A"}) names.push_back(constant(tensor(1), name).name());
  for (const char* scope : {"s", "s", "s/"}) {
    names.push_back((NameScope(scope), constant(tensor(1), "c").name()));
  }
  CHECK(names == std::vector<std::string>{"a:0", "a_1:0", "a_1_1:0", "A_2:0", "s/c:0", "s_1/c:0",
                                          "s/c_1:0"});
  for (const char* bad : {"a b", "a:0", "", "_x"}) {
    CHECK(refuses([&] { constant(tensor(1), bad); }, "not a valid name"));
  }
  CHECK(graph.tensor("s/c:0").name() == "s/c:0");
  CHECK(graph.operation("s/c").name() == "s/c");
  CHECK(refuses([&] { graph.tensor("a"); }, "\"a:0\""));
  CHECK(refuses<NotFound>([&] { graph.tensor("a:1"); }, "has 1 outputs"));
  CHECK(refuses([&] { session.run("b:0"); }, "no node \"b\""));
}

TEST_CASE_METHOD(InGraph, "shapes are known as far as they can be before a run") {
  const Tensor x = placeholder(float32, {unknown, 14}, "x");
  CHECK(to_string(x) == "Tensor(\"x:0\", float32[?, 14])");
  const Tensor cut = reshape(x(Slice{}, Slice{4}), {-1, 1, 2, 5})(ellipsis, Slice{1, 3});
  CHECK(cut.shape() == Shape{unknown, 1, 2, 2});
  CHECK(gradients(cut, {x})[0].shape() == Shape{unknown, 14});
  CHECK(sum(placeholder(float32), 0).shape() == Shape::any());
  CHECK(refuses([&] { matmul(x, ones({3, 1})); }, "inner sizes 14 and 3 differ"));
}

TEST_CASE_METHOD(InGraph, "values belong to a session, once it has initialized them") {
  const Variable v(tensor(1.F), {.name = "v"});
  const Operation init = global_variables_initializer();
  const Variable later(tensor(2.F), {.name = "later"});
  CHECK(refuses<FailedPrecondition>([&] { session.run(v + 1); }, "\"v\" is not initialized"));
  CHECK(refuses<FailedPrecondition>([&] { v.read().item<float>(); }, "no value"));
  const Session other(graph);
  session.run(init);
  other.run("init");
  session.run(v.assign(5));
  CHECK(near(session.run(v), 5));
  CHECK(near(other.run("v:0"), 1));
  CHECK(refuses<FailedPrecondition>([&] { session.run(later); }, "\"later\""));
  const std::size_t nodes = graph.size();
  session.assign(later, tensor(7.F));
  CHECK(near(session.run(later), 7));
  CHECK(graph.size() == nodes);
}

TEST_CASE_METHOD(InGraph, "results have the structure of their fetches") {
  const Tensor a = constant(tensor(1), "a");
  const Tensor b = a + 1;
  const auto [list, named, nothing] = session.run(
      std::tuple(std::vector{a, b}, std::map<std::string, std::string>{{"k", "a:0"}}, group({b})));
  CHECK(near(list[1], 2));
  CHECK(near(named.at("k"), 1));
  CHECK_FALSE(nothing.defined());
  CHECK(near(session.run(tensor(9)), 9));
  CHECK(refuses([&] { session.run(Tensor()); }, "undefined"));
}

TEST_CASE_METHOD(InGraph, "any tensor can be fed, and only what is needed runs") {
  const Tensor x = placeholder(float32, {unknown, 2}, "x");
  const Tensor y = 2 * x;
  const Tensor z = y + 1;
  const Variable v(tensor(1.F));
  CHECK(near(session.run(z, {{y, ones({1, 2})}}), full({1, 2}, 2.F)));
  CHECK(near(session.run(v * v, {{v, tensor(10)}}), 100));
  CHECK(near(session.run(mean(z), {{x, ones({0, 2})}}), nan));
  CHECK(refuses([&] { session.run(z); }, "placeholder \"x\" (float32[?, 2]) must be fed"));
  CHECK(refuses([&] { session.run(z, {{x, ones({2})}}); },
                "cannot feed float32[2] for \"x:0\", which is float32[?, 2]"));
  CHECK(refuses([&] { session.run(z, {{"x", ones({1, 2})}}); }, "\"x:0\""));
  CHECK(refuses([&] { session.run(z, {{x, y}}); }, "has no value"));
  CHECK(refuses([&] { session.run(z, {{x, ones({1, 2})}, {"x:0", ones({1, 2})}}); }, "fed twice"));
}

TEST_CASE_METHOD(InGraph, "a feed that would change an integer is refused") {
  const Tensor count = placeholder(uint8);
  CHECK(same(session.run(count, {{count, tensor(3.0)}}), tensor(3, uint8)));
  for (const Tensor& value : {tensor(1.7), tensor(300), tensor(-1, int8)}) {
    CHECK(refuses([&] { session.run(count, {{count, value}}); },
                  "\"Placeholder:0\" has values that uint8 cannot hold"));
  }
}

TEST_CASE_METHOD(InGraph, "sizes may be computed as the graph runs") {
  const Tensor x = placeholder(float32, {unknown, unknown, 2});
  const Tensor sizes = placeholder(int32, {2});
  const Tensor flat = flatten(x);
  const Tensor rows = sum(reshape(x * 2, sizes), 1) + 1;
  CHECK(session.run(flat, {{x, ones({3, 4, 2})}}).shape() == Shape{3, 8});
  const Tensor first = session.run(rows, {{x, ones({3, 2, 2})}, {sizes, tensor({4, 3})}});
  CHECK(near(session.run(rows, {{x, ones({3, 2, 2})}, {sizes, tensor({2, -1})}}), full({2}, 13.F)));
  CHECK(near(first, full({4}, 7.F)));
  CHECK(refuses([&] { session.run(rows, {{x, ones({3, 2, 2})}, {sizes, tensor({5, 5})}}); },
                "(node \"Reshape"));
}

TEST_CASE_METHOD(InGraph, "a node runs once in a run, in recorded order") {
  const Variable w(tensor(42.F));
  const Tensor loss = w * 1 - 1;
  const Operation train = optim::SGD({.learning_rate = 0.5}).minimize(loss);
  const Tensor draw = random::uniform({3});
  session.run(global_variables_initializer());
  const Tensors results = session.run({train, train, loss, w, draw - draw, draw});
  CHECK(near(results[2], 41));
  CHECK(near(results[3], 41.5));
  CHECK(same(results[4], zeros({3})));
  CHECK_FALSE(near(session.run(draw), results[5]));
}

TEST_CASE_METHOD(InGraph, "sessions repeat their draws only with a seed") {
  const Tensor draw = random::normal({4});
  CHECK_FALSE(near(Session(graph).run(draw), Session(graph).run(draw)));
  random::seed(1);
  CHECK(same(Session(graph).run(draw), Session(graph).run(draw)));
}

TEST_CASE_METHOD(InGraph, "a training loop inside the graph's scope adds no nodes") {
  const Tensor x = placeholder(float32, {2});
  const Tensor y = sum(x);
  const std::size_t nodes = graph.size();
  Tensor total = tensor(0.F);
  for (int step = 0; step < 3; ++step) total += session.run(y, {{x, ones({2}) * step}});
  CHECK(near(total, 6));
  CHECK(graph.size() == nodes);
}

TEST_CASE("an op joins the graph of its inputs, and graphs do not mix") {
  const auto input_of = [](const Graph& graph) {
    const Scope recording = graph.as_default();
    return placeholder(float32, {}, "x");
  };
  const Graph first;
  const Graph second;
  const Tensor x = input_of(first);
  CHECK(near(Session(first).run(x * 2, {{x, tensor(3.F)}}), 6));
  CHECK(refuses([&] { x + input_of(second); }, "belongs to another graph"));
  CHECK(refuses([&] { Session(second).run(x); }, "belongs to another graph"));
  CHECK(refuses<FailedPrecondition>([] { placeholder(float32); }, "needs a default graph"));
}

TEST_CASE("a graph uses an eager variable by reference") {
  const Variable v(tensor(2.F));
  const InGraph built;
  const Tensor slope = gradients(v * v, {v})[0];
  built.session.run(v.assign_add(1));
  CHECK(near(built.session.run(slope), 6));
  CHECK(near(Session(built.graph).run(v), 3));
}

TEST_CASE_METHOD(InGraph, "many threads run one session", "[threads]") {
  const Variable count(tensor(0));
  const Tensor x = placeholder(float32, {unknown});
  const Fetch increment = count.assign_add(1);
  const Fetch total = sum(x * 2);
  session.run(global_variables_initializer());
  std::vector<int> wrong(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(wrong.size());
    for (int size = 0; size < 8; ++size) {
      threads.emplace_back([&, size] {
        for (int i = 0; i < 250; ++i) {
          wrong[size] +=
              near(session.run({total, increment}, {{x, ones({size % 3})}})[0], 2 * (size % 3)) ? 0
                                                                                                : 1;
        }
      });
    }
  }
  CHECK(wrong == std::vector(8, 0));
  CHECK(near(session.run(count), 2000));
}

TEST_CASE_METHOD(InGraph, "host data cannot be fed or differentiated against") {
  const Tensor host = tensor(3.F);
  const Tensor y = constant(tensor(1.F)) * host + host * host;
  CHECK(refuses([&] { gradients(y, {host}); }, "constant()"));
  CHECK(refuses([&] { session.run(y, {{host, tensor(1.F)}}); }, "constant()"));
}

TEST_CASE_METHOD(InGraph, "a variable's name gives a tensor that stands for the variable") {
  const Tensor y = 2 * Variable(tensor(3.F), {.name = "w"});
  const Tensor w = graph.tensor("w:0");
  session.run(global_variables_initializer());
  CHECK(near(session.run(w), 3));
  CHECK(near(session.run(y, {{w, tensor(1.F)}}), 2));
  CHECK(near(session.run(gradients(y, {w})[0]), 2));
}

TEST_CASE_METHOD(InGraph, "a fetched value is left alone by later updates") {
  const Variable v(zeros({4}));
  const Tensor increment = v.assign_add(ones({4}));
  session.initialize({v});
  const Tensor before = session.run(v);
  const Tensor first = session.run(increment);
  session.run(increment);
  session.assign(v, full({4}, 9.F));
  CHECK(same(before, zeros({4})));
  CHECK(same(first, ones({4})));
}

}  // namespace reel::test
