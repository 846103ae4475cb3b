// Each block of 128 random bits gives four floats or two doubles, at a place fixed by its number.
// Bits become numbers as in TensorFlow, so that imported and exported graphs keep their streams.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/philox.hpp"

#if defined(__CUDACC__)
#define REEL_ANYWHERE __host__ __device__ inline
#else
#define REEL_ANYWHERE inline
#endif

namespace reel::detail {

template <class T>
using Draws = std::array<T, sizeof(PhiloxBlock) / sizeof(T)>;

// A value that is rejected is drawn again this many blocks on, where no tensor is large enough to
// reach.
inline constexpr std::uint64_t next_attempt = std::uint64_t{1} << 48;

// How far apart the truncated normal values start.
inline constexpr std::uint64_t blocks_per_truncated_value = 64;

struct DrawKey {
  // From two or three words.
  constexpr DrawKey(const std::uint64_t* words, std::int64_t stride, std::int64_t count)
      : seed(words[0]), draw(words[stride]), first(count > 2 ? words[2 * stride] : 0) {}

  constexpr PhiloxBlock bits(std::uint64_t block) const {
    return philox(seed, draw, first + block);
  }

  std::uint64_t seed;
  std::uint64_t draw;
  std::uint64_t first;
};

template <class T>
REEL_ANYWHERE Draws<T> uniform_draws(DrawKey key, std::uint64_t block) {
  const PhiloxBlock bits = key.bits(block);
  Draws<T> values;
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
REEL_ANYWHERE Draws<T> normal_draws(DrawKey key, std::uint64_t block) {
  Draws<T> values = uniform_draws<T>(key, block);
  for (std::size_t i = 0; i < values.size(); i += 2) {
    const T radius = std::sqrt(-2 * std::log(std::max(values[i], static_cast<T>(1e-7))));
    const auto angle = static_cast<T>(2 * std::numbers::pi * values[i + 1]);
    values[i] = radius * std::sin(angle);
    values[i + 1] = radius * std::cos(angle);
  }
  return values;
}

template <class T>
REEL_ANYWHERE Draws<T> truncated_normal_draws(DrawKey key, std::uint64_t group) {
  Draws<T> values;
  std::size_t accepted = 0;
  for (auto block = group * values.size() * blocks_per_truncated_value; accepted < values.size();
       ++block) {
    for (const T candidate : normal_draws<T>(key, block)) {
      if (std::abs(candidate) < 2 && accepted < values.size()) {
        values[accepted++] = candidate;
      }
    }
  }
  return values;
}

// Values from the last, partial run of `range` numbers would favour the low results.
REEL_ANYWHERE std::uint64_t integer_below(DrawKey key, std::uint64_t block, std::uint64_t range) {
  for (;; block += next_attempt) {
    const PhiloxBlock bits = key.bits(block);
    const std::uint64_t word = std::uint64_t{bits[0]} << 32 | bits[1];
    if (range == 0) {
      return word;
    }
    const std::uint64_t value = word % range;
    if (word - value <= -range) {
      return value;
    }
  }
}

// By Marsaglia and Tsang (2000). A concentration below 1 is raised by 1, and the sample scaled
// back.
REEL_ANYWHERE double gamma_sample(DrawKey key, std::uint64_t block, double concentration) {
  if (std::isnan(concentration) || concentration <= 0) {
    return NAN;
  }
  if (std::isinf(concentration)) {
    return concentration;
  }
  const double d = concentration + (concentration < 1 ? 1 : 0) - 1.0 / 3;
  for (;; block += 2 * next_attempt) {
    const double z = normal_draws<double>(key, block)[0];
    const auto [u, shrink] = uniform_draws<double>(key, block + next_attempt);
    const double root = 1 + z / std::sqrt(9 * d);
    const double v = root * root * root;
    if (v <= 0 || std::log(1 - u) >= z * z / 2 + d * (1 - v + std::log(v))) {
      continue;
    }
    const double sample = d * v * (concentration < 1 ? std::pow(1 - shrink, 1 / concentration) : 1);
    return std::max(sample, std::numeric_limits<double>::min());
  }
}

// Element `i` of TensorFlow's integers from `low` up to `high`, which are plain remainders.
template <class T>
REEL_ANYWHERE T remainder_draw(DrawKey key, std::int64_t i, T low, T high) {
  using Word = std::make_unsigned_t<T>;
  constexpr std::int64_t per_block = sizeof(PhiloxBlock) / sizeof(T);
  const PhiloxBlock bits = key.bits(i / per_block);
  const std::int64_t first = i % per_block * 4 / per_block;
  const auto word = static_cast<Word>(
      sizeof(T) == 4 ? bits[first] : std::uint64_t{bits[first + 1]} << 32 | bits[first]);
  return static_cast<T>(static_cast<Word>(low) +
                        word % (static_cast<Word>(high) - static_cast<Word>(low)));
}

}  // namespace reel::detail

#undef REEL_ANYWHERE
