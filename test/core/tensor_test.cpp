#include <array>
#include <cmath>
#include <set>
#include <sstream>

#include "support/support.hpp"

namespace reel::test {

TEST_CASE("braces mean shapes to zeros and values to tensor") {
  CHECK(zeros({}).shape() == Shape{});
  CHECK(zeros({0}).shape() == Shape{0});
  CHECK(same(zeros({3}), tensor({0.F, 0.F, 0.F})));
  CHECK(tensor({{1}, {2}}).shape() == Shape{2, 1});
  CHECK(tensor({{1.F, 2.F}}).shape() == Shape{1, 2});
  CHECK(same(sum(tensor({{1, 2}, {3, 4}}), {0}), tensor({4, 6})));
  CHECK(refuses([] { tensor({{1, 2}, {3}}); }, "ragged"));
}

TEST_CASE("literals are float32 and int32, and containers keep their type") {
  CHECK(tensor(1.5).dtype() == float32);
  CHECK(tensor({1, 2}).dtype() == int32);
  CHECK(tensor(true).dtype() == boolean);
  CHECK(tensor(std::vector{1.5}).dtype() == float64);
  CHECK(tensor({0.1}, float64).item<double>() == 0.1);
  CHECK(tensor(std::array{1, 2, 3, 4}, {2, unknown}).shape() == Shape{2, 2});
  CHECK(refuses([] { tensor(std::array{1, 2, 3}, {2, 2}); }, "it has 3 elements"));
}

TEST_CASE("a number takes its partner's type, if it is a value of it") {
  CHECK((ones({2}) * 0.5).dtype() == float32);
  CHECK((1 - ones({}, float16)).dtype() == float16);
  CHECK(same(tensor(3) * 2.0, tensor(6)));
  CHECK(same(tensor(-7) / 2, tensor(-3.5, float64)));
  CHECK(refuses([] { tensor(3) * 1.5; }, "multiply: 1.5 is not a value of type int32"));
  CHECK(refuses([] { ones({}, uint8) + 256; }, "256 is not a value of type uint8"));
  CHECK(refuses([] { ones({}, uint64) + -1; }, "-1 is not a value"));
  constexpr std::int64_t large = (std::int64_t{1} << 53) + 1;
  CHECK(maximum(tensor(large) + 0, large - 1).item<std::int64_t>() == large);
}

TEST_CASE("casts and integer overflow have one defined result") {
  CHECK(same(cast(tensor({-1.7F, 1.7F, 3e9F, -inf, nan}), int32),
             tensor({-1, 1, INT32_MAX, INT32_MIN, 0})));
  CHECK(same(cast(tensor({300, -1}), uint8), tensor({44, 255}, uint8)));
  CHECK(same(tensor(INT32_MAX) + 1, tensor(INT32_MIN)));
  CHECK(same(mean(full({1000}, 100, int8)), tensor(100, int8)));
}

TEST_CASE("every float16 survives float32, and floats round to the nearest even") {
  int wrong = 0;
  for (int bits = 0; bits < 1 << 16; ++bits) {
    Float16 half{};
    half.bits = static_cast<std::uint16_t>(bits);
    const auto wide = static_cast<float>(half);
    if (std::isnan(wide) ? (bits & 0x7FFF) <= 0x7C00 : Float16(wide).bits != bits) ++wrong;
  }
  CHECK(wrong == 0);
  CHECK(
      same(cast(tensor({2049.F, 2051.F, 65519.F, 65520.F, 0x1p-25F, 0x1.8p-24F}, float16), float32),
           tensor({2048.F, 2052.F, 65504.F, inf, 0.F, 0x1p-23F})));
  CHECK(same(cast(tensor({257.F, 259.F, nan}, bfloat16), float32), tensor({256.F, 260.F, nan})));
}

TEST_CASE("elements are read safely") {
  const Tensor x = tensor({{1, 2}, {3, 4}});
  const Tensor view = transpose(x);
  CHECK(x.data<int>()[2] == 3);
  CHECK(view.to_vector<double>() == std::vector<double>{1, 3, 2, 4});
  CHECK((x > 2).to_vector<bool>() == std::vector{false, false, true, true});
  CHECK(refuses([&] { view.data<int>(); }, "strided view"));
  CHECK(refuses([&] { x.data<float>(); }, "cannot be seen as float32"));
  CHECK(refuses([&] { x.item<int>(); }, "needs exactly one element, got int32[2, 2]"));
  CHECK(refuses([] { sum(Tensor()); }, "undefined"));
}

TEST_CASE("a slice follows NumPy at the ends") {
  const Tensor x = tensor({0, 1, 2, 3, 4});
  CHECK(same(x(Slice{-2}), tensor({3, 4})));
  CHECK(same(x(Slice{-99, 99, 2}), tensor({0, 2, 4})));
  CHECK(same(x(Slice{99, -99, -3}), tensor({4, 1})));
  CHECK(same(x(Slice{INT64_MAX, INT64_MIN, INT64_MIN}), tensor({4})));
  CHECK(x(Slice{3, 1}).size() == 0);
  CHECK(refuses([&] { x(Slice{.step = 0}); }, "step cannot be 0"));
  CHECK(refuses([&] { x(5); }, "position 5 is out of range for axis 0 of shape [5]"));
}

TEST_CASE("an op reuses only a temporary that nothing else refers to") {
  Tensor x = tensor({1.F, 2.F});
  const float* memory = x.data<float>().data();
  x = std::move(x) + 1;
  CHECK(x.data<float>().data() == memory);

  const Tensor view = x(Slice{});
  const Tensor doubled = std::move(x) * 2;
  CHECK(same(view, tensor({2.F, 3.F})));

  Tensor square = tensor({{1, 2}, {3, 4}});
  const Tensor before = square;
  square += transpose(square);
  CHECK(same(square, tensor({{2, 5}, {5, 8}})));
  CHECK(same(before, tensor({{1, 2}, {3, 4}})));
}

TEST_CASE("compound assignment acts as on a copy, and leaves recorded values alone") {
  Tensor a = reshape(arange(4.F), {2, 2}) + 0;
  a += transpose(a);
  CHECK(near(a, tensor({{0, 3}, {3, 6}})));
  const Index later = Slice{1};
  a = arange(4.F) + 1;
  a = with_slice(a, {later}, a(later) + a(Slice{.stop = -1}));
  CHECK(near(a, tensor({1, 3, 5, 7})));

  const auto changed_after_use = [](const Tensor& x) {
    Tensor y = x + 1;
    Tensor z = y * y;
    y += 10;
    return z;
  };
  CHECK(near(grad(changed_after_use)(tensor(2.F)), 6));
}

TEST_CASE("results and shapes outlive what they came from") {
  const auto make = [] {
    const Tensor a = tensor(std::vector{1.F, 2.F, 3.F});
    return (a + a * 2)(Slice{1});
  };
  CHECK(same(make(), tensor({6.F, 9.F})));
  for (const std::int64_t extent : make().shape()) CHECK(extent == 2);
}

TEST_CASE("many axes work as few do") {
  const Shape shape{2, 1, 2, 1, 2, 1, 2, 1, 2, 2};
  const Tensor x = noise(shape);
  CHECK(same(transpose(contiguous(transpose(x))), x));
  CHECK(near(sum(sum(x + x, {0, 4, 8})), 2 * sum(x)));
}

TEST_CASE("impossible sizes are refused, and the next op works") {
  constexpr std::int64_t huge = std::int64_t{1} << 32;
  CHECK(refuses([] { zeros({huge, huge}); }, "[4294967296, 4294967296]"));
  CHECK(refuses([] { zeros({2, -3}); }, "shape [2, -3] has a negative extent"));
  CHECK(
      refuses<ResourceExhausted>([] { zeros({1 << 20, 1 << 24}); }, "float32[1048576, 16777216]"));
  CHECK(refuses<ResourceExhausted>([] { zeros({huge, 1 << 30}); }, "larger than any memory"));
  CHECK(refuses<ResourceExhausted>([] { broadcast_to(ones({}), {INT64_MAX}); }, "any memory"));
  CHECK(refuses<ResourceExhausted>([] { zeros({0, INT64_MAX}); }, "any memory"));
  CHECK(near(sum(ones({4})), 4));
}

// The expected texts are what NumPy 1.24 prints.
TEST_CASE("tensors print as in NumPy") {
  CHECK(to_string(tensor({{6.F, 12.F}, {12.F, 26.F}})) == "[[ 6. 12.]\n [12. 26.]]");
  CHECK(to_string(tensor({0.1F, -2.25F, nan, -inf})) == "[ 0.1  -2.25   nan  -inf]");
  CHECK(to_string(tensor({1e-5F, 1.5F})) == "[1.0e-05 1.5e+00]");
  CHECK(to_string(tensor({1. / 3}, float64)) == "[0.33333333]");
  CHECK(to_string(tensor({{{1}, {-20}}, {{3}, {4}}}, int8)) ==
        "[[[  1]\n  [-20]]\n\n [[  3]\n  [  4]]]");
  CHECK(to_string(tensor({true, false})) == "[ True False]");
  CHECK(to_string(tensor(3.F)) == "3.0");
  CHECK(to_string(tensor(1e-7F)) == "1e-07");
  CHECK(to_string(tensor(0.1, float16)) == "0.1");
  CHECK(to_string(zeros({2, 0})) == "[]");
  CHECK(to_string(full({13}, 12345)) ==
        "[12345 12345 12345 12345 12345 12345 12345 12345 12345 12345 12345 12345\n 12345]");
}

TEST_CASE("long axes are elided") {
  CHECK(to_string(ones({1001}, int32)) == "[1 1 1 ... 1 1 1]");
  const std::string rows = "[0 0 0 ... 0 0 0]\n [0 0 0 ... 0 0 0]\n [0 0 0 ... 0 0 0]";
  std::ostringstream text;
  text << broadcast_to(tensor(0), {1 << 20, 1 << 20});
  CHECK(text.str() == "[" + rows + "\n ...\n " + rows + "]");
}

TEST_CASE("a named operand can be used twice") {
  const auto swish = [](const Operand& x) {
    const Tensor gate = sigmoid(x);
    return x * gate;
  };
  const Tensor a = tensor({1.F, 2.F});
  CHECK(same(swish(a + 0), a * sigmoid(a)));
  STATIC_REQUIRE_FALSE(std::is_convertible_v<bool, Axes>);
}

TEST_CASE("a pooling window of too many cells is refused") {
  CHECK(refuses([] { max_pool(ones({1, 1, 1, 1, 1}), 1 << 20, {.padding = Padding::same}); },
                "too many cells"));
}

TEST_CASE("a shape is a range of its extents") {
  CHECK(std::ranges::size(Shape{5, 7}) == 2);
  CHECK(same(tensor(Shape{5, 7}), tensor({5, 7}, int64)));
}

TEST_CASE("types and devices are written by their names") {
  std::ostringstream text;
  text << bfloat16 << ' ' << cuda(1);
  CHECK(text.str() == "bfloat16 cuda:1");
}

TEST_CASE("a bfloat16 rounds ties to even") {
  CHECK(static_cast<float>(BFloat16(257.F)) == 256);
  CHECK(static_cast<float>(BFloat16(259.F)) == 260);
}

TEST_CASE("sizes per axis expand to a given number of axes") {
  CHECK(PerAxis(3).expand(2) == Shape{3, 3});
  CHECK_THROWS_AS(PerAxis({1, 2}).expand(3), InvalidArgument);
}

TEST_CASE("the instruction set in use is the one that was asked for", "[kernels]") {
  const char* asked = std::getenv("REEL_INSTRUCTION_SET");  // NOLINT(concurrency-mt-unsafe)
  const std::set<std::string_view> known{"baseline", "avx2", "avx512", "neon"};
  CHECK(known.contains(instruction_set()));
  CHECK((asked == nullptr || instruction_set() == asked || instruction_set() == "baseline"));
}

}  // namespace reel::test
