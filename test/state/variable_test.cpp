#include <thread>

#include "support/support.hpp"

namespace reel::test {

TEST_CASE_METHOD(InStore, "assignment returns the new value and never broadcasts or promotes") {
  const Variable v(tensor({1.F, 2.F}), {.name = "v"});
  const Tensor before = v;
  CHECK(same(v.assign_add(v), tensor({2.F, 4.F})));
  CHECK(same(v.assign_sub(ones({2})), tensor({1.F, 3.F})));
  CHECK(same(before, tensor({1.F, 2.F})));
  CHECK(refuses([&] { v.assign(0); }, "variable \"v\" is float32[2], but the value is float32[]"));
  CHECK(refuses([&] { v.assign_add(ones({2}, int32)); }, "the value is int32[2]"));
  CHECK(refuses([] { Variable().read(); }, "undefined"));
}

TEST_CASE("an update leaves the initial tensor alone, and is in place when nothing else looks") {
  const Tensor initial = ones({4});
  const Variable v(initial);
  const auto address = [&] {
    const Tensor value = v;
    return value.data<float>().data();
  };
  v.assign_add(initial);
  const float* first = address();
  v.assign_add(initial);
  CHECK(address() == first);
  CHECK(same(initial, ones({4})));
}

TEST_CASE("concurrent updates are atomic", "[threads]") {
  const Variable count(tensor(0));
  {
    std::vector<std::jthread> threads(4);
    for (auto& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 500; ++i) count.assign_add(1);
      });
    }
  }
  CHECK(near(count, 2000));
}

TEST_CASE_METHOD(InStore, "get_variable makes or finds, as the scope says") {
  const auto in_scope = [](Reuse reuse, const std::string& name,
                           const Shape& shape = Shape::any()) {
    const VariableScope outer("net", {.reuse = reuse});
    const VariableScope inner("layer");
    return get_variable(name, shape);
  };
  const Variable w = in_scope(Reuse::inherit, "w", {2, 3});
  CHECK(w.name() == "net/layer/w:0");
  CHECK(in_scope(Reuse::yes, "w").is(w));
  CHECK(in_scope(Reuse::automatic, "w", {2, 3}).is(w));
  CHECK_FALSE(in_scope(Reuse::automatic, "b", {3}).is(w));
  CHECK(refuses([&] { in_scope(Reuse::inherit, "w", {2, 3}); }, "\"net/layer/w\" already exists"));
  CHECK(refuses([&] { in_scope(Reuse::yes, "v", {1}); }, "no variable \"net/layer/v\""));
  CHECK(refuses([&] { in_scope(Reuse::yes, "w", {3, 2}); },
                "is float32[2, 3], but float32[3, 2] was asked for"));
  CHECK(refuses([&] { in_scope(Reuse::inherit, "u", {unknown}); }, "fully known shape"));
  CHECK(refuses([&] { in_scope(Reuse::inherit, "a b", {1}); }, "not a valid name"));
}

TEST_CASE_METHOD(InStore, "get_variable follows variable scopes, and a constructor name scopes") {
  const NameScope outer("o");
  CHECK(Variable(ones({}), {.name = "v"}).name() == "o/v:0");
  CHECK(get_variable("g", {}).name() == "g:0");
}

TEST_CASE_METHOD(InStore, "numbered scopes restart when their parent is opened again") {
  for (const Reuse reuse : {Reuse::inherit, Reuse::yes}) {
    const VariableScope core("core", {.reuse = reuse});
    for (int i = 0; i < 3; ++i) {
      const VariableScope layer("L", {.unique = true});
      get_variable("w", {});
    }
  }
  CHECK(names_of(store.variables()) == Names{"core/L/w:0", "core/L_1/w:0", "core/L_2/w:0"});
}

TEST_CASE_METHOD(InStore, "a scope's initializer and type are defaults for those inside it") {
  const VariableScope outer("a", {.initializer = init::constant(7), .dtype = float64});
  const VariableScope inner("b");
  CHECK(same(get_variable("x", {}), tensor(7, float64)));
  CHECK(same(get_variable("y", {}, {int32, init::ones()}), tensor(1)));
}

TEST_CASE_METHOD(InStore, "variables join their collections, and integers are never trainable") {
  get_variable("net/w", {1});
  get_variable("net2/w", {1}, {.trainable = false});
  get_variable("steps", {}, {.dtype = int64});
  const Variable local(ones({}), {.name = "local", .collections = {{keys::local_variables}}});
  CHECK(names_of(global_variables()) == Names{"net/w:0", "net2/w:0", "steps:0"});
  CHECK(names_of(global_variables("net")) == Names{"net/w:0"});
  CHECK(names_of(trainable_variables()) == Names{"net/w:0", "local:0"});
  CHECK(names_of(local_variables()) == Names{"local:0"});
}

TEST_CASE_METHOD(InStore, "a collection holds anything, in order") {
  add_to_collection("things", 3);
  add_to_collection("things", 3);
  CHECK(get_collection<int>("things") == std::vector{3, 3});
  add_to_collection("things", std::string("text"));
  CHECK(get_collection<std::any>("things").size() == 3);
  CHECK(get_collection<std::any>("things", "scope").empty());
  CHECK(get_collection<int>("nothing").empty());
  CHECK(collection_keys() == Names{"things"});
  CHECK(refuses([] { get_collection<int>("things"); }, "item 2 of collection \"things\""));
}

TEST_CASE("stores are separate, and a thread's own lists no directly constructed variable") {
  Names in_thread;
  Names in_store;
  std::jthread([&] {
    const Variable direct(ones({}));
    get_variable("w", {});
    {
      const InStore opened;
      get_variable("w", {2});
      const Variable first(ones({}));
      const Variable second(ones({}));
      in_store = names_of(global_variables());
    }
    in_thread = names_of(global_variables());
  }).join();
  CHECK(in_thread == Names{"w:0"});
  CHECK(in_store == Names{"w:0", "Variable:0", "Variable_1:0"});
}

TEST_CASE_METHOD(InStore, "scopes may end out of order") {
  auto first = std::make_unique<NameScope>("a");
  auto second = std::make_unique<NameScope>("b");
  first.reset();
  CHECK(NameScope("c").name() == "a/b/c/");
  second.reset();
  CHECK(NameScope("c").name() == "c/");
}

}  // namespace reel::test
