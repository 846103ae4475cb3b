// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a function of a counter, so
// that any thread or device can make any part of a stream.
#pragma once

#include <array>
#include <cstdint>

namespace reel::detail {

using PhiloxBlock = std::array<std::uint32_t, 4>;

// The 128-bit counter is (`block`, `draw`), low half first.
constexpr PhiloxBlock philox(std::uint64_t seed, std::uint64_t draw, std::uint64_t block) {
  const auto low = [](std::uint64_t word) { return static_cast<std::uint32_t>(word); };
  const auto high = [](std::uint64_t word) { return static_cast<std::uint32_t>(word >> 32); };
  PhiloxBlock bits = {low(block), high(block), low(draw), high(draw)};
  std::uint32_t key0 = low(seed);
  std::uint32_t key1 = high(seed);
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * bits[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * bits[2];
    bits = {high(second) ^ bits[1] ^ key0, low(second), high(first) ^ bits[3] ^ key1, low(first)};
  }
  return bits;
}

}  // namespace reel::detail
