// Ops and losses where rounding, a narrow type, an infinity or padding could give a wrong number.
#include <cmath>

#include "cuda/on_gpu.hpp"
#include "trace/formats/tensorflow/fixtures.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

void check_floored_division(Device device) {
  for (const DType dtype : {float32, float64}) {
    INFO(to_string(dtype));
    // Each quotient is within rounding of a whole number.
    const Tensor b = noise({301}, -3, 3, dtype);
    const Tensor a = round(noise({301}, -90, 90, dtype)) * b;
    const auto remade = [](const Tensor& p, const Tensor& q) {
      return floor_divide(p, q) * q + mod(p, q);
    };
    CHECK(near(remade(a.to(device), b), a, 1e-4));
    const auto chain = [](const Tensor& p, const Tensor& q) { return floor_divide(-p, q) + 1; };
    CHECK(same(trace(chain)(a.to(device), b).to(cpu()), chain(a, b)));
    CHECK(near(floor_divide(tensor({7.F, -7.F, 0.F, -1e-30F, 6.F, 6.F, inf}, dtype).to(device),
                            tensor({inf, inf, -inf, 1e30F, -3.F, 0.F, 2.F}, dtype)),
               tensor({0.F, -1.F, 0.F, -1.F, -2.F, inf, inf})));
  }
  CHECK(same(floor_divide(tensor(2., float64).to(device), 0.2).to(cpu()), tensor(9., float64)));
}

}  // namespace

TEST_CASE("a floored quotient and its remainder make the dividend", "[kernels]") {
  check_floored_division(cpu());
}

TEST_CASE("on a GPU too, a floored quotient agrees with its remainder", "[.gpu]") {
  check_floored_division(cuda(0));
}

TEST_CASE_METHOD(InGraph, "an export keeps exact quotients, and hidden values hidden", "[export]") {
  Case example;
  const auto fed = [&](const Tensor& value) {
    Tensor input = placeholder(value.dtype(), value.shape());
    example.feeds[Operation(input).name()] = value;
    return input;
  };
  const Tensor quotients =
      floor_divide(fed(tensor({2.F, -2.F, -3.F, 3.F, 8.F})), tensor({0.2F, -0.2F, inf, inf, 2.F}));
  const Tensor cache = fed(tensor({{1.F}, {3.F}, {nan}}));
  const Tensor query = fed(zeros({2, 1}));
  const Tensor y = attention(query, cache, cache, {.causal = true});
  const Tensor masked = attention(query, cache, cache, {tensor({true, true, false})});
  const Tensor all = identity(
      concat({quotients, reshape(concat({y, masked, gradients(y + masked, {query})[0]}), {-1})}));
  example.expected[Operation(all).name()] = tensor({9, 9, -1, 0, 4, 1, 2, 2, 2, 1, 2}, float32);
  CHECK_NOTHROW(example.check(session));
  CHECK_NOTHROW(example.check(exported_and_imported(graph, example).session));
}

TEST_CASE("evenly spaced numbers are whole where they should be, and stay in their range") {
  for (std::int64_t count = 2; count < 90; ++count) {
    for (const DType dtype : {int16, float64}) {
      const Tensor wanted = cast(40 - 7 * arange(count), dtype);
      CHECK(near(linspace(40, number(wanted(-1)), count, dtype), wanted, 0));
    }
  }
  CHECK(same(linspace(0.3, 0.3, 12, float64), full({12}, 0.3, float64)));
  CHECK(near(linspace(-1e308, 1e308, 5, float64) / 1e308, tensor({-1., -0.5, 0., 0.5, 1.})));
  CHECK(refuses([] { linspace(0, 300, 4, uint8); }, "linspace: 300 is not a value of type uint8"));
  CHECK(refuses([] { arange(0, 200, 1, int8); }, "arange: 199 is not a value of type int8"));
  CHECK(arange(0, 256, 1, uint8).size() == 256);
  CHECK(arange(2., 2.6, 0.2, float64).size() == 3);
  CHECK(arange(0.F, 0.6F, 0.2F).size() == 3);
  CHECK(arange(0.F, 0.05F, 0.01F).size() == 5);
  CHECK(arange(0., -0.9, -0.3, float64).size() == 3);
  CHECK(arange(0., 0.6001, 0.2).size() == 4);
  CHECK(arange(0., 0.6 + 1e-10, 0.2, float64).size() == 4);
}

TEST_CASE("norms of 16-bit tensors are worked out in float32") {
  const Store store;
  const Scope scope = store.as_default();
  const Tensor wide = round(noise({2, 3, 4}, -2, 2, float32) * 100) * 8;
  const Tensor weights = round(noise({2, 3, 4}, -9, 9, float32)) * 100;
  const std::function<Tensor(const Tensor&)> norms[] = {
      [](const Tensor& x) { return nn::LayerNorm({.first_axis = 1})(x); },
      [](const Tensor& x) { return nn::LayerNorm({.first_axis = -1})(x); },
      [](const Tensor& x) { return nn::GroupNorm({.groups = 2})(x); },
      [](const Tensor& x) { return layer_norm(x, ones({4}), zeros({4})); },
      [](const Tensor& x) { return l2_normalize(x); },
      [](const Tensor& x) {
        return batch_norm(x, ones({4}, x.dtype()), zeros({4}, x.dtype())).output;
      },
      [](const Tensor& x) {
        const Tensor zero = zeros({4}, x.dtype());
        return batch_norm(x, zero + 1, zero, x, zero, 1e-12);
      }};
  for (const auto& normalize : norms) {
    INFO(&normalize - norms);
    CHECK(near(normalize(cast(wide, float16)), normalize(wide), 2e-3));
    CHECK(near(normalize(zeros({2, 3, 4}, float16)), zeros({2, 3, 4})));
  }
  for (const auto& normalize : std::span(norms).first(6)) {
    const auto slope = grad([&](const Tensor& x) { return cast(normalize(x), float32) * weights; });
    CHECK(near(slope(cast(wide, float16)), slope(wide), 2e-3));
  }
}

