// Products and convolutions of random sizes, against sums of elementwise products in float64.
#include <future>
#include <random>

#include "support/support.hpp"

namespace reel::test {
namespace {

class Dice {
 public:
  explicit Dice(unsigned seed) : generator_(seed) {}

  std::int64_t operator()(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(generator_() % (high - low + 1));
  }
  std::int64_t of(std::initializer_list<std::int64_t> choices) {
    return choices.begin()[(*this)(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937 generator_;
};

Tensor floats(const Shape& shape) { return noise(shape, -1, 1, float32); }

// Within a share of the largest wanted value.
Verdict close(const Tensor& got, const Tensor& wanted, double tolerance) {
  const Tensor scale = maximum(max(abs(wanted)), 1e-30);
  const double worst = number(max(abs(cast(got, float64) - wanted) / scale));
  if (got.shape() == wanted.shape() && worst <= tolerance) {
    return {};
  }
  return {"the error is " + std::to_string(worst / tolerance) + " times the tolerance"};
}

using Convolve = std::function<Tensor(const Tensor& x, const Tensor& filter)>;

Tensors with_gradients(const Convolve& convolve, const Tensor& x, const Tensor& filter,
                       const Tensor& dy) {
  Tape tape;
  tape.watch(x);
  tape.watch(filter);
  const Tensor y = convolve(x, filter);
  const Tensors gradients = tape.gradients(y, {x, filter}, {.upstream = dy});
  return {y, gradients[0], gradients[1]};
}

// Through patches, which share no code with the convolutions, one group at a time.
Tensor convolved_by_patches(const Tensor& x, const Tensor& filter, const ConvOptions& options) {
  const int groups = static_cast<int>(x.shape()[-1] / filter.shape()[-2]);
  const Tensors inputs = split(x, groups, -1);
  Tensors parts = split(filter, groups, -1);
  for (int i = 0; i < groups; ++i) {
    parts[i] = matmul(patches(inputs[i], {filter.shape()[0], filter.shape()[1]}, options),
                      reshape(parts[i], {-1, parts[i].shape()[-1]}));
  }
  return concat(parts, -1);
}

void check_convolution(const Shape& images, const Shape& weights, const ConvOptions& options) {
  INFO(images << " by " << weights);
  const Tensor x = floats(images);
  const Tensor filter = floats(weights);
  const Tensor dy = floats(conv(x, filter, options).shape());
  const Tensors got = with_gradients(
      [&](const Tensor& a, const Tensor& b) { return conv(a, b, options); }, x, filter, dy);
  const Tensors wanted = with_gradients(
      [&](const Tensor& a, const Tensor& b) { return convolved_by_patches(a, b, options); },
      cast(x, float64), cast(filter, float64), cast(dy, float64));
  for (std::size_t i = 0; i < got.size(); ++i) {
    CHECK(close(got[i], wanted[i], 5e-6));
  }
}

}  // namespace

TEST_CASE("products of any size and layout are right, on any number of threads", "[kernels]") {
  restart_noise();
  Dice dice(1);
  for (int round = 0; round < 150; ++round) {
    const Threads threads(static_cast<int>(dice(1, 3)));
    std::array<std::int64_t, 3> sizes{};
    for (std::int64_t& size : sizes) {
      size = dice.of({1, dice(2, 20), 16 * dice(1, 4), dice(21, 70)});
    }
    sizes[dice(0, 2)] = dice.of({1, dice(100, 300), 512, dice(513, 1100)});
    const auto [rows, columns, depth] = sizes;
    const auto matrix = [&](std::int64_t down, std::int64_t along) {
      switch (dice(0, 4)) {
        case 0: return transpose(floats({along, down}));
        case 1: return flip(floats({down, 2 * along})(Slice{}, Slice{.step = 2}), 0);
        case 2: return transpose(floats({along, down + 200}))(Slice{200});
        default: return floats({down, along});
      }
    };
    const Tensor a = matrix(rows, depth);
    const Tensor b = matrix(depth, columns);
    INFO("round " << round << ": " << a.shape() << " by " << b.shape());
    const Tensor wanted = sum(expand_dims(cast(a, float64), 2) * cast(b, float64), 1);
    CHECK(close(matmul(a, b), wanted, 1e-5));
    CHECK(close(matmul(cast(a, float64), cast(b, float64)), wanted, 1e-13));

    const auto with_addend = [](const Tensor& p, const Tensor& q, const Tensor& r) {
      return matmul(p, q) + r;
    };
    const Tensor addend = dice(0, 1) == 0 ? floats({columns}) : matrix(rows, columns);
    const Tensor left = contiguous(a);
    const Tensor right = contiguous(b);
    CHECK(same(trace(with_addend)(left, right, addend), with_addend(left, right, addend)));
  }
}

TEST_CASE("a product of several blocks each way is right", "[kernels]") {
  const Tensor a = round(noise({200, 600}, -4, 4, float32));
  const Tensor b = round(noise({600, 700}, -4, 4, float32));
  const Tensor wanted = cast(matmul(cast(a, int32), cast(b, int32)), float32);
  CHECK(near(matmul(a, b), wanted, 0));
  CHECK(near(matmul(contiguous(transpose(a)), contiguous(transpose(b)), {true, true}), wanted, 0));
}

TEST_CASE("a product has the same bits however its right side lies", "[kernels]") {
  const auto with_addend = [](const Tensor& a, const Tensor& b, const Tensor& c) {
    return matmul(a, b, {.transpose_b = true}) + c;
  };
  for (const std::int64_t rows : {4, 8, 15, 32, 64}) {
    const Tensor a = floats({rows, 700});
    const Tensor b = floats({210, 700});
    const Tensor c = floats({210});
    CHECK(same(trace(with_addend)(a, b, c), matmul(a, contiguous(transpose(b))) + c));
  }
}

TEST_CASE("a product has the same bits whichever threads are free for it", "[threads]") {
  const Threads threads(2);
  const Tensor a = floats({8, 400});
  const Tensor b = floats({400, 256});
  const Tensor first = matmul(a, b);
  const auto repeats = [&] {
    bool equal = true;
    for (int i = 0; i < 50; ++i) {
      equal = equal && all(matmul(a, b) == first).item<bool>();
    }
    return equal;
  };
  std::array<std::future<bool>, 4> callers;
  for (auto& caller : callers) {
    caller = std::async(std::launch::async, repeats);
  }
  for (auto& caller : callers) {
    CHECK(caller.get());
  }
}

TEST_CASE("long products with one row or column do not drift", "[kernels]") {
  constexpr std::int64_t depth = 1 << 21;
  const Tensor row = full({1, depth}, 0.1F);
  for (const Tensor& b : {ones({depth, 1}), ones({depth, 2}), transpose(ones({2, depth}))}) {
    CHECK(close(matmul(row, b), full({1, b.shape()[1]}, 0.1 * depth, float64), 1e-5));
  }
}

TEST_CASE("a convolution costs by its cells, however far apart they lie", "[kernels]") {
  constexpr std::int64_t far = INT32_MAX;
  const Tensor x = floats({1, 2, 2, 8});
  const Tensor filter = floats({3, 3, 8, 8});
  const Tensor centre = cast(filter(1, 1), float64);
  CHECK(close(conv(x, filter, {.padding = Padding::same, .dilations = far}),
              matmul(cast(x, float64), centre), 1e-6));
  check_convolution({2, 9, 9, 8}, {3, 3, 8, 8}, {.padding = Padding::same, .dilations = 7});
  check_convolution({2, 9, 9, 8}, {2, 2, 8, 8}, {.strides = 20, .padding = {{20, 20}, {19, 30}}});

  const Tensor cube = ones({1, 2, 2, 2, 1}, float64);
  const Tensor one = ones({1, 1, 1, 1, 1}, float64);
  const auto sparse = [](const Tensor& a, const Tensor& b) {
    return conv(a, b, {.strides = 1 << 21});
  };
  CHECK(same(with_gradients(sparse, cube, one, one)[1], with_slice(cube * 0, {0, 0, 0, 0}, 1)));
}

TEST_CASE("convolutions with any strides, dilations, padding and groups are right", "[kernels]") {
  restart_noise();
  Dice dice(2);
  for (int round = 0; round < 100; ++round) {
    INFO("round " << round);
    const Threads threads(static_cast<int>(dice(1, 3)));
    const std::int64_t groups = dice.of({1, 1, 2});
    const std::int64_t channels = dice.of({1, 3, 8, 17});
    check_convolution({dice(1, 4), dice(7, 24), dice(7, 24), groups * channels},
                      {dice(1, 3), dice(1, 4), channels, groups * dice.of({1, 5, 16, 70})},
                      {.strides = {dice(1, 4), dice(1, 3)},
                       .padding = {{dice(0, 4), dice(0, 2)}, {dice(0, 2), dice(0, 4)}},
                       .dilations = {dice(1, 3), dice(1, 2)}});
  }
  check_convolution({2, 5, 5, 200}, {3, 3, 200, 150}, {.strides = 2});
}

TEST_CASE("large 3 x 3 convolutions keep their accuracy", "[kernels]") {
  restart_noise();
  Dice dice(3);
  for (int round = 0; round < 12; ++round) {
    const Threads threads(static_cast<int>(dice(1, 3)));
    const std::int64_t channels = dice.of({16, 19, 40, 80});
    check_convolution({dice(3, 6), dice(14, 22), dice(14, 22), channels},
                      {3, 3, channels, dice.of({16, 21, 72})},
                      {.padding = {{dice(0, 3), dice(0, 1)}, {dice(0, 1), dice(0, 7)}}});
  }
}

TEST_CASE("an infinity reaches only the windows that hold it", "[kernels]") {
  const Tensor x = with_slice(ones({4, 16, 16, 32}), {1, 6, 6, 3}, inf);
  const Tensors results =
      with_gradients([](const Tensor& a, const Tensor& b) { return conv(a, b); }, x,
                     ones({3, 3, 32, 32}), ones({4, 14, 14, 32}));
  const Slice windows{4, 7};
  CHECK(same(results[0], with_slice(full({4, 14, 14, 32}, 288.F), {1, windows, windows}, inf)));
  CHECK(same(results[2], with_slice(full({3, 3, 32, 32}, 784.F), {Slice{}, Slice{}, 3}, inf)));
}

TEST_CASE("attention in blocks matches its formula, with its gradients", "[kernels]") {
  restart_noise();
  Dice dice(4);
  for (int round = 0; round < 16; ++round) {
    const std::int64_t keys = dice(1, 150);
    const std::int64_t queries = dice.of({keys, dice(1, 100)});
    const std::int64_t depth = dice.of({5, 16, 72});
    const std::int64_t width = dice.of({1, 32, 70});
    const AttentionOptions options{.causal = round % 2 == 0};
    INFO("round " << round);
    const Tensors in{transpose(noise({queries, 3, depth}), {1, 0, 2}), noise({3, keys, depth}),
                     noise({3, keys, width}), noise({3, queries, width})};
    const auto results_with = [&](const AttentionOptions& how) {
      Tape tape;
      for (const Tensor& input : in) {
        tape.watch(input);
      }
      const Tensor y = attention(in[0], in[1], in[2], how);
      Tensors results = tape.gradients(y, {in[0], in[1], in[2]}, {.upstream = in[3]});
      results.push_back(y);
      return results;
    };
    // With a bias it is composed of other ops.
    AttentionOptions composed = options;
    composed.bias = zeros({}, float64);
    const Tensors got = results_with(options);
    const Tensors wanted = results_with(composed);
    for (std::size_t i = 0; i < got.size(); ++i) {
      CHECK(near(got[i], wanted[i], 1e-11));
    }
  }
}

TEST_CASE("exp, tanh and sigmoid are within a few last digits over their whole range",
          "[kernels]") {
  const Tensor sizes = exp(linspace(-30, 4.46, 200'001, float64));
  const Tensor x = cast(concat({sizes, -sizes}), float32);
  for (const auto function : std::initializer_list<Tensor (*)(Operand)>{exp, tanh, sigmoid}) {
    const Tensor wanted = function(cast(x, float64));
    CHECK(number(max(abs(cast(function(x), float64) / wanted - 1))) < 2.5e-7);
  }
  CHECK(same(tanh(tensor({-0.F, 9.1F, -inf})), tensor({-0.F, 1.F, -1.F})));
  CHECK(same(exp(tensor({-inf, -104.F, 0.F, 88.8F, inf})), tensor({0.F, 0.F, 1.F, inf, inf})));
}

}  // namespace reel::test
