// Sorts and long scans on a GPU, at the sizes where their methods change.
#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

// With many ties, and the type's extremes.
Tensor hard_to_sort(const Shape& shape, DType dtype) {
  const Tensor extremes = tensor({nan, -nan, inf, -inf, 0.F, -0.F, 1e-40F, -1e-40F, 1e-7F, -1e-7F});
  const Tensor spread = noise({shape.size()}, -300, 300);
  const Tensor values = where(mod(arange(shape.size()), 2) == 0, round(spread), spread);
  const Tensor picks = cast(noise({shape.size()}, 0, 100), int64);
  return reshape(
      cast(where(picks < 10, gather(cast(extremes, float64), mod(picks, 10)), values), dtype),
      shape);
}

void check_sorts(const Tensor& x) {
  INFO(to_string(x.dtype()) << x.shape());
  const Tensor there = x.to(cuda(0));
  for (const Order order : {Order::ascending, Order::descending}) {
    CHECK(all(argsort(there, order).to(cpu()) == argsort(x, order)).item<bool>());
  }
  const std::int64_t k = (x.shape()[-1] + 1) / 2;
  CHECK(all(top_k(there, k).indices.to(cpu()) == top_k(x, k).indices).item<bool>());
}

}  // namespace

TEST_CASE("a GPU's sorts of short rows are stable, with NaN last", "[.gpu][solvers]") {
  restart_noise();
  for (const Shape& shape : {Shape{300, 1}, Shape{100, 7}, Shape{3, 129}, Shape{2, 256}, Shape{257},
                             Shape{600}, Shape{3, 1000}, Shape{4097}}) {
    check_sorts(hard_to_sort(shape, float32));
    check_sorts(hard_to_sort(shape, int64));
  }
}

TEST_CASE("a GPU's sorts of long rows are stable, in every type", "[.gpu][solvers]") {
  restart_noise();
  for (const DType dtype : {float64, float32, float16, bfloat16, int8, int16, int32, int64, uint8,
                            uint16, uint32, uint64}) {
    check_sorts(hard_to_sort({3, 19'000}, dtype));
  }
  const std::int64_t length = simulated_counts() ? 33'000 : 1'000'000;
  check_sorts(hard_to_sort({length}, float32));
  check_sorts(hard_to_sort({length}, float64));
}

TEST_CASE("the indices of an embedding are sorted in two launches", "[.gpu][solvers]") {
  restart_noise();
  const Tensor indices = cast(noise({8192}, 0, 5000), int64);
  const Tensor there = indices.to(cuda(0));
  const auto before = simulated_counts();
  const Tensor order = argsort(there);
  if (before) {
    CHECK(simulated_counts().value_or(simulator::Counts()).kernels == before->kernels + 2);
  }
  CHECK(same(order, argsort(indices)));
}

TEST_CASE("a GPU's long sums of integers wrap as the host's do", "[.gpu][solvers]") {
  restart_noise();
  const std::int64_t length = simulated_counts() ? 5000 : 300'000;
  for (const DType dtype : {int8, int32, int64, uint64}) {
    const Tensor x = cast(noise({length}, -100, 100), dtype);
    for (const int way : {0, 1, 2, 3}) {
      const CumulativeOptions options{.exclusive = way % 2 == 1, .reverse = way >= 2};
      CHECK(all(cumsum(x.to(cuda(0)), 0, options).to(cpu()) == cumsum(x, 0, options)).item<bool>());
    }
  }
}

TEST_CASE("long sorts and scans replay as a graph, and repeat their bits",
          "[.gpu][solvers][replays]") {
  restart_noise();
  const Warnings warnings;
  const auto function = [](const Tensor& x) {
    const Tensor order = argsort(x);
    return Tensors{order, cumsum(order), cumsum(x)};
  };
  const auto traced = trace(function);
  for (int run = 0; run < 4; ++run) {
    const Tensor x = noise({40'000});
    const Tensors got = traced(x.to(cuda(0)));
    const Tensors wanted = function(x);
    CHECK(all(got[0] == wanted[0]).item<bool>());
    CHECK(all(got[1] == wanted[1]).item<bool>());
    CHECK(all(got[2] == cumsum(x.to(cuda(0)))).item<bool>());
  }
  CHECK(warnings.all.empty());
}

}  // namespace reel::test
