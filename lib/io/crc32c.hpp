// CRC-32C (Castagnoli).
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "base/sanitizers.hpp"

namespace reel::detail {

// `before` is that of the bytes in front of these.
std::uint32_t crc32c(std::string_view bytes, std::uint32_t before = 0);

// That of two parts, one after the other, from their own.
std::uint32_t joined_crc32c(std::uint32_t first, std::uint32_t second, std::uint64_t second_bytes);

// Rotated and offset, as TensorFlow's files store it.
inline std::uint32_t masked(std::uint32_t crc) { return std::rotr(crc, 15) + 0xA282EAD8; }
inline std::uint32_t masked_crc32c(std::string_view bytes) { return masked(crc32c(bytes)); }

// A fuzzer cannot guess checksums, and would never reach the code behind them.
inline bool checksums_agree(std::uint32_t stored, std::uint32_t found) {
  return fuzzing || stored == found;
}

}  // namespace reel::detail
