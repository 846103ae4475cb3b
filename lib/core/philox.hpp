// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a function of a counter, so
// that any thread or device can make any part of a stream.
#pragma once

#include <array>
#include <cstdint>

namespace reel::detail {

using PhiloxBlock = std::array<std::uint32_t, 4>;

inline constexpr int philox_rounds = 10;
inline constexpr std::uint64_t philox_factor0 = 0xD2511F53;
inline constexpr std::uint64_t philox_factor1 = 0xCD9E8D57;
// What each round adds to the halves of the key.
inline constexpr std::uint32_t philox_step0 = 0x9E3779B9;
inline constexpr std::uint32_t philox_step1 = 0xBB67AE85;

// The key under which TensorFlow's stateless ops scramble their seeds.
inline constexpr std::uint64_t scrambling_key = 0x02461E293EC8F720;

// The 128-bit counter is (`block`, `draw`), low half first.
constexpr PhiloxBlock philox(std::uint64_t seed, std::uint64_t draw, std::uint64_t block) {
  const auto low = [](std::uint64_t word) { return static_cast<std::uint32_t>(word); };
  const auto high = [](std::uint64_t word) { return static_cast<std::uint32_t>(word >> 32); };
  PhiloxBlock bits = {low(block), high(block), low(draw), high(draw)};
  std::uint32_t key0 = low(seed);
  std::uint32_t key1 = high(seed);
  for (int round = 0; round < philox_rounds; ++round, key0 += philox_step0, key1 += philox_step1) {
    const std::uint64_t first = philox_factor0 * bits[0];
    const std::uint64_t second = philox_factor1 * bits[2];
    bits = {high(second) ^ bits[1] ^ key0, low(second), high(first) ^ bits[3] ^ key1, low(first)};
  }
  return bits;
}

}  // namespace reel::detail
