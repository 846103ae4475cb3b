#include "support/support.hpp"

namespace reel::test {

namespace {

// (x0 x1, sin x1, x0^2)
Tensor curve(const Tensor& x) { return stack({x(0) * x(1), sin(x(1)), square(x(0))}); }

}  // namespace

TEST_CASE("grad follows the structure of its first argument, and nests") {
  const auto loss = [](const std::map<std::string, Tensor>& p, float scale) {
    return p.at("a") * p.at("b") * scale;
  };
  const Tensor three = tensor(3.F);
  const auto [value, slopes] = value_and_grad(loss)(
      std::map<std::string, Tensor>{{"a", three}, {"b", three}, {"c", ones({2})}}, 2.F);
  CHECK(near(value, 18));
  CHECK(near(slopes.at("a"), 6));
  CHECK(same(slopes.at("c"), zeros({2})));
  const auto third = grad(grad(grad([](const Tensor& x) { return sin(x); })));
  CHECK(near(third(tensor(0.F)), -1));
  CHECK(near(trace(third)(tensor(0.F)), -1));
  CHECK(near(grad([&](const Tensor& x) { return x * three; })(three), 3));
}

TEST_CASE("the Jacobian agrees with its products on both sides") {
  const Tensor x = tensor({2.F, 0.F});
  const Tensor expected = tensor({{0.F, 2.F}, {0.F, 1.F}, {4.F, 0.F}});
  CHECK(near(jacobian(curve, x), expected));
  CHECK(near(trace([](const Tensor& at) { return jacobian(curve, at); })(x), expected));
  CHECK(near(vjp(curve, x, tensor({1.F, 10.F, 100.F})).second, tensor({400.F, 12.F})));
  CHECK(near(jvp(curve, x, tensor({1.F, 10.F})).second, tensor({20.F, 10.F, 4.F})));
  CHECK(near(jvp(curve, x, x).first, curve(x)));
  CHECK(near(hessian(curve, x), tensor({{2.F, 1.F}, {1.F, 0.F}})));
  CHECK(jacobian([](const Tensor& t) { return t(Slice{0, 0}); }, x).shape() == Shape{0, 2});
}

TEST_CASE("a custom gradient replaces the real one, in a graph too") {
  const auto straight_through = [](const Tensor& x) {
    return custom_gradient(round(x * x), {x},
                           [](auto&, auto&, const Tensor& g) { return Tensors{g * 7}; });
  };
  CHECK(near(grad(straight_through)(tensor(1.2F)), 7));
  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor x = placeholder(float32, {});
  const Tensor y = straight_through(x);
  CHECK(near(stack(Session(graph).run({y, gradients(y, {x})[0]}, {{x, tensor(1.2F)}})),
             tensor({1.F, 7.F})));
}

TEST_CASE("the gradient checker names a wrong derivative") {
  CHECK_NOTHROW(check_gradient(curve, tensor({0.3F, -1.F})));
  const auto wrong = [](const Tensor& x) {
    return custom_gradient(x * 2, {x}, [](auto&, auto&, const Tensor& g) {
      return Tensors{g * tensor({2, 3}, float64)};
    });
  };
  CHECK(refuses([&] { check_gradient(wrong, ones({2})); },
                "result element 1 by input element 1 is 3"));
}

TEST_CASE("a custom op's kernel sees dense values, and its mistakes are named") {
  CustomOp first_row{
      .name = "first_row",
      .shape = [](const Tensors& in) { return Shape{in[0].shape()[1]}; },
      .kernel =
          [](const Tensors& in) { return tensor(in[0].data<float>().first(in[0].shape()[1])); }};
  const auto traced = trace([&](const Tensor& x) { return first_row({transpose(x * 2)}) + 1; });
  CHECK(same(traced(tensor({{1.F, 2.F}, {3.F, 4.F}})), tensor({3.F, 7.F})));
  first_row.gradient = [](auto&, auto&, const Tensor& g) { return Tensors{g}; };
  CHECK(refuses(
      [&] { grad([&](const Tensor& x) { return first_row({x}); })(ones({2, 3})); },
      "first_row: input 0 is float32[2, 3], but the rule gave it a gradient of float32[3]"));
  first_row.shape = {};
  CHECK(refuses([&] { first_row({ones({2, 3})}); },
                "first_row: the kernel gave float32[3], not float32[2, 3]"));
}

TEST_CASE("recompute lets go of intermediate results, and calls its function once") {
  std::weak_ptr<std::vector<float>> intermediate;
  const CustomOp watched{
      .name = "watched",
      .kernel =
          [&](const Tensors& in) {
            const auto owner = std::make_shared<std::vector<float>>(in[0].to_vector<float>());
            intermediate = owner;
            return borrow<float>(*owner, in[0].shape(), owner);
          },
      .gradient = [](const Tensors&, const Tensor&, const Tensor& g) { return Tensors{g}; }};
  const Variable w(tensor(3.F));
  int calls = 0;
  Tape tape;
  const Tensor y = recompute([&] {
    ++calls;
    return square(watched({w * 2}));
  });
  CHECK(intermediate.expired());
  CHECK(near(tape.gradient(y, w), 24));
  CHECK(calls == 1);
}

TEST_CASE_METHOD(InStore, "recompute repeats the draws of its function, and not its updates") {
  const Variable count(zeros({}), {.trainable = false});
  const auto noisy = value_and_grad([&](const Tensor& x) {
    return recompute([&] { return x * random::normal({5}) * count.assign_add(1); });
  });
  for (const auto& [value, slope] : {noisy(ones({5})), trace(noisy)(ones({5}))}) {
    CHECK(near(value, slope));
  }
  CHECK(near(count, 2));
}

TEST_CASE("what a recomputed function stores has its gradient too") {
  const auto with_side_loss = [](const Tensor& x) {
    Tensor side;
    const Tensor y = recompute([&] {
      Tensor inner;
      const Tensor doubled = recompute([&] { return (inner = x * x) * 2; });
      return doubled + (side = inner * x);
    });
    return y + side;
  };
  CHECK(near(grad(with_side_loss)(tensor(3.F)), 66));
  CHECK(near(trace(grad(grad(with_side_loss)))(tensor(3.F)), 40));
}

TEST_CASE("a NaN check names the first op to make one, in gradients and replays too") {
  const auto model = [](const Tensor& x) { return exp(log(x - 2)) + 1; };
  const auto replayed = trace(model);
  CHECK(near(replayed(ones({2})), full({2}, nan)));
  {
    const NanCheck check;
    CHECK(refuses([&] { model(ones({2})); }, "log: made a NaN from float32[2]"));
    CHECK(refuses([&] { replayed(ones({2})); }, "log: made a NaN from float32[2]"));
    CHECK(refuses([] { grad([](const Tensor& x) { return where(x > 0, log(x), 0); })(zeros({1})); },
                  "(in the gradient of log)"));
    CHECK(near(model(full({}, 3.F)), 2));
  }
  CHECK(near(model(ones({})), nan));
}

TEST_CASE("a second where keeps a logarithm's NaN out of the gradient") {
  const Tensor x = tensor({0.F, 4.F});
  CHECK(
      near(grad([](const Tensor& t) { return where(t > 0, log(t), 0); })(x), tensor({nan, 0.25F})));
  CHECK(near(grad([](const Tensor& t) { return where(t > 0, log(where(t > 0, t, 1)), 0); })(x),
             tensor({0.F, 0.25F})));
}

}  // namespace reel::test
