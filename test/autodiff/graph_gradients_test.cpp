#include "trace/in_graph.hpp"

namespace reel::test {

TEST_CASE_METHOD(InGraph, "a graph's gradient is that of the sum, or takes a fed upstream one") {
  const Tensor x = constant(tensor({1.F, 2.F}));
  const Tensor y = square(x);
  const Tensor upstream = placeholder(float32, {2});
  CHECK(near(session.run(gradients(y, {x})[0]), tensor({2.F, 4.F})));
  CHECK(near(session.run(gradients(y, {x}, {upstream})[0], {{upstream, tensor({10.F, 100.F})}}),
             tensor({20.F, 400.F})));
  CHECK(near(session.run(gradients({y, 3 * x}, {x})[0]), tensor({5.F, 7.F})));
  CHECK(refuses([&] { gradients(y, {x}, {ones({3})}); }, "its upstream gradient is float32[3]"));
}

TEST_CASE_METHOD(InGraph,
                 "a graph's gradients are absent where nothing flows, and have static shapes") {
  const Tensor x = placeholder(float32, {unknown, 3});
  const Variable w(ones({3, 2}));
  const Variable total(zeros({}));
  for (const Tensor& cut :
       {sum(w), sum(stop_gradient(x)), cast(argmax(x), float32), total.assign(sum(x))}) {
    CHECK_FALSE(gradients(cut, {x})[0].defined());
    const Tensor zero = gradients(cut, {x}, {.zeros_if_unconnected = true})[0];
    CHECK(same(session.run(zero, {{x, ones({4, 3})}}), zeros({4, 3})));
  }
  const Tensors slopes = gradients(mean(relu(matmul(x, w))), {w, x});
  CHECK(slopes[0].shape() == Shape{3, 2});
  CHECK(slopes[1].shape() == Shape{unknown, 3});
}

TEST_CASE_METHOD(InGraph,
                 "any tensor can be a source or be held constant, and gradients are tensors") {
  const Tensor x = constant(tensor({1.F, 2.F}));
  const Tensor y = square(x);
  const Tensor w = y * x;
  const Tensors slopes = gradients(w, {y, x});
  CHECK(near(session.run(stack(slopes)), tensor({{1.F, 2.F}, {3.F, 12.F}})));
  CHECK(near(session.run(gradients(w, {y, x}, {.constants = {y}})[1]), tensor({1.F, 4.F})));
  const Tensor named = identity(slopes[1], "slope");
  CHECK(near(session.run("slope:0"), tensor({3.F, 12.F})));
  CHECK(near(session.run(gradients(named + 1, {x})[0]), tensor({6.F, 12.F})));
}

TEST_CASE_METHOD(InGraph, "gradients at kinks and ties are TensorFlow's") {
  const auto slope = [&](const Tensor& at, const TensorFunction& function) {
    const Tensor x = placeholder(float32, at.shape());
    return session.run(gradients(function(x), {x})[0], {{x, at}});
  };
  const Tensor t = tensor({-2.F, -1.5F, 0.F, 1.5F, 2.F});
  CHECK(
      near(slope(t, [](const Tensor& x) { return clip(x, -1.5, 1.5); }), tensor({0, 1, 1, 1, 0})));
  CHECK(near(slope(t, relu), tensor({0, 0, 0, 1, 1})));
  CHECK(near(slope(t, [](const Tensor& x) { return abs(x); }), tensor({-1, -1, 0, 1, 1})));
  CHECK(near(slope(t, [](const Tensor& x) { return maximum(x, 0); }), tensor({0, 0, 1, 1, 1})));
  CHECK(near(slope(tensor({3.F, 3.F, 1.F}), [](const Tensor& x) { return max(x); }),
             tensor({0.5, 0.5, 0.})));
  CHECK(near(slope(tensor({2.F, 0.F, 3.F}), [](const Tensor& x) { return prod(x); }),
             tensor({0, 6, 0})));
  CHECK(near(slope(tensor({0.F, 0.F, 3.F}), [](const Tensor& x) { return prod(x); }), zeros({3})));
  CHECK(near(slope(tensor({1.F, 3.F, 2.F}), [](const Tensor& x) { return top_k(x, 2).values; }),
             tensor({0, 1, 1})));
}

TEST_CASE_METHOD(InGraph, "an op that is made of others is the one named when a run fails") {
  const Tensor x = placeholder(float32, {unknown, unknown});
  const Tensor inverse = inv(x);
  CHECK(refuses([&] { session.run(inverse, {{x, ones({2, 2})}}); }, "inv: a matrix is singular"));
  CHECK(refuses([&] { session.run(inverse, {{x, ones({2, 3})}}); }, "inv: needs square matrices"));
}

}  // namespace reel::test
