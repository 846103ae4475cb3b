// From a DType to code for its C++ type.
#pragma once

#include <bit>
#include <limits>
#include <type_traits>

#include <reel/dtype.hpp>

#include "core/halves.hpp"

namespace reel::detail {

template <class T>
inline constexpr bool is_half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

constexpr bool is_half_type(DType dtype) { return dtype == float16 || dtype == bfloat16; }

// The type in which arithmetic on `dtype` is done.
constexpr DType computed_as(DType dtype) { return traits_of(dtype).computed_as; }

inline constexpr std::size_t dtype_count = type_table.size();

// Floats, and the lists that may hold them.
constexpr bool has_gradients(DType dtype) { return is_floating(dtype) || dtype == DType::variant; }

constexpr bool is_complex(DType dtype) { return traits_of(dtype).kind == TypeKind::complex; }
// No kernel computes with it.
constexpr bool is_opaque(DType dtype) {
  return traits_of(dtype).kind == TypeKind::opaque || is_complex(dtype);
}

[[noreturn]] void fail_opaque(DType dtype);

// Calls `function.operator()<T>()` with the element type of `dtype`.
template <class Function>
constexpr decltype(auto) with_element_type(DType dtype, Function&& function) {
  switch (dtype) {
    case boolean: return function.template operator()<bool>();
    case int8: return function.template operator()<std::int8_t>();
    case int16: return function.template operator()<std::int16_t>();
    case int32: return function.template operator()<std::int32_t>();
    case int64: return function.template operator()<std::int64_t>();
    case uint8: return function.template operator()<std::uint8_t>();
    case uint16: return function.template operator()<std::uint16_t>();
    case uint32: return function.template operator()<std::uint32_t>();
    case uint64: return function.template operator()<std::uint64_t>();
    case float16: return function.template operator()<Float16>();
    case bfloat16: return function.template operator()<BFloat16>();
    case float32: return function.template operator()<float>();
    case DType::variant:
    case DType::string:
    case DType::complex64:
    case DType::complex128: fail_opaque(dtype);
    case float64: break;
  }
  return function.template operator()<double>();
}

// The one definition of a cast, which is defined for every value.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_half<From>) {
    return convert<To>(std::is_same_v<From, Float16> ? float16_value(value.bits)
                                                     : bfloat16_value(value.bits));
  } else if constexpr (is_half<To>) {
    const auto wide = static_cast<float>(value);
    return std::bit_cast<To>(std::is_same_v<To, Float16> ? float16_bits(wide)
                                                         : bfloat16_bits(wide));
  } else if constexpr (std::is_floating_point_v<From> && is_integer(dtype_of<To>)) {
    // Selections and no branches, so that loops of casts vectorize.
    using Limits = std::numeric_limits<To>;
    constexpr auto low = static_cast<From>(Limits::min());
    constexpr auto high = static_cast<From>(Limits::max());
    const From below_high = value < high ? value : 0;
    const auto whole = static_cast<To>(below_high > low ? below_high : low);
    return value >= high ? Limits::max() : whole;
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace reel::detail
