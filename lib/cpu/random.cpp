// Each block of 128 random bits gives four floats or two doubles, at a place fixed by its number.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/philox.hpp"
#include "cpu/kernels.hpp"

namespace reel::detail::host {
namespace {

template <class T>
using Values = std::array<T, sizeof(PhiloxBlock) / sizeof(T)>;

// A value that is rejected is drawn again this many blocks on, where no tensor is large enough to
// reach.
constexpr std::uint64_t next_attempt = std::uint64_t{1} << 48;

struct DrawKey {
  explicit DrawKey(const Array& words)
      : seed(words.as<std::uint64_t>()[0]), draw(words.as<std::uint64_t>()[words.strides[0]]) {}

  std::uint64_t seed;
  std::uint64_t draw;
};

template <class T>
Values<T> uniform(DrawKey key, std::uint64_t block) {
  const PhiloxBlock bits = philox(key.seed, key.draw, block);
  Values<T> values;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if constexpr (sizeof(T) == 4) {
      values[i] = static_cast<T>(bits[i] >> 8) * 0x1p-24F;
    } else {
      values[i] =
          static_cast<T>(((std::uint64_t{bits[2 * i]} << 32) | bits[2 * i + 1]) >> 11) * 0x1p-53;
    }
  }
  return values;
}

// By the Box-Muller transform.
template <class T>
Values<T> normal(DrawKey key, std::uint64_t block) {
  Values<T> values = uniform<T>(key, block);
  for (std::size_t i = 0; i < values.size(); i += 2) {
    const T radius = std::sqrt(-2 * std::log(1 - values[i]));
    const T angle = 2 * std::numbers::pi_v<T> * values[i + 1];
    values[i] = radius * std::cos(angle);
    values[i + 1] = radius * std::sin(angle);
  }
  return values;
}

template <class T>
Values<T> truncated_normal(DrawKey key, std::uint64_t block) {
  Values<T> values;
  std::size_t accepted = 0;
  for (; accepted < values.size(); block += next_attempt) {
    for (const T candidate : normal<T>(key, block)) {
      if (std::abs(candidate) < 2 && accepted < values.size()) values[accepted++] = candidate;
    }
  }
  return values;
}

template <class T, Values<T> (*sample)(DrawKey, std::uint64_t)>
void fill(const KernelCall& call) {
  constexpr auto per_block = static_cast<int64_t>(std::tuple_size_v<Values<T>>);
  const DrawKey key(call.in(0));
  const Array& out = call.out();
  parallel_for(ceil_div(out.size, per_block), grain_for(64), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t at = block * per_block;
      std::copy_n(sample(key, block).data(), std::min(per_block, out.size - at), out.as<T>() + at);
    }
  });
}

// Values from the last, partial run of `range` numbers would favour the low results.
std::uint64_t integer_below(DrawKey key, std::uint64_t block, std::uint64_t range) {
  for (;; block += next_attempt) {
    const PhiloxBlock bits = philox(key.seed, key.draw, block);
    const std::uint64_t word = std::uint64_t{bits[0]} << 32 | bits[1];
    if (range == 0) return word;
    const std::uint64_t value = word % range;
    if (word - value <= -range) return value;
  }
}

// By Marsaglia and Tsang (2000). A concentration below 1 is raised by 1, and the sample scaled
// back.
double gamma_sample(DrawKey key, std::uint64_t block, double concentration) {
  if (std::isnan(concentration) || concentration <= 0) return NAN;
  if (std::isinf(concentration)) return concentration;
  const double d = concentration + (concentration < 1 ? 1 : 0) - 1.0 / 3;
  for (;; block += 2 * next_attempt) {
    const double z = normal<double>(key, block)[0];
    const auto [u, shrink] = uniform<double>(key, block + next_attempt);
    const double root = 1 + z / std::sqrt(9 * d);
    const double v = root * root * root;
    if (v <= 0 || std::log(1 - u) >= z * z / 2 + d * (1 - v + std::log(v))) continue;
    const double sample = d * v * (concentration < 1 ? std::pow(1 - shrink, 1 / concentration) : 1);
    return std::max(sample, std::numeric_limits<double>::min());
  }
}

// Fills the output with `sample(key, i)`.
template <class T, class Sample>
void fill_each(const KernelCall& call, const Sample& sample) {
  const DrawKey key(call.in(0));
  parallel_for(call.out().size, grain_for(64), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) call.out().as<T>()[i] = sample(key, i);
  });
}

void fill_integers(const KernelCall& call) {
  const std::uint64_t range = *call.in(2).as<std::uint64_t>();
  fill_each<std::uint64_t>(call,
                           [&](DrawKey key, int64_t i) { return integer_below(key, i, range); });
}

void fill_gamma(const KernelCall& call) {
  const Dense concentrations(call.in(1));
  fill_each<double>(call, [&](DrawKey key, int64_t i) {
    return gamma_sample(key, i, concentrations.as<double>()[i]);
  });
}

constexpr Kernel random_table[] = {
    {"StatelessRandomUniformInt", fill_integers},
    {"StatelessRandomGammaV2", fill_gamma},
    {"StatelessRandomUniform", by_float_type<fill<float, uniform>, fill<double, uniform>>},
    {"StatelessRandomNormal", by_float_type<fill<float, normal>, fill<double, normal>>},
    {"StatelessTruncatedNormal",
     by_float_type<fill<float, truncated_normal>, fill<double, truncated_normal>>},
};

}  // namespace

std::span<const Kernel> random_kernels() { return random_table; }

}  // namespace reel::detail::host
