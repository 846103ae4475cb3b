#include "support/support.hpp"

namespace reel::test {

namespace {

Tensor gradient_at(const Tensor& x, const TensorFunction& function) { return grad(function)(x); }

}  // namespace

TEST_CASE("integer division floors, wraps, and refuses zero without a signal") {
  CHECK(same(floor_divide(tensor({-7, 7, INT32_MIN}), tensor({2, -2, -1})),
             tensor({-4, -4, INT32_MIN})));
  CHECK(same(mod(tensor({-7, 7, INT32_MIN}), tensor({2, -2, -1})), tensor({1, -1, 0})));
  CHECK(same(pow(tensor({-2, 0, 3}), tensor({3, 0, 4})), tensor({-8, 1, 81})));
  const Tensor divisors = with_slice(ones({200'000}, int32), {-1}, 0);
  CHECK(refuses([&] { floor_divide(1, divisors); }, "floor_divide: integer division by zero"));
  CHECK(refuses([&] { mod(1, divisors); }, "mod: integer division by zero"));
  CHECK(refuses([] { pow(tensor(2), -1); }, "cannot be raised to the power -1"));
}

TEST_CASE("bitwise operators are logical on bools") {
  const Tensor a = tensor({true, true, false});
  const Tensor b = tensor({true, false, false});
  CHECK(same(stack({a & b, a | b, a ^ b, ~a}),
             tensor({{1, 0, 0}, {1, 1, 0}, {0, 1, 0}, {0, 0, 1}}, boolean)));
}

TEST_CASE("float32 functions are right at their far ends", "[kernels]") {
  CHECK(near(sin(tensor(1e10F)), -0.487506));
  CHECK(near(softplus(tensor({100.F, -50.F})) / tensor({100.F, 1.9287499e-22F}), ones({2})));
  CHECK(near(
      gradient_at(tensor({100.F, -100.F}),
                  [](const Tensor& x) { return softplus(x) + gelu(x) + elu(x) + gelu_tanh(x); }),
      tensor({4.F, 0.F})));
  CHECK(same(pow(tensor({2.F, -2.F, -2.F, 10.F}), tensor({3.F, 3.F, 2.F, 5.F})),
             tensor({8.F, -8.F, 4.F, 1e5F})));
  CHECK(same(round(tensor({0.5F, 1.5F, -2.5F})), tensor({0.F, 2.F, -2.F})));
  CHECK(near(mod(tensor({1e30F, 5.F, -5.F}), tensor({7.F, 0.F, inf})), tensor({1.F, nan, inf})));
  CHECK(near(digamma(tensor({1.F, 0.F, -3.F, inf})), tensor({-0.5772157F, nan, nan, inf})));
  CHECK(near(sigmoid_cross_entropy(tensor(200.F), tensor(0.F)), 200));
}

// Relative errors, which the op table's tolerance would not see in small results.
TEST_CASE("float32 functions are within a few units in the last place over all magnitudes",
          "[kernels]") {
  const Tensor sizes = cast(pow(10, linspace(-20, 8, 4001, float64)), float32);
  const Tensor x = concat({sizes, -sizes});
  const std::map<std::string, Tensor (*)(Operand)> functions = {
      {"sin", sin},           {"cos", cos},         {"tan", tan},         {"arcsin", arcsin},
      {"arccos", arccos},     {"arctan", arctan},   {"sinh", sinh},       {"cosh", cosh},
      {"tanh", tanh},         {"arcsinh", arcsinh}, {"arccosh", arccosh}, {"arctanh", arctanh},
      {"exp", exp},           {"expm1", expm1},     {"log", log},         {"log1p", log1p},
      {"erf", erf},           {"erfc", erfc},       {"lgamma", lgamma},   {"digamma", digamma},
      {"softplus", softplus}, {"sigmoid", sigmoid}};
  for (const auto& [name, function] : functions) {
    INFO(name);
    const Tensor exact = cast(function(cast(x, float64)), float32);
    const Tensor scale = where(isfinite(exact), maximum(abs(exact), 1e-30), 1);
    CHECK(near(function(x) / scale, exact / scale, 2e-6));
  }
}

TEST_CASE("logsumexp and cross entropy are right at infinities") {
  CHECK(near(logsumexp(tensor({{-inf, -inf}, {inf, 0.F}, {1000.F, 1000.F}}), 1),
             tensor({-inf, inf, 1000.6931F})));
  CHECK(near(gradient_at(tensor({-inf, 0.F}), [](const Tensor& x) { return logsumexp(x); }),
             tensor({0.F, 1.F})));
  const auto loss = [](const Tensor& x) {
    return softmax_cross_entropy(x, tensor({1.F, 0.F, 0.F}));
  };
  const auto [value, slope] = value_and_grad(loss)(tensor({0.F, 0.F, -inf}));
  CHECK(near(value, 0.693147));
  CHECK(near(slope, tensor({-0.5F, 0.5F, 0.F})));
}

TEST_CASE("gradients at zeros and bounds are finite and conventional") {
  CHECK(same(gradient_at(zeros({2}), [](const Tensor& x) { return norm(x); }), zeros({2})));
  CHECK(
      near(gradient_at(zeros({2}), [](const Tensor& x) { return clip_by_norm(x, 1); }), ones({2})));
  CHECK(
      near(gradient_at(zeros({3}), [](const Tensor& x) { return pow(x, tensor({0.F, 1.F, 2.F})); }),
           tensor({0.F, 1.F, 0.F})));
  CHECK(
      near(gradient_at(full({2}, 1.5), [](const Tensor& y) { return pow(tensor({0.F, -2.F}), y); }),
           zeros({2})));
  CHECK(near(gradient_at(tensor({2.F, 0.F, 3.F}), [](const Tensor& x) { return prod(x); }),
             tensor({0.F, 6.F, 0.F})));
  CHECK(near(gradient_at(tensor({2.F, 0.F, 3.F}), [](const Tensor& x) { return cumprod(x); }),
             tensor({1.F, 8.F, 0.F})));
  CHECK(near(gradient_at(tensor({-2.F, -1.5F, 0.F, 1.5F, 2.F}),
                         [](const Tensor& x) { return clip(x, -1.5, 1.5); }),
             tensor({0.F, 1.F, 1.F, 1.F, 0.F})));
  CHECK(near(gradient_at(tensor({0.F, 6.F}), relu6), zeros({2})));
  CHECK(near(gradient_at(zeros({1}), [](const Tensor& b) { return divide_no_nan(ones({1}), b); }),
             zeros({1})));
  CHECK(
      near(gradient_at(ones({3}), [](const Tensor& x) { return gather(x, tensor({0, 0, 2, 0})); }),
           tensor({3.F, 0.F, 1.F})));
}

TEST_CASE("running values and variances do not drift") {
  CHECK(same(cumsum(ones({20'000'000}))(-1), tensor(2e7F)));
  CHECK(same(arange(0, 1000, 0.001)(-1), tensor(999.999F)));
  CHECK(near(var(tensor({10000.F, 10001.F, 10002.F})), 2. / 3));
  CHECK(near(norm(full({4}, 300, float16)), 600));
}

TEST_CASE("ranges and identities are built as in NumPy") {
  CHECK(same(arange(3), tensor({0, 1, 2})));
  CHECK(same(arange(5, 0, -2, int8), tensor({5, 3, 1}, int8)));
  CHECK(arange(2, 2).shape() == Shape{0});
  CHECK(same(arange(INT64_MAX - 2, INT64_MAX), tensor({INT64_MAX - 2, INT64_MAX - 1})));
  CHECK(same(linspace(0.1, 0.7, 3), tensor({0.1F, 0.4F, 0.7F})));
  CHECK(same(linspace(2, 9, 1), tensor({2.F})));
  CHECK(same(eye(2, int32), tensor({{1, 0}, {0, 1}})));
  CHECK(refuses([] { arange(0, 1, 0); }, "arange: the step cannot be 0"));
  CHECK(refuses([] { arange(0, inf); }, "cannot count"));
  CHECK(refuses([] { concat({zeros({2, 3}), zeros({2, 4})}); },
                "float32[2, 3] and float32[2, 4] differ in an axis other than 0"));
}

TEST_CASE("padding and tiling keep the extents that a graph knows") {
  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor x = placeholder(float32, {unknown, 4, 3});
  CHECK(pad(x, {{0, 0}, {1, 2}, {0, 0}}).shape() == Shape{unknown, 7, 3});
  CHECK(tile(x, {2, 1, 2}).shape() == Shape{unknown, 4, 6});
  CHECK(roll(x, 1, 1).shape() == x.shape());
  CHECK(top_k(x, 2).values.shape() == Shape{unknown, 4, 2});
}

TEST_CASE("SAME puts its odd cell at the end, and pooling ignores it") {
  const auto line = [](const Tensor& values) { return reshape(values, {1, -1, 1}); };
  CHECK(near(conv(line(arange(1.F, 5.F)), ones({3, 1, 1}), {2, Padding::same}),
             line(tensor({6, 7}))));
  CHECK(near(avg_pool(line(arange(1.F, 4.F)), 2, {.padding = Padding::same}),
             line(tensor({1.5, 3.}))));
  CHECK(near(max_pool(-line(arange(1.F, 4.F)), 2, {.padding = Padding::same}),
             line(tensor({-1, -3}))));
}

TEST_CASE("NaN ranks above all, and the first of equals comes first") {
  CHECK(near(sort(tensor({3.F, nan, 1.F, 2.F})), tensor({1.F, 2.F, 3.F, nan})));
  CHECK(near(argmax(tensor({3.F, nan, 5.F})), 1));
  CHECK(near(top_k(tensor({1, 3, 3, 2}), 3).indices, tensor({1, 2, 3})));
  CHECK(near(unique(tensor({nan, 1.F, nan})).counts, tensor({1, 2})));
  CHECK(refuses([] { gather(ones({3}), tensor({-1})); }, "gather: index -1 is out of range"));
}

TEST_CASE("argmax and argmin find the first extreme along any axis of any length", "[kernels]") {
  for (const std::int64_t length : {1, 7, 67, 2049, 100'000}) {
    for (const std::int64_t place : {std::int64_t{0}, length / 2, length - 1}) {
      const Tensor x =
          with_slice(noise({length, 3}, -2, -1, float32), {Slice{place}}, tensor({0.F, nan, inf}));
      const Tensor places = full({3}, place);
      CHECK(same(argmax(x, 0), places));
      CHECK(same(argmin(-transpose(x), 1), places));
      CHECK(same(argmax(cast(x(Slice{}, 0), int8)), tensor(place)));
    }
  }
}

TEST_CASE("powers and higher derivatives of lgamma keep float32's digits", "[kernels]") {
  const auto agree = [](const Tensor& x, const TensorFunction& function, double tolerance) {
    const Tensor exact = cast(function(cast(x, float64)), float32);
    const Tensor scale = where(isfinite(exact), maximum(abs(exact), 1e-30), 1);
    return near(function(x) / scale, exact / scale, tolerance);
  };
  const Tensor bases = concat({exp(noise({300}, -80, 80, float32)), noise({300}, -3, 3, float32),
                               tensor({0.F, -0.F, 1.F, -1.F})});
  const Tensor exponents = concat({noise({20}, -90, 90, float32), noise({20}, -2, 2, float32),
                                   arange(-3.F, 4.F), tensor({1e30F})});
  CHECK(agree(
      bases, [&](const Tensor& x) { return pow(expand_dims(x, 1), cast(exponents, x.dtype())); },
      2e-7));
  CHECK(agree(noise({500}, -30, 30, float32),
              grad(grad([](const Tensor& x) { return digamma(x); })), 2e-7));
}

TEST_CASE("a few slices are gathered from a large view") {
  const Tensor view = transpose(noise({30, 40, 50}))(Slice{.step = -1});
  const Tensor indices = tensor({{3, 29}, {0, 3}});
  for (const int axis : {0, 1, 2}) {
    CHECK(same(gather(view, indices, axis), gather(contiguous(view), indices, axis)));
  }
}

TEST_CASE("values on edges, flat inputs and hidden rows have the documented results") {
  CHECK(near(histogram(tensor({0.F, 0.1F}), {.bins = 2, .low = 0, .high = 0.1}), tensor({1, 1})));
  CHECK(same(image::standardize(full({300, 300, 3}, 200.7F)), zeros({300, 300, 3})));
  CHECK(same(gradient_at(ones({2}), [](const Tensor& x) { return stddev(x); }), zeros({2})));
  const AttentionOptions left_padded{.bias = tensor({-inf, 0.F}), .causal = true};
  CHECK(near(attention(ones({2, 2}), ones({2, 2}), ones({2, 1}), left_padded), tensor({{0}, {1}})));
  CHECK(
      refuses([] { random::uniform({1}, {-1e5, 1e5, float16}); }, "not a finite range in float16"));
  CHECK(refuses([] { stitch({tensor({-1})}, {ones({1})}); }, "stitch: an index is negative"));
}

TEST_CASE("vector casts give what single ones do", "[kernels]") {
  const Tensor sizes =
      concat({exp(noise({3000}, -20, 48, float32)),
              tensor({0.F, 127.5F, 65520.F, 0x1p31F, 0x1p63F, 0x1p64F, inf, nan})});
  const Tensor x = concat({sizes, -sizes});
  const auto singly = [](const Tensor& values, DType dtype) {
    return flip(cast(flip(values, 0), dtype), 0);
  };
  for (const DType dtype : {boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
                            float16, bfloat16, float64}) {
    INFO(to_string(dtype));
    const Tensor narrow = cast(x, dtype);
    CHECK(same(narrow, singly(x, dtype)));
    CHECK(same(cast(narrow, float32), singly(narrow, float32)));
  }
}

TEST_CASE("a transposed copy is right at every size around its tiles", "[kernels]") {
  for (const DType dtype : {float32, float64, int32, uint8}) {
    for (const Shape& shape : {Shape{16, 16}, Shape{33, 47}, Shape{7, 100}, Shape{300, 301}}) {
      const Tensor x = cast(reshape(arange(shape.size()), shape), dtype);
      const Tensor rows = reshape(arange(shape[0]), {1, -1}) * shape[1];
      CHECK(same(contiguous(transpose(x)), cast(rows + reshape(arange(shape[1]), {-1, 1}), dtype)));
    }
  }
}

TEST_CASE("a search puts outliers in the end bins, and a histogram leaves them out") {
  const Tensor x = tensor({-1.F, 0.F, 0.1F, 0.55F, 1.F, 2.F});
  CHECK(near(searchsorted(arange(1.F, 10.F) / 10, x, Side::right), tensor({0, 0, 1, 5, 9, 9})));
  CHECK(near(histogram(x, {.bins = 10, .low = 0, .high = 1}),
             tensor({1, 1, 0, 0, 0, 1, 0, 0, 0, 1})));
  CHECK(near(histogram(clip(x, 0, 1), {.bins = 10, .low = 0, .high = 1}),
             tensor({2, 1, 0, 0, 0, 1, 0, 0, 0, 2})));
  CHECK(near(bincount(tensor({0, 2, 2}), {.weights = tensor({0.5F, 1.F, 2.F}), .min_length = 4}),
             tensor({0.5, 0., 3., 0.})));
}

TEST_CASE("repeats add up on any number of threads, and a tie gives its second side nothing") {
  const Tensor indices = tile(tensor({0, 0, 2, 0}), {50'000});
  const Tensor wanted = broadcast_to(tensor({{150'000.F}, {0.F}, {50'000.F}}), {3, 40});
  for (const int count : {1, 2, 3}) {
    const Threads threads(count);
    CHECK(same(gradient_at(ones({3, 40}), [&](const Tensor& x) { return gather(x, indices); }),
               wanted));
  }
  CHECK(near(gradient_at(ones({2}), [](const Tensor& b) { return maximum(1, b); }), zeros({2})));
}

TEST_CASE("a product or a filter's gradient over nothing is zeros, in used memory too") {
  for (const std::int64_t size : {2, 300}) {
    noise({size, 30}, 1, 2, float32);  // its block is the next of this size
    CHECK(same(matmul(ones({size, 0}), ones({0, 30})), zeros({size, 30})));
    const Tensor filter = ones({3, 3, size, 4});
    const Tensor images = ones({0, 5, 5, size});
    noise(filter.shape(), 1, 2, float32);
    CHECK(same(gradient_at(filter, [&](const Tensor& f) { return conv(images, f); }),
               zeros_like(filter)));
  }
}

TEST_CASE("tanh is flat at its far ends", "[kernels]") {
  const Tensor ends = tensor({100.F, -100.F});
  CHECK(same(tanh(ends), tensor({1.F, -1.F})));
  CHECK(near(gradient_at(ends, [](const Tensor& x) { return tanh(x); }), zeros({2})));
}

TEST_CASE("integers past a double's digits compare and reduce exactly", "[kernels]") {
  constexpr std::int64_t large = (std::int64_t{1} << 53) + 1;
  const Tensor x = tensor({large - 1, large});
  CHECK(same(x == large, tensor({false, true})));
  CHECK(same(x > x(0), tensor({false, true})));
  CHECK(same(max(x), tensor(large)));
}

TEST_CASE("the guarded quotient and logarithm take numbers on either side") {
  const Tensor x = tensor({0., 2.}, float64);
  CHECK(same(divide_no_nan(1, x), tensor({0., 0.5}, float64)));
  CHECK(same(divide_no_nan(x, 0), zeros({2}, float64)));
  CHECK(near(xlogy(x, 0.5), tensor({0., -1.386294})));
  CHECK(same(xlogy(0, x), zeros({2}, float64)));
}

TEST_CASE("a histogram takes uneven edges, and a sum takes another tensor's shape") {
  CHECK(near(histogram(arange(6.), tensor({0., 1., 5.})), tensor({1, 5})));
  CHECK(near(histogram(arange(6.F), {1, 2, 5}), tensor({1, 4})));
  CHECK(near(histogram(arange(6), {0.5, 2.5, 5}), tensor({2, 3})));
  CHECK(near(sum_like(ones({2, 3}), zeros({3})), full({3}, 2)));
}

}  // namespace reel::test
