#include <reel/dtype.hpp>

#include <bit>
#include <cmath>

namespace reel {

std::string_view to_string(DType dtype) {
  constexpr std::string_view names[] = {"bool",     "int8",    "int16",  "int32",  "int64",
                                        "uint8",    "uint16",  "uint32", "uint64", "float16",
                                        "bfloat16", "float32", "float64"};
  return names[static_cast<std::size_t>(dtype)];
}

namespace {

// Drops the low `shift` bits, rounding to the nearest and ties to even.
std::uint32_t round_off(std::uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

constexpr std::uint32_t float_infinity = 0x7F800000;
constexpr std::uint32_t exponent_bias_gap = (127U - 15U) << 23;

// The float16 encoding of a float's magnitude.
std::uint32_t half_magnitude(std::uint32_t magnitude) {
  constexpr auto first_overflow = std::bit_cast<std::uint32_t>(65520.F);
  constexpr auto least_normal = std::bit_cast<std::uint32_t>(0x1p-14F);
  constexpr auto last_underflow = std::bit_cast<std::uint32_t>(0x1p-25F);
  if (magnitude > float_infinity) return 0x7E00;
  if (magnitude >= first_overflow) return 0x7C00;
  if (magnitude >= least_normal) return round_off(magnitude - exponent_bias_gap, 13);
  if (magnitude <= last_underflow) return 0;
  const std::uint32_t significand = (magnitude & 0x7FFFFF) | 0x800000;
  return round_off(significand, 126 - static_cast<int>(magnitude >> 23));
}

}  // namespace

Float16::Float16(float value) {
  const auto encoded = std::bit_cast<std::uint32_t>(value);
  bits =
      static_cast<std::uint16_t>(((encoded >> 16) & 0x8000) | half_magnitude(encoded & 0x7FFFFFFF));
}

Float16::operator float() const {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  std::uint32_t widened = (magnitude << 13) + exponent_bias_gap;
  if (magnitude >= 0x7C00) widened |= float_infinity;
  if (magnitude < 0x400) {
    widened = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
  return std::bit_cast<float>(sign | widened);
}

BFloat16::BFloat16(float value)
    : bits(std::isnan(value)
               ? std::uint16_t{0x7FC0}
               : static_cast<std::uint16_t>(round_off(std::bit_cast<std::uint32_t>(value), 16))) {}

BFloat16::operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

}  // namespace reel
