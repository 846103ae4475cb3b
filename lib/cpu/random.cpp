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

struct DrawKey {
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

// Replacements come from blocks whose numbers no tensor is large enough to reach.
template <class T>
Values<T> truncated_normal(DrawKey key, std::uint64_t block) {
  Values<T> values;
  std::size_t accepted = 0;
  for (; accepted < values.size(); block += std::uint64_t{1} << 48) {
    for (const T candidate : normal<T>(key, block)) {
      if (std::abs(candidate) < 2 && accepted < values.size()) values[accepted++] = candidate;
    }
  }
  return values;
}

template <class T, Values<T> (*sample)(DrawKey, std::uint64_t)>
void fill(const KernelCall& call) {
  constexpr auto per_block = static_cast<int64_t>(std::tuple_size_v<Values<T>>);
  const Dense words(call.in(0));
  const DrawKey key{words.as<std::uint64_t>()[0], words.as<std::uint64_t>()[1]};
  const Array& out = call.out();
  parallel_for(ceil_div(out.size, per_block), grain_for(64), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t at = block * per_block;
      std::copy_n(sample(key, block).data(), std::min(per_block, out.size - at), out.as<T>() + at);
    }
  });
}

constexpr Kernel random_table[] = {
    {"StatelessRandomUniform", by_float_type<fill<float, uniform>, fill<double, uniform>>},
    {"StatelessRandomNormal", by_float_type<fill<float, normal>, fill<double, normal>>},
    {"StatelessTruncatedNormal",
     by_float_type<fill<float, truncated_normal>, fill<double, truncated_normal>>},
};

}  // namespace

std::span<const Kernel> random_kernels() { return random_table; }

}  // namespace reel::detail::host