TEST_CASE("a term of weight 0 is in no loss and no gradient, whatever it holds") {
  using Loss = std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)>;
  const auto by_element = [](Tensor (*loss)(const Tensor&, const Tensor&, const Tensor&)) -> Loss {
    return [=](const Tensor& x, const Tensor& y, const Tensor& w) {
      return loss(x, y, expand_dims(w, 1));
    };
  };
  const Loss all_losses[] = {by_element(losses::mean_squared_error),
                             by_element(losses::absolute_difference),
                             by_element(losses::sigmoid_cross_entropy),
                             by_element([](const Tensor& x, const Tensor& y, const Tensor& w) {
                               return losses::huber(x, y, w);
                             }),
                             [](const Tensor& x, const Tensor& y, const Tensor& w) {
                               return losses::softmax_cross_entropy(x, y, w, 0.1);
                             },
                             [](const Tensor& x, const Tensor& y, const Tensor& w) {
                               return losses::sparse_softmax_cross_entropy(x, argmax(y, 1), w);
                             }};
  const Tensor x = noise({3, 4}, -2, 2, float32);
  const Tensor y = softmax(noise({3, 4}, -2, 2, float32));
  const Tensor weights = tensor({2.F, 0.F, 0.5F});
  const Tensor is_kept = expand_dims(weights != 0, 1);
  for (const Loss& loss : all_losses) {
    const auto [value, slope] =
        value_and_grad([&](const Tensor& in) { return loss(in, y, weights); })(x);
    for (const float padding : {nan, inf, -inf}) {
      INFO(&loss - all_losses << " with " << padding);
      const Tensor padded = where(is_kept, x, padding);
      const Tensor labels = where(is_kept, y, padding);
      const NanCheck none_is_passed_on;
      const auto [got, got_slope] =
          value_and_grad([&](const Tensor& in) { return loss(in, labels, weights); })(padded);
      CHECK(same(got, value));
      CHECK(near(got_slope, slope));
    }
  }
}

TEST_CASE("a 16-bit loss may have terms that 16 bits do not hold") {
  const Tensor far = with_slice(zeros({100}, float16), {0}, 1000);
  CHECK(same(losses::mean_squared_error(far, zeros_like(far)), tensor(10'000, float16)));
  const Tensor logits = zeros({1, 70'000}, float16);
  CHECK(near(losses::softmax_cross_entropy(logits, one_hot(tensor({3}), 70'000, float16), {}, 0.2),
             std::log(70'000), 1e-3));
}

TEST_CASE("infinite scores give the limits of losses, sums and hits") {
  const Tensor labels = tensor({1.F, 0.F, 0.F, 0.25F, 1.F});
  const Tensor logits = tensor({inf, -inf, inf, -inf, 0.F});
  const auto loss = [&](const Tensor& x) { return sigmoid_cross_entropy(x, labels); };
  CHECK(near(loss(logits), tensor({0.F, 0.F, inf, inf, 0.693147F})));
  CHECK(near(grad(loss)(logits), tensor({0., 0., 1., -0.25, -0.5})));
  CHECK(near(grad(grad(loss))(logits), tensor({0., 0., 0., 0., 0.25})));

  const Tensor rows = tensor({{-inf, -inf}, {1.F, 1.F}});
  CHECK(near(grad([](const Tensor& x) { return logsumexp(logsumexp(x, 1)); })(rows),
             tensor({{0., 0.}, {0.5, 0.5}})));

  const Tensor scores = tensor(
      {{-inf, 4.F, 5.F}, {inf, 1.F, 2.F}, {inf, 1.F, 2.F}, {-inf, -inf, 2.F}, {9.F, nan, 0.F}});
  CHECK(same(in_top_k(scores, tensor({1, 0, 1, 0, 0}), 2),
             tensor({true, true, false, false, false})));
}

TEST_CASE("a NaN check lets a program look at NaN, and leave it out") {
  const Store store;
  const Scope scope = store.as_default();
  for (const DType dtype : {float32, float16}) {
    const Tensor x = tensor({2.F, nan, -inf}, dtype);
    const auto kinds = [](const Tensor& in) { return stack({isnan(in), isinf(in), isfinite(in)}); };
    const Tensor wanted = tensor({{0, 1, 0}, {0, 0, 1}, {1, 0, 0}}, boolean);
    const NanCheck check;
    CHECK(same(kinds(x), wanted));
    CHECK(same(trace(kinds)(x), wanted));
    CHECK(number(metrics::Mean().update(x, isfinite(x))) == 2);
    CHECK(refuses([&] { check_finite(x, "the input"); }, "the input"));
    CHECK(to_string(x).find("nan") != std::string::npos);
  }
}

}  // namespace reel::test
