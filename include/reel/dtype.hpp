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

namespace detail {

enum class TypeKind : std::uint8_t {
  truth,
  signed_integer,
  unsigned_integer,
  floating,
  complex,
  opaque
};

// All that is true of a type. No other code depends on the order of the enum.
struct TypeTraits {
  DType dtype;
  TypeKind kind;
  std::uint8_t item_size;
  DType computed_as;
  std::string_view name;
};

inline constexpr auto type_table = std::to_array<TypeTraits>({
    {boolean, TypeKind::truth, 1, boolean, "bool"},
    {int8, TypeKind::signed_integer, 1, int8, "int8"},
    {int16, TypeKind::signed_integer, 2, int16, "int16"},
    {int32, TypeKind::signed_integer, 4, int32, "int32"},
    {int64, TypeKind::signed_integer, 8, int64, "int64"},
    {uint8, TypeKind::unsigned_integer, 1, uint8, "uint8"},
    {uint16, TypeKind::unsigned_integer, 2, uint16, "uint16"},
    {uint32, TypeKind::unsigned_integer, 4, uint32, "uint32"},
    {uint64, TypeKind::unsigned_integer, 8, uint64, "uint64"},
    {float16, TypeKind::floating, 2, float32, "float16"},
    {bfloat16, TypeKind::floating, 2, float32, "bfloat16"},
    {float32, TypeKind::floating, 4, float32, "float32"},
    {float64, TypeKind::floating, 8, float64, "float64"},
    {DType::variant, TypeKind::opaque, 0, DType::variant, "variant"},
    {DType::string, TypeKind::opaque, 8, DType::string, "string"},
    {DType::complex64, TypeKind::complex, 8, DType::complex64, "complex64"},
    {DType::complex128, TypeKind::complex, 16, DType::complex128, "complex128"},
});

constexpr const TypeTraits& traits_of(DType dtype) {
  return type_table[static_cast<std::size_t>(dtype)];
}

constexpr bool is_unsigned(DType dtype) {
  return traits_of(dtype).kind == TypeKind::unsigned_integer;
}

}  // namespace detail

/// Whether `dtype` is one of the four floating-point types.
constexpr bool is_floating(DType dtype) {
  return detail::traits_of(dtype).kind == detail::TypeKind::floating;
}

/// Whether `dtype` is a signed or unsigned integer type.
constexpr bool is_integer(DType dtype) {
  return detail::traits_of(dtype).kind == detail::TypeKind::signed_integer ||
         detail::is_unsigned(dtype);
}

/// The bytes that one element takes.
constexpr std::size_t item_size(DType dtype) { return detail::traits_of(dtype).item_size; }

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
  using enum detail::TypeKind;
  const auto kind = std::is_floating_point_v<T> ? floating
                    : std::is_signed_v<T>       ? signed_integer
                                                : unsigned_integer;
  const auto* row = detail::type_table.data();
  while (row->kind != kind || row->item_size != sizeof(T)) ++row;
  return row->dtype;
}();

}  // namespace reel
#pragma GCC visibility pop
