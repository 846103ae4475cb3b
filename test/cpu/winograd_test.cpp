// What mixing the values of a tile must not spoil, in convolutions large enough for Winograd.
#include "cpu/winograd.hpp"

#include <random>

#include "support/support.hpp"

namespace reel::test {
namespace {

// So that no term of an outlier is small by chance.
Tensor away_from_zero(const Shape& shape) {
  return sign(noise(shape, -1, 1, float32)) * noise(shape, 0.2, 1, float32);
}

struct ConvCase {
  Tensor x = away_from_zero({3, 22, 19, 24});
  Tensor filter = away_from_zero({3, 3, 24, 40});
  Tensor dy = away_from_zero({3, 22, 19, 40});

  // The result and both gradients, of the operands as `prepare` leaves them.
  Tensors results(const std::function<Tensor(const Tensor&)>& prepare = std::identity()) const {
    const Tensors in{prepare(x), prepare(filter)};
    Tape tape;
    tape.watch(in[0]);
    tape.watch(in[1]);
    const Tensor y = conv(in[0], in[1], {.padding = Padding::same});
    const Tensors slopes = tape.gradients(y, {in[0], in[1]}, {.upstream = prepare(dy)});
    return {y, slopes[0], slopes[1]};
  }

  // Each element is right within a share of the terms in its own sum. So one without terms is zero.
  void check_each_sum(double share = 1e-4) const {
    const Tensors got = results();
    const Tensors wanted = results([](const Tensor& t) { return cast(t, float64); });
    const Tensors terms = results([](const Tensor& t) { return abs(cast(t, float64)); });
    for (std::size_t i = 0; i < got.size(); ++i) {
      INFO("result " << i);
      const Tensor right = abs(cast(got[i], float64) - wanted[i]) <= share * terms[i];
      CHECK(number(sum(cast(right, int32))) == right.size());
    }
  }

  // Whether Winograd's method does the forward pass, and the filter's gradient.
  std::pair<bool, bool> goes_to_winograd() const {
    using namespace detail::host;
    const detail::WindowAttributes padded{.window = {3, 3},
                                          .strides = {1, 1},
                                          .dilations = {1, 1},
                                          .pad_before = {1, 1},
                                          .pad_after = {1, 1}};
    const Convolution c{WindowGrid(padded, x.shape(), filter.shape()), x.shape()[0], 1,
                        x.shape()[3], dy.shape()[3]};
    std::vector<float> out(std::max(dy.size(), filter.size()));
    const float* images = x.data<float>().data();
    return {winograd::convolve(c, images, Filter(filter.data<float>().data()), out.data(), nullptr),
            winograd::filter_gradient(c, images, dy.data<float>().data(), out.data())};
  }
};

// Keeps about `share` of the places of `shape`, which broadcasts to that of `x`.
Tensor thinned(const Tensor& x, const Shape& shape, double share) {
  return x * cast(noise(shape, 0, 1) < share, float32);
}

}  // namespace

TEST_CASE("the convolutions of ordinary networks go to Winograd", "[kernels]") {
  restart_noise();
  ConvCase c;
  CHECK(c.goes_to_winograd() == std::pair(true, true));
  c.x = thinned(relu(c.x), {24}, 0.8);
  c.dy = thinned(c.dy, c.dy.shape(), 0.1);
  c.filter = thinned(thinned(c.filter, c.filter.shape(), 0.6), {40}, 0.9);
  CHECK(c.goes_to_winograd() == std::pair(true, true));
  c.x = with_slice(c.x, {1, 7, 7}, 1e12);
  CHECK(c.goes_to_winograd().first);
}

TEST_CASE("an outlier of any size spoils no sum that it is not in", "[kernels]") {
  restart_noise();
  std::mt19937 dice(7);
  for (const double outlier : {300., -9999., 4e6, -1e11, 1e30}) {
    for (int round = 0; round < 6; ++round) {
      INFO(outlier << " in round " << round);
      const Threads threads(1 + round % 3);
      ConvCase c;
      Tensor& spoiled = round % 2 == 0 ? c.x : c.dy;
      const int row = round < 2 ? 0 : static_cast<int>(dice() % 22);
      const int column = static_cast<int>(dice() % 19);
      spoiled = round < 4 ? with_slice(spoiled, {2, row, column, 5}, outlier)
                          : with_slice(spoiled, {2, Slice{}, column}, outlier);
      c.check_each_sum();
    }
  }
}

TEST_CASE("missing data that the loss ignores does not reach the filter's gradient", "[kernels]") {
  restart_noise();
  ConvCase c;
  c.x = with_slice(c.x, {0, 9, 10}, -1e18);
  c.dy = with_slice(c.dy, {0, Slice{8, 11}, Slice{9, 12}}, 0);
  c.check_each_sum();
}

TEST_CASE("an outlier stays in the outputs and cells that have weights for it", "[kernels]") {
  restart_noise();
  ConvCase c;
  c.x = with_slice(c.x, {1, 7, 11, 2}, 1e15);
  SECTION("one output sees its channel") {
    c.filter = with_slice(c.filter, {Slice{}, Slice{}, 2, Slice{1}}, 0);
    c.check_each_sum();
  }
  SECTION("a causal mask") {
    c.filter = with_slice(with_slice(c.filter, {2}, 0), {1, Slice{1}}, 0);
    c.check_each_sum();
  }
}

TEST_CASE("windows of zeros give zeros", "[kernels]") {
  restart_noise();
  for (const double share : {0.002, 0.05, 0.4}) {
    INFO(share);
    ConvCase c;
    c.x = thinned(c.x, {3, 22, 19, 1}, share);
    c.dy = thinned(c.dy, {3, 22, 19, 1}, share);
    c.check_each_sum();
  }
}

TEST_CASE("sums of terms of one sign have that sign", "[kernels]") {
  restart_noise();
  for (const double share : {0.01, 0.06, 0.5}) {
    INFO(share);
    ConvCase c;
    c.x = thinned(abs(c.x), c.x.shape(), share);
    c.dy = thinned(abs(c.dy), c.dy.shape(), share);
    c.filter = -abs(c.filter);
    const Tensors all = c.results();
    CHECK(number(max(all[0])) <= 0);
    CHECK(number(max(all[1])) <= 0);
    CHECK(number(min(all[2])) >= 0);
  }
  // One output passes a channel on, among ordinary ones.
  ConvCase c;
  c.x = relu(c.x);
  c.filter = with_slice(with_slice(c.filter, {Slice{}, Slice{}, Slice{}, 7}, 0), {1, 1, 3, 7}, 1);
  CHECK(same(c.results()[0](Slice{}, Slice{}, Slice{}, 7), c.x(Slice{}, Slice{}, Slice{}, 3)));
}

}  // namespace reel::test
