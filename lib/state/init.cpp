#include <reel/init.hpp>

#include <cmath>
#include <numbers>

#include <reel/creation.hpp>
#include <reel/linalg.hpp>
#include <reel/math.hpp>
#include <reel/random.hpp>
#include <reel/shaping.hpp>

#include "state/generator.hpp"

namespace reel::init {
namespace {

double fan_of(const Shape& shape, Fan fan) {
  if (shape.size() == 0 || shape.rank() == 0) return 1;
  if (shape.rank() == 1) return static_cast<double>(shape[0]);
  const auto size = static_cast<double>(shape.size());
  const double in = size / static_cast<double>(shape[-1]);
  const double out = size / static_cast<double>(shape[-2]);
  if (fan == Fan::average) return (in + out) / 2;
  return fan == Fan::in ? in : out;
}

}  // namespace

Initializer zeros() { return constant(0); }
Initializer ones() { return constant(1); }

Initializer constant(Scalar value) {
  return [value](const Shape& shape, DType dtype) { return full(shape, value, dtype); };
}

Initializer constant(const Tensor& values) {
  return [values](const Shape& shape, DType dtype) { return cast(reshape(values, shape), dtype); };
}

Initializer uniform(double low, double high) {
  return
      [=](const Shape& shape, DType dtype) { return random::uniform(shape, {low, high, dtype}); };
}

Initializer normal(double mean, double stddev) {
  return
      [=](const Shape& shape, DType dtype) { return random::normal(shape, {mean, stddev, dtype}); };
}

Initializer truncated_normal(double mean, double stddev) {
  return [=](const Shape& shape, DType dtype) {
    return random::truncated_normal(shape, {mean, stddev, dtype});
  };
}

Initializer variance_scaling(const VarianceScalingOptions& options) {
  if (options.scale <= 0) {
    detail::fail("variance_scaling: the scale must be positive, got {}", options.scale);
  }
  return [options](const Shape& shape, DType dtype) {
    // The deviation of a standard normal cut off at -2 and 2.
    constexpr double truncated_deviation = 0.87962566103423978;
    const double stddev = std::sqrt(options.scale / fan_of(shape, options.fan));
    if (options.spread == Spread::normal) return normal(0, stddev)(shape, dtype);
    if (options.spread == Spread::truncated_normal) {
      return truncated_normal(0, stddev / truncated_deviation)(shape, dtype);
    }
    const double limit = std::numbers::sqrt3 * stddev;
    return uniform(-limit, limit)(shape, dtype);
  };
}

Initializer glorot_uniform() {
  return variance_scaling({.fan = Fan::average, .spread = Spread::uniform});
}
Initializer glorot_normal() { return variance_scaling({.fan = Fan::average}); }
Initializer he_uniform() { return variance_scaling({.scale = 2, .spread = Spread::uniform}); }
Initializer he_normal() { return variance_scaling({.scale = 2}); }

Initializer orthogonal(double gain) {
  return [gain](const Shape& shape, DType dtype) {
    if (shape.rank() < 2) detail::fail("init::orthogonal: needs at least two axes, got {}", shape);
    const std::int64_t rows = Shape(std::span(shape.begin(), shape.end() - 1)).size();
    const Tensor q = qr(random::normal({std::max(rows, shape[-1]), std::min(rows, shape[-1])})).q;
    return cast(reshape(rows < shape[-1] ? transpose(q) : q, shape) * gain, dtype);
  };
}

Initializer seeded(Initializer initializer, std::uint64_t seed) {
  return [initializer = std::move(initializer), seed](const Shape& shape, DType dtype) {
    const Scope generator = detail::private_generator(seed);
    return initializer(shape, dtype);
  };
}

}  // namespace reel::init
