// Kernels on sizes that need several blocks and passes, against the host's.
#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

using OfTensor = std::function<Tensor(const Tensor&)>;

Verdict matches_host(const OfTensor& function, const Tensor& x, double tolerance = 1e-5) {
  const Tensor got = function(x.to(cuda(0)));
  return got.device() == cuda(0) ? near_in_scale(got, function(x), tolerance)
                                 : Verdict{"it ran on the host"};
}

OfTensor slope_of(const OfTensor& function) {
  return [=](const Tensor& x) {
    Tape tape;
    tape.watch(x);
    return tape.gradient(sum(sin(function(x))), x);
  };
}

Tensor singles(const Shape& shape) { return noise(shape, -1, 1, float32); }

}  // namespace

TEST_CASE("a GPU's kernels take 70,000 rows, channels or batches, and none", "[.gpu]") {
  const std::int64_t many = GENERATE(70'000, 0);
  const OfTensor transposed = [](const Tensor& x) { return contiguous(transpose(x, {0, 2, 1})); };
  const OfTensor pooled = [](const Tensor& x) { return max_pool(x, 2) + avg_pool(x, 2); };
  const OfTensor squared = [](const Tensor& x) { return matmul(x, x); };
  const OfTensor normalized = [](const Tensor& x) { return softmax(x); };
  CHECK(matches_host(normalized, singles({many, 3})));
  CHECK(matches_host(normalized, singles({3, many}) * 9));
  for (const Shape& shape : {Shape{many, 2, 3}, Shape{1, many, 9}, Shape{2, 9, many}}) {
    CHECK(matches_host(transposed, singles(shape)));
  }
  CHECK(matches_host(slope_of(pooled), singles({many, 2, 2, 1})));
  CHECK(matches_host(pooled, singles({1, 2, 2, many})));
  CHECK(matches_host(squared, singles({many, 2, 2})));
}

TEST_CASE("a GPU's reductions, scans, sorts and norms take several passes", "[.gpu]") {
  restart_noise();
  for (const Shape& shape : {Shape{2, 17'000}, Shape{600, 37}, Shape{3, 1100}}) {
    INFO(shape);
    const Tensor x = round(singles(shape) * 50) / 64;
    const Tensor gains = singles({shape[1]});
    for (const int axis : {0, 1}) {
      CHECK(matches_host([&](const Tensor& y) { return sum(y, axis) + max(y, axis); }, x));
      CHECK(matches_host([&](const Tensor& y) { return argmin(y, axis); }, x, 0));
      CHECK(matches_host(
          [&](const Tensor& y) { return cumsum(y, axis, {.exclusive = true, .reverse = true}); },
          x));
    }
    CHECK(matches_host([](const Tensor& y) { return argsort(y); }, x, 0));
    CHECK(matches_host([](const Tensor& y) { return flatnonzero(y > 0); }, x, 0));
    CHECK(matches_host(slope_of([](const Tensor& y) { return log_softmax(y); }), x, 1e-4));
    CHECK(matches_host(slope_of([&](const Tensor& y) { return layer_norm(y, gains, gains); }), x,
                       1e-4));
    CHECK(matches_host(
        slope_of([&](const Tensor& y) { return batch_norm(y, gains, gains).output; }), x, 1e-3));
    const Tensor rows = cast(abs(singles({2500})) * (shape[0] - 0.5), int32);
    CHECK(matches_host(
        slope_of([&](const Tensor& y) { return gather(y(Slice{}, Slice{0, 3}), rows); }), x, 1e-4));
  }
  const Tensor deep = reshape(singles({256}), Shape(std::vector<std::int64_t>(8, 2)));
  CHECK(matches_host([](const Tensor& y) { return sum(transpose(y) + y, {0, 3, 4}); }, deep));
}

TEST_CASE("a GPU's products and convolutions take any layout", "[.gpu]") {
  const Warnings of_slow_kernels;
  restart_noise();
  const auto before = simulated_counts();
  const Tensor x = singles({2, 9, 8, 6});
  const Tensor other = singles({12, 7});
  for (const bool transposed : {false, true}) {
    CHECK(matches_host(
        [&](const Tensor& y) {
          return matmul(y(0, Slice{.step = 2}, Slice{2}),
                        other.to(y.device())(Slice{3, 9}, Slice{1}), {transposed, !transposed});
        },
        x));
  }
  const Tensor filter = singles({3, 2, 3, 4});
  for (const ConvOptions& options :
       std::vector<ConvOptions>{{.strides = 2, .padding = Padding::same},
                                {.padding = {{0, 3}, {2, 1}}, .dilations = 2},
                                {.strides = 2, .dilations = 2}}) {
    CHECK(matches_host(slope_of([&](const Tensor& y) { return conv(y, filter, options); }), x));
    CHECK(matches_host(slope_of([&](const Tensor& y) { return conv(x, y, options); }), filter));
  }
  if (before) {
    CHECK(simulated_counts().value_or(*before).convolutions == before->convolutions + 8);
  } else {
    CHECK(of_slow_kernels.all.empty());
  }
}

TEST_CASE("TF32 is off until it is asked for", "[.gpu]") {
  const Tensor x = full({128, 128}, 1024.5F).to(cuda(0));
  const auto copies = [&] {
    return stack(
        {matmul(x, eye(128)), conv(x(newaxis, newaxis), eye(128)(newaxis, newaxis))(0, 0)});
  };
  CHECK(all(copies() == 1024.5).item<bool>());
  allow_tf32(true);
  const Tensor rounded = copies();
  allow_tf32(false);
  // A real card may still choose float32.
  CHECK(all(abs(rounded - 1024.5) <= 0.5).item<bool>());
  if (simulated_counts()) {
    CHECK(all(rounded != 1024.5).item<bool>());
  }
}

TEST_CASE("a GPU draws the host's random numbers", "[.gpu]") {
  const auto draws = [](Device device) {
    const InStore store;
    random::seed(7);
    const DeviceScope scope(device);
    return Tensors{random::uniform({1001}), random::normal({1001}),
                   random::truncated_normal({1001})};
  };
  const Tensors got = draws(cuda(0));
  const Tensors wanted = draws(cpu());
  CHECK(got[0].device() == cuda(0));
  CHECK(same(got[0], wanted[0]));
  CHECK(near(stack(got), stack(wanted)));
}

TEST_CASE("every op in a fused kernel gives the bits of its own", "[.gpu][replays]") {
  const DType dtype = GENERATE(float32, float64, float16, bfloat16);
  const auto chain = [](const Tensors& in) {
    Tape tape;
    tape.watch(in[0]);
    const Tensor x = in[0] * in[1] - in[2];
    const Tensor y = abs(x) / 8 + 0.125;
    Tensor total =
        where((x > y) | ((x <= 0) & (x != y)) | ((x < 1) ^ (x >= y)) | (x == y), -x, sign(x));
    for (const auto function : std::initializer_list<Tensor (*)(Operand)>{
             square, sqrt,   rsqrt,    exp,   log,     tanh,    sigmoid, relu, floor,
             ceil,   round,  softplus, expm1, log1p,   sin,     cos,     tan,  arcsin,
             arccos, arctan, sinh,     cosh,  arcsinh, arctanh, erf,     erfc}) {
      total = total * 0.5 + function(y);
    }
    const Tensor fixed = stop_gradient(y);
    total += gelu_tanh(x) + maximum(x, y) + minimum(x, y) + pow(y, x) + arctan2(x, y) +
             arccosh(y + 1) + cast(cast(x, float64) / 3, x.dtype());
    return Tensors{total + mod(x, fixed) + floor_divide(x, fixed) + lgamma(fixed), x > 0,
                   tape.gradient(total, in[0], {.upstream = y})};
  };
  const Tensors in = on_gpu({noise({5, 12}, -1, 1, dtype), noise({12}, -1, 1, dtype),
                             transpose(noise({12, 5}, -1, 1, dtype))});
  const Tensors wanted = chain(in);
  const Tensors got = trace(chain)(in);
  for (std::size_t i = 0; i < got.size(); ++i) {
    CHECK(same(got[i], wanted[i]));
  }
}

TEST_CASE("casts and integer overflow on a GPU have the host's results", "[.gpu]") {
  const Tensor x = tensor({-1.7F, 1.7F, 3e9F, -3e9F, 1e20F, inf, -inf, nan});
  for (const DType dtype : {int8, uint8, int32, uint32, int64, uint64}) {
    INFO(to_string(dtype));
    CHECK(same(cast(x.to(cuda(0)), dtype), cast(x, dtype)));
  }
  const Tensor dividends = tensor({-7, INT32_MIN}).to(cuda(0));
  CHECK(same(floor_divide(dividends, tensor({2, -1})), tensor({-4, INT32_MIN})));
  CHECK(same(mod(dividends, tensor({2, -1})), tensor({1, 0})));
  constexpr std::int64_t large = (std::int64_t{1} << 53) + 1;
  CHECK(same(max(tensor({large - 2, large - 1}).to(cuda(0)) + 1), tensor(large)));
}

}  // namespace reel::test
