// Each block of 128 random bits gives four floats or two doubles, at a place fixed by its number.
// Bits become numbers as in TensorFlow, so that imported and exported graphs keep their streams.
#include <algorithm>
#include <array>
#include <bit>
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
      : seed(word(words, 0)), draw(word(words, 1)), first(words.size > 2 ? word(words, 2) : 0) {}

  static std::uint64_t word(const Array& words, int i) {
    return words.as<std::uint64_t>()[i * words.strides[0]];
  }

  PhiloxBlock bits(std::uint64_t block) const { return philox(seed, draw, first + block); }

  std::uint64_t seed;
  std::uint64_t draw;
  std::uint64_t first;
};

template <class T>
Values<T> uniform(DrawKey key, std::uint64_t block) {
  const PhiloxBlock bits = key.bits(block);
  Values<T> values;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if constexpr (sizeof(T) == 4) {
      values[i] = static_cast<T>(bits[i] & 0x7FFFFF) * 0x1p-23F;
    } else {
      values[i] =
          static_cast<T>(std::uint64_t{bits[2 * i] & 0xFFFFF} << 32 | bits[2 * i + 1]) * 0x1p-52;
    }
  }
  return values;
}

// By the Box-Muller transform.
template <class T>
Values<T> normal(DrawKey key, std::uint64_t block) {
  Values<T> values = uniform<T>(key, block);
  for (std::size_t i = 0; i < values.size(); i += 2) {
    const T radius = std::sqrt(-2 * std::log(std::max(values[i], static_cast<T>(1e-7))));
    const auto angle = static_cast<T>(2 * std::numbers::pi * values[i + 1]);
    values[i] = radius * std::sin(angle);
    values[i + 1] = radius * std::cos(angle);
  }
  return values;
}

template <class T>
Values<T> truncated_normal(DrawKey key, std::uint64_t group) {
  constexpr std::uint64_t blocks_per_value = 64;
  Values<T> values;
  std::size_t accepted = 0;
  for (auto block = group * values.size() * blocks_per_value; accepted < values.size(); ++block) {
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
    const PhiloxBlock bits = key.bits(block);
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

template <class T>
void fill_remainders(const KernelCall& call) {
  using Word = std::make_unsigned_t<T>;
  const auto low = static_cast<Word>(*call.in(2).as<T>());
  const auto high = static_cast<Word>(*call.in(3).as<T>());
  if (static_cast<T>(low) >= static_cast<T>(high)) fail("the low bound must be below the high one");
  constexpr int64_t per_block = sizeof(PhiloxBlock) / sizeof(T);
  fill_each<Word>(call, [&](DrawKey key, int64_t i) {
    return low + std::bit_cast<Values<Word>>(key.bits(i / per_block))[i % per_block] % (high - low);
  });
}

void fill_gamma(const KernelCall& call) {
  const Dense concentrations(call.in(1));
  fill_each<double>(call, [&](DrawKey key, int64_t i) {
    return gamma_sample(key, i, concentrations.as<double>()[i]);
  });
}

constexpr Kernel random_table[] = {
    {"StatelessRandomUniformInt", fill_integers},
    {"StatelessRandomUniformIntV2",
     [](const KernelCall& call) {
       call.out().dtype == int32 ? fill_remainders<std::int32_t>(call)
                                 : fill_remainders<int64_t>(call);
     }},
    {"StatelessRandomGammaV2", fill_gamma},
    {"StatelessRandomUniform", by_float_type<fill<float, uniform>, fill<double, uniform>>},
    {"StatelessRandomNormal", by_float_type<fill<float, normal>, fill<double, normal>>},
    {"StatelessTruncatedNormal",
     by_float_type<fill<float, truncated_normal>, fill<double, truncated_normal>>},
};

}  // namespace

std::span<const Kernel> random_kernels() { return random_table; }

}  // namespace reel::detail::host
