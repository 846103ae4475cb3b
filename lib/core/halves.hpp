// Between float32 and the encodings of the 16-bit floats, with no branch that a compiler cannot
// turn into vector code.
#pragma once

#include <bit>
#include <cstdint>

namespace reel::detail {

inline constexpr std::uint32_t float_infinity = 0x7F800000;
inline constexpr std::uint32_t exponent_bias_gap = (127U - 15U) << 23;

// Drops the low `shift` bits, rounding to the nearest and ties to even.
constexpr std::uint32_t round_off(std::uint32_t bits, std::uint32_t shift) {
  return (bits + (0x7FFFFFFFU >> (32 - shift)) + ((bits >> shift) & 1)) >> shift;
}

constexpr std::uint16_t float16_bits(float value) {
  constexpr auto first_overflow = std::bit_cast<std::uint32_t>(65520.F);
  constexpr auto least_normal = std::bit_cast<std::uint32_t>(0x1p-14F);
  const auto encoded = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t size = encoded & 0x7FFFFFFF;
  const std::uint32_t gap = 126 - (size >> 23);
  const std::uint32_t shift = gap < 14 || gap > 25 ? 25 : gap;
  const std::uint32_t subnormal = round_off((size & 0x7FFFFF) | 0x800000, shift);
  std::uint32_t bits = size < least_normal ? subnormal : round_off(size - exponent_bias_gap, 13);
  bits = size >= first_overflow ? 0x7C00 : bits;
  bits = size > float_infinity ? 0x7E00 : bits;
  return static_cast<std::uint16_t>(((encoded >> 16) & 0x8000) | bits);
}

constexpr float float16_value(std::uint32_t bits) {
  const std::uint32_t size = bits & 0x7FFF;
  const auto subnormal =
      std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<std::int32_t>(size)) * 0x1p-24F);
  const std::uint32_t normal =
      ((size << 13) + exponent_bias_gap) | (size >= 0x7C00 ? float_infinity : 0);
  return std::bit_cast<float>((bits & 0x8000) << 16 | (size < 0x400 ? subnormal : normal));
}

constexpr std::uint16_t bfloat16_bits(float value) {
  const auto encoded = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>(
      (encoded & 0x7FFFFFFF) > float_infinity ? 0x7FC0 : round_off(encoded, 16));
}

constexpr float bfloat16_value(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

}  // namespace reel::detail
