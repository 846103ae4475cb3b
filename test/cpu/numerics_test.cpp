#include <cfenv>
#include <cmath>
#include <random>

#include "support/support.hpp"

namespace reel::test {

TEST_CASE("long sums stay accurate along any axis", "[kernels]") {
  const Tensor tenths = full({4'000'000, 2}, 0.1F);
  CHECK(near(sum(tenths, 0), full({2}, 4e5F)));
  CHECK(near(sum(tenths), 8e5));
  CHECK(near(mean(tenths, 0) * 10, ones({2})));
  CHECK(same(sum(ones({20'000'000})), tensor(2e7F)));
  CHECK(near(avg_pool(reshape(tenths(Slice{0, 90'000}), {1, 300, 300, 2}), 300) * 10,
             ones({1, 1, 1, 2})));
}

TEST_CASE("16-bit floats are summed in float32 and rounded once", "[kernels]") {
  for (const DType dtype : {float16, bfloat16}) {
    const Tensor x = ones({4096}, dtype);
    CHECK(near(matmul(x, x), 4096));
    CHECK(near(einsum("i,i", {x, x}), 4096));
    CHECK(near(softmax(x)(0) * 4096, 1));
    CHECK(near(squeeze(avg_pool(reshape(x, {1, 64, 64, 1}), 64)), 1));
    CHECK(near(segment_sum(x, zeros({4096}, int32), 1)(0), 4096));
    CHECK(near(cumsum(x)(-1), 4096));
    CHECK(near(grad([&](const Tensor& bias) { return x + bias; })(x(0)), 4096));
  }
  CHECK(same(sum(ones({4096, 2}, float16), 0), full({2}, 4096, float16)));
  CHECK(same(mean(ones({70000}, float16)), tensor(1, float16)));
}

TEST_CASE("norms keep the variance of large, close values", "[kernels]") {
  const Tensor x = reshape(broadcast_to(tensor({10000.F, 10002.F}), {2048, 2}), {-1, 1});
  const BatchNormResult result = batch_norm(x, ones({1}), zeros({1}));
  CHECK(near(result.variance, tensor({1.F})));
  CHECK(near(result.output(Slice{0, 2}, 0), tensor({-0.9995F, 0.9995F}), 1e-4));
  CHECK(near(layer_norm(x(Slice{}, 0), ones({4096}), zeros({4096}))(Slice{0, 2}),
             tensor({-0.9995F, 0.9995F}), 1e-4));
  CHECK(same(var(tensor({10000.F})), tensor(0.F)));
}

TEST_CASE("a NaN at any place of any length comes out", "[kernels]") {
  int hidden = 0;
  for (std::int64_t length = 1; length <= 67; ++length) {
    for (std::int64_t place = 0; place < length; ++place) {
      const Tensor x = with_slice(ones({length}), {place}, nan);
      for (const Tensor& result : {relu(x)(place), clip(x, 2, 3)(place), maximum(x, 5)(place),
                                   maximum(5, x)(place), minimum(0, x)(place), max(x), min(x),
                                   max(broadcast_to(expand_dims(x, 1), {length, 3}), 0)(2),
                                   max_pool(reshape(x, {1, -1, 1}), length)}) {
        hidden += std::isnan(result.item<float>()) ? 0 : 1;
      }
    }
  }
  CHECK(hidden == 0);
}

TEST_CASE("equal inputs give equal bits in a loop's body and its tail", "[kernels]") {
  for (Tensor (*op)(Operand) : {exp, log, tanh, sigmoid, rsqrt, sin, erf, lgamma, softplus}) {
    const Tensor result = op(full({67}, 0.7F));
    CHECK(same(result, broadcast_to(result(0), {67})));
  }
}

TEST_CASE("exponentials keep their relative accuracy at the far ends", "[kernels]") {
  CHECK(near(exp(tensor({88.7F, -87.F})) / tensor({3.325977e38F, 1.6458115e-38F}), ones({2})));
  CHECK(near(sigmoid(tensor(-50.F)) / 1.9287499e-22F, 1));
  CHECK(near(tanh(tensor(1e-10F)) / 1e-10F, 1));
}

TEST_CASE("kernels ignore the caller's floating-point mode, and leave it alone") {
  const Tensor third = tensor(1.F) / 3;
  std::fesetround(FE_DOWNWARD);
  const Tensor again = tensor(1.F) / 3;
  CHECK(std::fegetround() == FE_DOWNWARD);
  std::fesetround(FE_TONEAREST);
  CHECK(same(again, third));

  const Tensor tiny = full({200'000}, 1e-39F);
  CHECK(max(tiny * 2 * 1e30F).item<float>() == 0);
  const Tensor copied = contiguous(tiny(Slice{.step = 2}));
  const volatile float kept = copied.data<float>()[99'999];
  CHECK(kept * 2 > 0);
}

// float64 takes reel's own kernels, and large float32 sizes take oneDNN's.
TEST_CASE("float32 products and convolutions of random sizes match float64", "[kernels]") {
  std::mt19937 generator(5);
  const auto between = [&](std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(generator() % (high - low + 1));
  };
  const auto check = [](const Shape& a, const Shape& b, const auto& op) {
    INFO(a << " and " << b);
    const Tensors operands = {noise(a, -1, 1, float32), noise(b, -1, 1, float32)};
    const auto with_gradients = [&](DType dtype) {
      const Tensors in = {cast(operands[0], dtype), cast(operands[1], dtype)};
      Tape tape;
      for (const Tensor& input : in) tape.watch(input);
      const Tensor result = op(in[0], in[1]);
      Tensors all = tape.gradients(result, in, {.upstream = tanh(result)});
      all.push_back(result);
      return all;
    };
    const Tensors narrow = with_gradients(float32);
    const Tensors wide = with_gradients(float64);
    for (std::size_t i = 0; i < wide.size(); ++i) {
      CHECK(max(abs(cast(narrow[i], float64) - wide[i])).item<double>() <
            1e-4 * max(abs(wide[i])).item<double>());
    }
  };
  for (int round = 0; round < 30; ++round) {
    const std::int64_t most = round % 5 == 0 ? 700 : 70;
    const std::int64_t least = round % 10 == 0 ? 520 : 1;
    const std::int64_t depth = between(least, most);
    check({between(least, most), depth}, {depth, between(least, most)},
          [](const Tensor& a, const Tensor& b) { return matmul(a, b); });

    const std::int64_t groups = round % 4 == 0 ? 2 : 1;
    const std::int64_t channels = round % 2 == 0 ? 16 * between(1, 3) : between(1, 40);
    const ConvOptions options{{between(1, 2), between(1, 3)},
                              round % 3 == 0 ? Padding::valid : Padding::same,
                              {between(1, 2), 1}};
    check({between(1, 5), between(9, 24), between(9, 24), groups * channels},
          {between(1, 4), between(1, 5), channels, groups * between(1, 70)},
          [&](const Tensor& x, const Tensor& filter) { return conv(x, filter, options); });
  }
}

}  // namespace reel::test
