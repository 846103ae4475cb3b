#include "workload.hpp"

#include <algorithm>

namespace bench {
namespace {

std::uint32_t hash(std::uint32_t tensor, std::uint32_t element) {
  std::uint32_t h = element + tensor * 0x9E3779B9;
  h = (h ^ h >> 16) * 0x85EBCA6B;
  h = (h ^ h >> 13) * 0xC2B2AE35;
  return h ^ h >> 16;
}

template <class T, class FromHash>
reel::Tensor hashed(std::uint32_t number, const reel::Shape& shape, const FromHash& from_hash) {
  std::vector<T> elements(shape.size());
  const auto count = static_cast<std::uint32_t>(elements.size());
#pragma omp parallel for num_threads(reel::thread_count()) if (count > 1 << 18)
  for (std::uint32_t i = 0; i < count; ++i) {
    elements[i] = static_cast<T>(from_hash(hash(number, i)));
  }
  return reel::tensor(elements, shape).to(device);
}

double weighted_sum(const Tensors& outputs) {
  DataSource weights(1001);
  double total = 0;
  for (const reel::Tensor& output : outputs) {
    total += sum(cast(output, reel::float64) * cast(weights.values(output.shape()), reel::float64))
                 .item<double>();
  }
  return total;
}

}  // namespace

Started::Started(const Workload& workload, Mode mode)
    : steps_(workload.prepare(mode)), burst_(workload.suite == Suite::gpu_models ? 5 : 1) {
  DataSource first(51);
  DataSource later(1);
  const Tensors first_inputs = workload.inputs(first);
  inputs_ = workload.inputs(later);
  first_call = seconds_for([&] {
    steps_.run(first_inputs, 1);
    reel::synchronize();
  });
  Tensors outputs = steps_.run(inputs_, workload.suite == Suite::gpu_models ? 4 : 2);
  if (workload.suite == Suite::gpu_models) {
    outputs.resize(1);  // rounding may choose another token
  }
  check = workload.group == "training" ? outputs[0].item<double>() : weighted_sum(outputs);
}

reel::Timing Started::measure(double seconds) const {
  reel::Timing timing = reel::detail::time_calls(
      [&](std::int64_t count) { steps_.run(inputs_, count * burst_); }, {seconds});
  timing.median /= burst_;
  timing.fastest /= burst_;
  return timing;
}

reel::Tensor DataSource::values(const reel::Shape& shape, double spread, double centre) {
  return hashed<float>(next_++, shape,
                       [&](std::uint32_t h) { return centre + spread * ((h >> 8) * 0x1p-23 - 1); });
}

reel::Tensor DataSource::labels(const reel::Shape& shape, int classes, int lowest) {
  return hashed<std::int64_t>(next_++, shape,
                              [&](std::uint32_t h) { return lowest + h % classes; });
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

}  // namespace bench
