// Convolutions and their gradients on a GPU, against the host's in float64.
#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

struct Convolution {
  Shape images;
  Shape filter;
  ConvOptions options{};
};

// The result and both gradients.
Tensors convolved(const Tensors& in, const ConvOptions& options) {
  Tape tape;
  tape.watch(in[0]);
  tape.watch(in[1]);
  const Tensor y = conv(in[0], in[1], options);
  const Tensors gradients = tape.gradients(y, {in[0], in[1]}, {.upstream = in[2]});
  return {y, gradients[0], gradients[1]};
}

void check_convolution(const Convolution& c, DType dtype) {
  INFO(to_string(dtype) << " " << c.images << " by " << c.filter);
  Tensors in{noise(c.images, -1, 1, dtype), noise(c.filter, -1, 1, dtype)};
  // The host is slow in float64.
  const DType exact = c.images.size() > 100'000 ? float32 : float64;
  in.push_back(
      noise(conv(cast(in[0], exact), cast(in[1], exact), c.options).shape(), -1, 1, dtype));
  const Tensors wanted =
      convolved({cast(in[0], exact), cast(in[1], exact), cast(in[2], exact)}, c.options);
  const Tensors there = on_gpu(in);
  const Tensors got = convolved(there, c.options);
  const Tensors again = convolved(there, c.options);
  for (std::size_t i = 0; i < 3; ++i) {
    INFO("result " << i);
    CHECK(near_in_scale(got[i], wanted[i],
                        dtype == float32   ? 1e-4
                        : dtype == float16 ? 4e-3
                                           : 2e-2));
    CHECK(same(again[i].to(cpu()), got[i].to(cpu())));
  }
}

}  // namespace

TEST_CASE("cuDNN convolves in each type, rank and padding", "[.gpu][dnn]") {
  const Warnings of_slow_kernels;
  restart_noise();
  const std::vector<Convolution> cases{
      {{2, 11, 8}, {3, 8, 8}, {.strides = 2}},
      {{2, 6, 7, 8}, {3, 3, 8, 16}, {.padding = Padding::same}},
      {{2, 6, 8, 3}, {3, 3, 3, 8}, {.strides = 2, .padding = Padding::same}},
      {{1, 7, 6, 8}, {2, 3, 8, 8}, {.padding = {{0, 3}, {2, 1}}, .dilations = 2}},
      {{2, 5, 6, 16}, {2, 4, 8, 16}},
      {{2, 5, 5, 8}, {3, 3, 1, 8}, {.padding = Padding::same}},
      {{2, 4, 4, 8}, {1, 1, 8, 8}, {.strides = 2}},
      {{1, 4, 5, 4, 8}, {2, 3, 2, 8, 8}, {.padding = Padding::same}},
  };
  for (const DType dtype : {float32, float16, bfloat16}) {
    for (const Convolution& each : cases) {
      check_convolution(each, dtype);
    }
  }
  CHECK(of_slow_kernels.all.empty());
}

// The simulator's cuDNN refuses a dilation with a stride.
TEST_CASE("tiles convolve in float32 with any number of channels", "[.gpu][dnn]") {
  const Warnings of_slow_kernels;
  restart_noise();
  const ConvOptions options{.strides = 2, .padding = {{2, 1}, {0, 3}}, .dilations = 3};
  check_convolution({{3, 30, 29, 4}, {3, 2, 4, 12}, options}, float32);
  check_convolution({{2, 9, 8, 3}, {2, 3, 3, 70}, options}, float32);
  check_convolution({{2, 9, 8, 72}, {3, 3, 72, 20}, options}, float32);
  check_convolution({{2, 9, 8, 24}, {2, 2, 24, 68}, options}, float32);
  check_convolution({{2, 7, 9, 17}, {1, 2, 17, 5}, options}, float32);
  check_convolution({{2, 40, 8}, {5, 8, 8}, {.strides = 3, .dilations = 2}}, float32);
  CHECK(of_slow_kernels.all.empty());
}

TEST_CASE("a convolution that cuDNN refuses is still right, and the warning says why",
          "[.gpu][dnn]") {
  const Warnings of_slow_kernels;
  check_convolution({{1, 9, 9, 2}, {2, 2, 2, 3}, {.strides = 2, .dilations = 2}}, bfloat16);
  if (simulated_counts()) {
    REQUIRE(of_slow_kernels.all.size() == 2);
    CHECK(of_slow_kernels.all[0].ends_with("a dilation with a stride"));
  }
}

TEST_CASE("convolutions that are worth timing are right, eagerly and replayed", "[.gpu][dnn]") {
  const Warnings of_slow_kernels;
  restart_noise();
  const ConvOptions same_size{.padding = Padding::same};
  const ConvOptions halving{.strides = 2, .padding = Padding::same};
  const Tensor filter = noise({1, 2, 64, 64}, -1, 1, float32);
  const Tensor images = noise({1, 8, 16, 64}, -1, 1, float32);
  const auto traced = trace([&](const Tensor& x) { return conv(x, filter, same_size); });
  for (int run = 0; run < 3; ++run) {
    CHECK(near_in_scale(traced(images.to(cuda(0))), conv(images, filter, same_size), 1e-4));
  }
  if (!simulated_counts()) {
    for (const DType dtype : {float32, bfloat16}) {
      check_convolution({{16, 32, 32, 16}, {3, 3, 16, 16}, same_size}, dtype);
      check_convolution({{8, 28, 28, 128}, {3, 3, 128, 128}, same_size}, dtype);
      check_convolution({{8, 56, 56, 64}, {3, 3, 64, 128}, halving}, dtype);
      check_convolution({{4, 224, 224, 3}, {7, 7, 3, 64}, {2, {{3, 3}, {3, 3}}}}, dtype);
      check_convolution({{8, 28, 28, 256}, {1, 1, 256, 512}, halving}, dtype);
    }
  }
  CHECK(of_slow_kernels.all.empty());
}

}  // namespace reel::test
