#include "support/support.hpp"

namespace reel::test {

TEST_CASE("a result is named afterwards, and replayed from by that name") {
  Tracer tracer;
  const Tensor x = tracer.input("x", tensor({1.F, 2.F}));
  const Tensor hidden = x * 3;
  const Tensor y = sum(hidden);
  CHECK(tracer.name("net/hidden", hidden).name() == "net/hidden:0");
  CHECK(hidden.name() == "net/hidden:0");
  CHECK(tracer.name("net/hidden", hidden).name() == "net/hidden:0");
  CHECK(near(eval(y, {{"net/hidden:0", ones({2})}}), 2));
  CHECK(refuses([&] { tracer.name("X", y); }, "is taken"));
  CHECK(refuses([&] { tracer.name("a b", y); }, "a b"));
  Tensor part = split(x, 2)[1];
  tracer.name("second", part);
  CHECK(part.name() == "second:0");
  CHECK(refuses([&] { tracer.name("host", tensor(1)); }, "host data"));
  CHECK(tracer.name("net/hidden", y).name() == "net/hidden:0");
  CHECK(hidden.name() == "net/hidden_1:0");
  CHECK(tracer.input("x", ones({3})).name() == "x:0");
  CHECK(x.name() == "x_1:0");
  CHECK(near(eval("second:0", {{x, tensor({5.F, 6.F})}}), tensor({6.F})));
}

TEST_CASE("dead ends are dropped, and all that stays still works") {
  Tracer tracer;
  const Tensor x = tracer.input("x", tensor({{1.F}, {3.F}}));
  const Variable w(tensor(2.F), {.name = "w"});
  const Tensor shared = tensor(10.F);
  const Tensor dead = tracer.name("dead", exp(x) + shared);
  const Operation dead_node = dead;
  const auto prepared = tracer.session().prepare(dead, {x});
  const auto dead_function = tracer.function({x}, dead);
  nn::batch_norm(x, true);
  w.assign(5);
  const Tensor y = tracer.name("y", cond(sum(x) > 0, [&] { return x * w; }, [&] { return -x; }));
  prepared(x);

  const std::size_t before = tracer.graph().size();
  const std::size_t dropped = tracer.keep({y});
  CHECK(dropped > 10);
  CHECK(tracer.graph().size() == before - dropped);
  CHECK(tracer.graph().operations().size() == before - dropped);
  CHECK(tracer.keep({"y"}) == 0);
  CHECK(to_string(tracer.graph()).find("Exp") == std::string::npos);
  CHECK(get_collection<Operation>(keys::update_ops).empty());
  CHECK(near(eval(y, {{x, ones({2, 1})}}), full({2, 1}, 5.F)));

  CHECK(dead.name().empty());
  CHECK(refuses<FailedPrecondition>([&] { dead_node.type(); }, "dropped"));
  CHECK(refuses<FailedPrecondition>([&] { prepared(x); }, "dropped"));
  CHECK(refuses<FailedPrecondition>([&] { dead_function(x); }, "dropped"));
  CHECK(refuses([&] { tracer.keep({dead}); }, "host data"));
  const Tensor again = tracer.name("dead", dead - shared + y);
  CHECK(near(eval(again, {{x, zeros({2, 1})}}), exp(tensor({{1.F}, {3.F}}))));

  CHECK(export_graph(tracer.graph()).node_names().size() > 3);
  const InteractiveSession copy;
  import_graph(tracer.graph());
  copy.initialize_remaining();
  CHECK(near(copy.run("import/y:0"), tensor({{2.F}, {6.F}})));
}

TEST_CASE("a stretch of a tracer is a function, anywhere") {
  std::optional<Tracer> tracer(std::in_place);
  const Variable w(tensor(2.F));
  const Tensor x = tracer->input("x", tensor({1.F, 2.F}));
  const Tensor middle = x + 1;
  const Tensor y =
      cond(sum(middle) > 0, [&] { return sum(middle * w); }, [&] { return sum(middle); });
  const auto tail = tracer->function({middle}, y);
  const auto both = tracer->function({x}, std::tuple(y, Operation(w.assign_add(1))));
  CHECK(near(eval(tail(x * 2), {{x, ones({2})}}), 12));
  tracer.reset();

  CHECK(near(tail(ones({2})), 6));
  CHECK(near(tail(-ones({2})), -2));
  CHECK(near(trace(tail)(ones({2})), 6));
  {
    Tape tape;
    CHECK(near(tape.gradient(tail(tensor({3.F, 4.F})), w), 7));
  }
  CHECK(near(std::get<0>(both(zeros({2}))), 6));
  CHECK(near(w, 4));
  CHECK(refuses([&] { tail(ones({3})); }, "float32[3] cannot replace it"));
  CHECK(refuses([&] { tail(); }, "takes 1 tensors"));
}

TEST_CASE_METHOD(InStore, "a tracer saves what its outputs need, with the present weights") {
  const Folder folder;
  const Variable outside(tensor(10.F), {.name = "outside"});
  {
    Tracer tracer;
    const Variable w(tensor(2.F), {.name = "w"});
    const Variable unused(tensor(0.F), {.name = "unused"});
    const Tensor x = tracer.input("x", tensor({1.F, 2.F}));
    tracer.input("labels", tensor(1));
    w.assign(3);
    const Tensor y = tracer.name("y", nn::dropout(x, 1e-9, true) * w + outside);
    tracer.save(folder / "model", {y});
    const auto [count, doubled] =
        while_loop([](const Tensor& i, const Tensor&) { return i < 3; },
                   [](const Tensor& i, const Tensor& z) { return std::tuple(i + 1, z * 2); },
                   std::tuple(tensor(0), x));
    tracer.save(folder / "loop", {doubled});
    CHECK(refuses([&] { tracer.save(folder / "none", {}); }, "at least one"));
    CHECK(refuses<FailedPrecondition>([&] { tracer.save(folder / "model", {"y"}); }, "exists"));
  }
  const Model loop = load_model(folder / "loop");
  const auto& [key, name] = *loop.signatures.at("serving_default").outputs.begin();
  CHECK(name == key + ":0");
  CHECK(near(loop.session.run(name, {{"x:0", ones({2})}}), full({2}, 8.F)));
  const Model model = load_model(folder / "model");
  const ModelSignature& signature = model.signatures.at("serving_default");
  CHECK(signature.inputs == std::map<std::string, std::string>{{"x", "x:0"}});
  CHECK(signature.outputs == std::map<std::string, std::string>{{"y", "y:0"}});
  CHECK(CheckpointReader(folder / "model").keys() == Names{"outside", "w"});
  CHECK(near(model.session.run("y:0", {{"x:0", tensor({5.F, 6.F})}}), tensor({25.F, 28.F})));
}

TEST_CASE("a replay may select more or fewer elements than were recorded") {
  using Use = std::function<Tensor(const Tensor&)>;
  const auto halve = [](const Tensor& i, const Tensor& x) { return std::pair(i + 1, x / mean(x)); };
  const std::vector<Use> uses{
      [](const Tensor& x) { return mean(x * x); },
      [](const Tensor& x) { return sum(x) / cast(size_of(x), x.dtype()); },
      [](const Tensor& x) { return sum(sin(x * ones_like(x) + x(Slice{0, 1}))); },
      [](const Tensor& x) { return sum(recompute([&] { return mean(tanh(x)) * x; })); },
      [](const Tensor& x) {
        return mean(cond(sum(x) > 5, [&] { return x * mean(x); }, [&] { return x(Slice{0, 1}); }));
      },
      [&](const Tensor& x) {
        const auto thrice = [](const Tensor& i, const Tensor&) { return i < 3; };
        return sum(square(while_loop(thrice, halve, std::pair(tensor(0), x)).second));
      },
      [](const Tensor& x) {
        return mean(scan([](const Tensor& a, const Tensor& b) { return sin(a) * b; }, x, mean(x)));
      }};
  const Tensor one = tensor({1., -2., -3., -4.});
  const Tensor two = tensor({-1., 2., -3., 0.5});
  const Tensor four = tensor({1., 2., 3., 4.});
  for (const Use& use : uses) {
    INFO("use " << &use - uses.data());
    const auto with_gradient = [&](const Tensor& x) {
      Tape tape;
      tape.watch(x);
      const Tensor y = use(gather(x, flatnonzero(x > 0)));
      return concat({y(newaxis), tape.gradient(y, x)});
    };
    for (const auto& [recorded, other] : {std::pair(one, four), {one, two}, {four, two}}) {
      const Tensor expected = with_gradient(other);
      const Tracer tracer;
      const Tensor x = tracer.input("x", recorded);
      const Tensor both = with_gradient(x);
      CHECK(near(eval(both, {{x, other}}), expected));
      CHECK(near(eval(gradients(both(0), {x})[0], {{x, other}}), expected(Slice{1})));
      CHECK(near(tracer.function({x}, both)(other), expected));
    }
  }
}

}  // namespace reel::test
