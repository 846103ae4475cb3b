// The distributions, each from one key.
#include <reel/random.hpp>

#include <cfloat>
#include <cmath>

#include "ops/draws.hpp"
#include "ops/extremes.hpp"
#include "state/generator.hpp"

namespace reel {

using namespace detail;

namespace {

// Standard values, in float32 for the 16-bit types.
template <class Options>
Tensor next_draw(Distribution distribution, const Sizes& shape, const Options& options) {
  if (!is_floating(options.dtype)) {
    fail("random: needs a floating-point type, got {}", options.dtype);
  }
  return draw(distribution, next_key(options.seed), shape,
              options.dtype == float64 ? float64 : float32);
}

Tensor scaled(Tensor standard, double scale, double shift, DType dtype) {
  if (scale != 1) standard = std::move(standard) * scale;
  if (shift != 0) standard = std::move(standard) + shift;
  return cast(standard, dtype);
}

Tensor around_mean(Distribution distribution, const Sizes& shape,
                   const random::NormalOptions& options) {
  if (!(options.stddev >= 0)) fail("random: the deviation cannot be {}", options.stddev);
  return scaled(next_draw(distribution, shape, options), options.stddev, options.mean,
                options.dtype);
}

Tensor random_words(const Sizes& shape, const random::Seed& seed) {
  return draw_below(next_key(seed), shape, tensor(0, uint64));
}

Tensor floating_parameter(const Operand& parameter) {
  Tensor given = tensor_of(parameter, float32);
  require(given, Accepts::floats);
  return given;
}

}  // namespace

Tensor random::key(std::uint64_t seed) { return tensor({seed, std::uint64_t{0}}); }

Tensor random::split(const Tensor& key, std::int64_t count) {
  // From a stream of its own, so that the new keys do not follow what `key` itself draws.
  return composed("random::split", [&] {
    require_key(key);
    return random_words({count, 2}, ~key);
  });
}

Tensor random::uniform(const Sizes& shape, const UniformOptions& options) {
  const double range = options.high - options.low;
  const double largest = options.dtype == float64 ? DBL_MAX : FLT_MAX;
  const double farthest = options.dtype == float16 ? 65504 : largest;
  if (std::isnan(range) || range < 0 || range > largest ||
      std::max(-options.low, options.high) > farthest) {
    fail("random::uniform: [{}, {}) is not a finite range in {}", options.low, options.high,
         options.dtype);
  }
  const Tensor values =
      scaled(next_draw(Distribution::uniform, shape, options), range, options.low, options.dtype);
  // Rounding can reach the upper bound.
  const auto bound = tensor(options.high, options.dtype).item<double>();
  return minimum(values, std::max(number_below(bound, options.dtype), options.low));
}

Tensor random::normal(const Sizes& shape, const NormalOptions& options) {
  return around_mean(Distribution::normal, shape, options);
}

Tensor random::truncated_normal(const Sizes& shape, const NormalOptions& options) {
  return around_mean(Distribution::truncated_normal, shape, options);
}

Tensor random::gamma(const Sizes& shape, Operand concentration, const Seed& seed) {
  return composed("random::gamma", [&] {
    const Tensor given = broadcast_to(floating_parameter(concentration), shape);
    Tensor sample = draw_gamma(next_key(seed), cast(given, float64));
    if (given.dtype() == float64) return sample;
    // A sample is never 0, so that its logarithm is finite.
    return cast(maximum(sample, least_positive(given.dtype())), given.dtype());
  });
}

Tensor random::integers(const Sizes& shape, Operand low, Operand high, const Seed& seed) {
  return composed("random::integers", [&] {
    const Tensor least = count_of(low);
    const Tensor bound = count_of(high);
    const Tensor range =
        checked(bound - least, least < bound, "the low bound must be below the high one");
    return cast(draw_below(next_key(seed), shape, cast(range, uint64)), int64) + least;
  });
}

Tensor random::bernoulli(const Sizes& shape, Operand probability, const Seed& seed) {
  return composed("random::bernoulli", [&] {
    const Tensor given = floating_parameter(probability);
    const DType dtype = computed_as(given.dtype());
    // A draw stands for a step's worth of numbers above it. If its middle were not taken, a draw of
    // 0 would make the least likely event happen once in 2^23.
    const Tensor bound = cast(given, dtype) - epsilon_of(dtype) / 2;
    return draw(Distribution::uniform, next_key(seed), shape, dtype) < broadcast_to(bound, shape);
  });
}

Tensor random::categorical(const Tensor& logits, Operand count, const Seed& seed) {
  return composed("random::categorical", [&] {
    require(logits, Accepts::floats);
    known_rank(logits, 1);
    const Tensor bounds = cumsum(softmax(cast(stop_gradient(logits), float64)), -1);
    const Tensor total = max(bounds, -1, true);
    const Tensor points = draw(Distribution::uniform, next_key(seed),
                               joined({extents_of(logits, 0, -1), count_of(count)}), float64);
    return searchsorted(
        bounds,
        points * checked(total, total > 0, "each row needs a finite logit, and no NaN or +inf"),
        Side::right);
  });
}

Tensor random::permutation(Operand count, const Seed& seed) {
  return composed("random::permutation",
                  [&] { return argsort(random_words(joined({count_of(count)}), seed)); });
}

Tensor random::shuffle(const Tensor& x, const Seed& seed) {
  return composed("random::shuffle", [&] { return gather(x, permutation(extent_of(x, 0), seed)); });
}

}  // namespace reel
