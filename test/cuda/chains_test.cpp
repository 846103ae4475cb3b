// The kernels that large inputs get, against the host's in float64.
#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

using OfTensors = std::function<Tensors(const Tensors&)>;

// The result of `function`, and the gradients at all its inputs but the last, which is the
// upstream one.
OfTensors with_gradients(const std::function<Tensor(const Tensors&)>& function) {
  return [=](const Tensors& in) {
    const Tensors sources(in.begin(), in.end() - 1);
    Tape tape;
    for (const Tensor& source : sources) {
      tape.watch(source);
    }
    const Tensor y = function(in);
    Tensors results = tape.gradients(y, sources, {.upstream = cast(in.back(), y.dtype())});
    results.push_back(y);
    return results;
  };
}

// Eagerly, and replayed until it is a graph.
void check_against_host(const OfTensors& function, const Tensors& inputs, double tolerance) {
  Tensors exact = inputs;
  for (Tensor& x : exact) {
    x = is_floating(x.dtype()) ? cast(x, float64) : x;
  }
  const Tensors wanted = function(exact);
  const Tensors there = on_gpu(inputs);
  const auto traced = trace(function);
  for (int run = 0; run < 3; ++run) {
    const Tensors got = run == 0 ? function(there) : traced(there);
    for (std::size_t i = 0; i < got.size(); ++i) {
      INFO("result " << i << " of run " << run);
      CHECK(near_in_scale(got[i], wanted[i], tolerance));
    }
  }
}

double rounding_of(DType dtype) { return dtype == float32 ? 2e-5 : 2e-2; }

}  // namespace

TEST_CASE("a GPU's chains take rows of any width", "[.gpu][chains]") {
  // Part of a warp, several warps, a large block, and packs of 8, 4 and 1.
  const auto [rows, columns, dtype] = GENERATE(table<std::int64_t, std::int64_t, DType>(
      {{2801, 24, float32}, {87, 768, bfloat16}, {31, 2308, float32}, {199, 333, float32}}));
  INFO(rows << " x " << columns);
  restart_noise();
  const auto values = [type = dtype](const Shape& shape) { return noise(shape, -1, 1, type); };
  const Tensor x = values({rows, columns});
  const Tensor dy = values({rows, columns});
  check_against_host(with_gradients([](const Tensors& in) {
                       return layer_norm(gelu(in[0] + in[1]), in[2], in[1]) + in[0];
                     }),
                     {x, values({columns}), values({columns}), dy}, 2 * rounding_of(dtype));
  check_against_host(with_gradients([](const Tensors& in) {
                       return softmax(in[0] * 4) * 50 + log_softmax(in[0]) / 8;
                     }),
                     {x, dy}, rounding_of(dtype));
}

TEST_CASE("a GPU's chains take any layout", "[.gpu][chains]") {
  restart_noise();
  const DType dtype = GENERATE(float32, float16);
  const OfTensors mixed = [](const Tensors& in) {
    const Tensor transposed = transpose(in[0], {1, 0, 2});
    const Tensor shifted = in[1](ellipsis, Slice{3, 3 + 72});
    return Tensors{where(transposed > in[2], transposed * 2, shifted) - in[3],
                   contiguous(transposed), sum(flip(transposed, 2) * shifted, {0, 1}),
                   gather(in[0], tensor({2, 0}))};
  };
  check_against_host(mixed,
                     {noise({31, 30, 72}, -1, 1, dtype), noise({30, 31, 80}, -1, 1, dtype),
                      noise({30, 1, 1}, -1, 1, dtype), noise({31, 72}, -1, 1, dtype)},
                     rounding_of(dtype));
}

TEST_CASE("a GPU's batch norm is accurate far from zero, and takes 16-bit images",
          "[.gpu][chains]") {
  restart_noise();
  const DType dtype = GENERATE(float32, bfloat16);
  const Tensor x =
      noise({9, 19, 17, 24}, dtype == float32 ? 99 : 1, dtype == float32 ? 101 : 3, dtype);
  check_against_host(
      with_gradients([](const Tensors& in) { return batch_norm(in[0], in[1], in[2]).output; }),
      {x, noise({24}, 1, 2, float32), noise({24}, -1, 1, float32), noise(x.shape(), -1, 1, dtype)},
      5 * rounding_of(dtype));
  check_against_host(with_gradients([](const Tensors& in) {
                       return max_pool(in[0], 3, {.strides = 2, .padding = Padding::same});
                     }),
                     {x, noise({9, 10, 9, 24}, -1, 1, dtype)}, rounding_of(dtype));
}

TEST_CASE("a GPU's cross entropy takes a vocabulary of any size", "[.gpu][chains]") {
  restart_noise();
  const std::int64_t classes = GENERATE(5, 1027, 9000);
  const DType dtype = GENERATE(float32, bfloat16);
  const Tensor labels = tensor({0L, classes - 1, 1L, classes / 2, 1L});
  const Tensor masked =
      where(arange(classes) == classes - 2, -inf, noise({5, classes}, -8, 8, dtype));
  const OfTensors loss = [&](const Tensors& in) {
    const PrecisionScope mixed(bfloat16);
    Tape tape;
    tape.watch(in[0]);
    const Tensor losses = sparse_softmax_cross_entropy(in[0], labels);
    return Tensors{tape.gradient(mean(losses), in[0]) * 5, losses};
  };
  check_against_host(loss, {masked}, rounding_of(dtype));
}

TEST_CASE("a GPU scatters to an index that comes thousands of times", "[.gpu][chains]") {
  restart_noise();
  const Combine combine = GENERATE(Combine::add, Combine::max, Combine::replace);
  const Tensor indices = cast(pow(noise({3000}, 0, 1), 8) * 6.9, int32);
  const OfTensors scattered = [&](const Tensors& in) {
    return Tensors{scatter(in[0], indices, in[1], combine)};
  };
  check_against_host(scattered, {noise({8, 3}, -1, 1, float32), noise({3000, 3}, -1, 1, float32)},
                     1e-5);
}

TEST_CASE("a GPU multiplies large 16-bit matrices of odd extents", "[.gpu][chains]") {
  restart_noise();
  const bool transposed = GENERATE(false, true);
  const Tensor a = noise(transposed ? Shape{259, 257} : Shape{257, 259}, -1, 1, bfloat16);
  const Tensor b = noise({259, 261}, -1, 1, bfloat16);
  CHECK(near_in_scale(matmul(a.to(cuda(0)), b, {.transpose_a = transposed}),
                      matmul(cast(a, float32), cast(b, float32), {.transpose_a = transposed}),
                      1e-2));
}

TEST_CASE("one fused kernel serves every shape", "[.gpu][chains]") {
  const auto fused = trace([](const Tensor& x) { return tanh(x * x(0) - 3); });
  const auto loaded_after = [&](std::int64_t rows, std::int64_t columns) {
    const Tensor x = noise({rows, columns}, -1, 1, float32);
    CHECK(near(fused(x.to(cuda(0))), fused(x)));
    return simulated_counts().value_or(simulator::Counts()).libraries;
  };
  const long loaded = loaded_after(3, 5);
  CHECK(loaded_after(40, 7) == loaded);
}

}  // namespace reel::test
