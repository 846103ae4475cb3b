#include "io/float8.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/body.hpp"

namespace reel::detail {
namespace {

constexpr int no_type_code = -1;

constexpr std::array<Float8, 6> float8_types{{
    {"F8_E5M2", 24, 5, 15, Float8::Specials::ieee},
    {"F8_E4M3", 25, 4, 7, Float8::Specials::all_ones_is_nan},
    {"F8_E4M3FNUZ", 26, 4, 8, Float8::Specials::negative_zero_is_nan},
    {"F8_E4M3B11FNUZ", 27, 4, 11, Float8::Specials::negative_zero_is_nan},
    {"F8_E5M2FNUZ", 28, 5, 16, Float8::Specials::negative_zero_is_nan},
    {"F8_E8M0", no_type_code, 8, 127, Float8::Specials::all_ones_is_nan},
}};

float float8_value(const Float8& type, int code) {
  using Limits = std::numeric_limits<float>;
  if (type.exponent_bits == 8) {
    return code == 0xFF ? Limits::quiet_NaN() : std::ldexp(1.F, code - type.bias);
  }
  const int fraction_bits = 7 - type.exponent_bits;
  const int exponent = (code & 0x7F) >> fraction_bits;
  const int fraction = code & ((1 << fraction_bits) - 1);
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  float size = std::ldexp(static_cast<float>(significand),
                          std::max(exponent, 1) - type.bias - fraction_bits);
  if (type.specials == Float8::Specials::ieee && exponent == (1 << type.exponent_bits) - 1) {
    size = fraction == 0 ? Limits::infinity() : Limits::quiet_NaN();
  }
  if ((type.specials == Float8::Specials::all_ones_is_nan && (code & 0x7F) == 0x7F) ||
      (type.specials == Float8::Specials::negative_zero_is_nan && code == 0x80)) {
    size = Limits::quiet_NaN();
  }
  return code >= 0x80 ? -size : size;
}

}  // namespace

const Float8* float8_called(std::string_view name) {
  const auto* found = std::ranges::find(float8_types, name, &Float8::name);
  return found == float8_types.end() ? nullptr : found;
}

const Float8* float8_with_code(int type_code) {
  const auto* found = std::ranges::find(float8_types, type_code, &Float8::type_code);
  return found == float8_types.end() || type_code == no_type_code ? nullptr : found;
}

Tensor widened(const Float8& type, const Tensor& codes) {
  std::array<float, 256> values{};
  for (int code = 0; code < std::ssize(values); ++code) values[code] = float8_value(type, code);
  Tensor result = allocate({float32, codes.shape()});
  const auto* first = body(codes).as<std::uint8_t>();
  std::transform(first, first + codes.size(), body(result).as<float>(),
                 [&](std::uint8_t code) { return values[code]; });
  return result;
}

}  // namespace reel::detail
