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
  for (std::uint32_t i = 0; i < elements.size(); ++i) {
    elements[i] = static_cast<T>(from_hash(hash(number, i)));
  }
  return reel::tensor(elements, shape);
}

}  // namespace

reel::Tensor DataSource::values(const reel::Shape& shape, double spread, double centre) {
  return hashed<float>(next_++, shape,
                       [&](std::uint32_t h) { return centre + spread * ((h >> 8) * 0x1p-23 - 1); });
}

reel::Tensor DataSource::labels(const reel::Shape& shape, int classes) {
  return hashed<std::int64_t>(next_++, shape, [&](std::uint32_t h) { return h % classes; });
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

}  // namespace bench
