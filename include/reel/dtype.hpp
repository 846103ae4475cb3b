#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)
namespace reel {

/// The type of a tensor's elements. The names are also available unqualified, as `reel::float32`.
enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  variant,     ///< An opaque value, such as the list behind a TensorArray. It has no elements.
  string,      ///< Bytes of any length, for files and summaries. See strings.hpp.
  complex64,   ///< Pairs of float32. Variables and files hold them, but no op computes with them.
  complex128,  ///< Pairs of float64, likewise.
};

/// The element types, for use without the `DType::` prefix.
inline constexpr DType boolean = DType::boolean, int8 = DType::int8, int16 = DType::int16,
                       int32 = DType::int32, int64 = DType::int64, uint8 = DType::uint8,
                       uint16 = DType::uint16, uint32 = DType::uint32, uint64 = DType::uint64,
                       float16 = DType::float16, bfloat16 = DType::bfloat16,
                       float32 = DType::float32, float64 = DType::float64;

/// Whether `dtype` is one of the four floating-point types.
constexpr bool is_floating(DType dtype) { return dtype >= float16 && dtype <= float64; }

/// Whether `dtype` is a signed or unsigned integer type.
constexpr bool is_integer(DType dtype) { return dtype >= int8 && dtype <= uint64; }

/// The bytes that one element takes.
constexpr std::size_t item_size(DType dtype) {
  return static_cast<std::size_t>(
      "\1\1\2\4\10\1\2\4\10\2\2\4\10\0\10\10\20"[static_cast<int>(dtype)]);
}

/// NumPy's name for the type, such as "float32" or "bool".
std::string_view to_string(DType dtype);

/// Writes `to_string(dtype)`.
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// An IEEE half-precision number: the C++ element type of `float16` tensors.
struct Float16 {
  std::uint16_t bits;  ///< The encoding.

  Float16() = default;
  /// Rounds to the nearest, ties to even.
  explicit Float16(float value);
  /// Exact.
  explicit operator float() const;
};

/// The upper half of a float: the C++ element type of `bfloat16` tensors.
struct BFloat16 {
  std::uint16_t bits;  ///< The encoding.

  BFloat16() = default;
  /// Rounds to the nearest, ties to even.
  explicit BFloat16(float value);
  /// Exact.
  explicit operator float() const;
};

/// A built-in C++ number or bool.
template <class T>
concept Number = std::is_arithmetic_v<T> && sizeof(T) <= 8;

/// A C++ type that a tensor's elements can have.
template <class T>
concept ElementType = Number<T> || std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// The DType whose elements are `T`.
template <ElementType T>
inline constexpr DType dtype_of = [] {
  if (std::is_same_v<T, bool>) {
    return boolean;
  }
  if (std::is_same_v<T, Float16>) {
    return float16;
  }
  if (std::is_same_v<T, BFloat16>) {
    return bfloat16;
  }
  if (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? float32 : float64;
  }
  const DType narrowest = std::is_signed_v<T> ? int8 : uint8;
  return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
}();

}  // namespace reel
#pragma GCC visibility pop
