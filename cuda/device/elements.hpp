// Elements in device memory. Kernels are compiled for the few types that they compute in, and
// convert as they load and store. All threads take the same branch, so that costs little.
#pragma once

#include "device/intrinsics.hpp"

namespace reel::detail::gpu {

using Whole = long long;
using Unsigned = unsigned long long;

// DType, for code that cannot include it.
enum class Type : unsigned char {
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
};

template <class T>
inline constexpr bool is_real = static_cast<T>(0.5) != 0;

// As a cast on the host: a float saturates, and NaN becomes 0.
template <class To, class From>
REEL_DEVICE To to_integer(From value) {
  if constexpr (is_real<From>) {
    constexpr bool is_signed = static_cast<To>(-1) < 1;
    constexpr To high =
        static_cast<To>(~Unsigned{0} >> (64 - 8 * sizeof(To) + (is_signed ? 1 : 0)));
    constexpr To low = is_signed ? static_cast<To>(-high - 1) : 0;
    if (value >= static_cast<From>(high)) {
      return high;
    }
    if (value <= static_cast<From>(low)) {
      return low;
    }
    if (value != value) {  // NOLINT(misc-redundant-expression)
      return 0;
    }
  }
  return static_cast<To>(value);
}

struct Elements {
  template <class T>
  REEL_DEVICE T* as() const {
    return static_cast<T*>(data);
  }

  // `C` is floating-point if the elements are.
  template <class C>
  REEL_DEVICE C get(Whole i) const {
    if constexpr (is_real<C>) {
      if (type == Type::float32) {
        return as<float>()[i];
      }
      if (type == Type::float16) {
        return from_float16(as<unsigned short>()[i]);
      }
      if (type == Type::bfloat16) {
        return from_bfloat16(as<unsigned short>()[i]);
      }
      if (type == Type::float64) {
        return static_cast<C>(as<double>()[i]);
      }
      return as<unsigned char>()[i];  // a bool
    } else {
      switch (type) {
        case Type::int8: return static_cast<C>(static_cast<int>(as<signed char>()[i]));
        case Type::int16: return static_cast<C>(as<short>()[i]);
        case Type::int32: return static_cast<C>(as<int>()[i]);
        case Type::int64:
        case Type::uint64: return as<C>()[i];
        case Type::uint16: return as<unsigned short>()[i];
        case Type::uint32: return as<unsigned>()[i];
        default: return as<unsigned char>()[i];
      }
    }
  }

  // For floating-point elements or bools.
  template <class C>
  REEL_DEVICE void set_real(Whole i, C value) const {
    switch (type) {
      case Type::float32: as<float>()[i] = static_cast<float>(value); return;
      case Type::float16: as<unsigned short>()[i] = to_float16(static_cast<float>(value)); return;
      case Type::bfloat16: as<unsigned short>()[i] = to_bfloat16(static_cast<float>(value)); return;
      case Type::float64: as<double>()[i] = static_cast<double>(value); return;
      default: as<bool>()[i] = value != 0;
    }
  }

  template <class C>
  REEL_DEVICE void set(Whole i, C value) const {
    switch (type) {
      case Type::int8: return put<signed char>(i, value);
      case Type::int16: return put<short>(i, value);
      case Type::int32: return put<int>(i, value);
      case Type::int64: return put<Whole>(i, value);
      case Type::uint8: return put<unsigned char>(i, value);
      case Type::uint16: return put<unsigned short>(i, value);
      case Type::uint32: return put<unsigned>(i, value);
      case Type::uint64: return put<Unsigned>(i, value);
      default: return set_real(i, value);
    }
  }

  template <class T, class C>
  REEL_DEVICE void put(Whole i, C value) const {
    as<T>()[i] = to_integer<T>(value);
  }

  void* data;
  Type type;
};

// Floating-point elements, seen as `C`.
template <class C>
struct Reals {
  REEL_DEVICE C operator[](Whole i) const {
    if constexpr (sizeof(C) == 8) {
      return elements.as<double>()[i];
    } else {
      if (elements.type == Type::float32) {
        return elements.as<float>()[i];
      }
      const unsigned short bits = elements.as<unsigned short>()[i];
      return elements.type == Type::float16 ? from_float16(bits) : from_bfloat16(bits);
    }
  }

  REEL_DEVICE void set(Whole i, C value) const { elements.set_real(i, value); }

  Elements elements;
};

// What would be read back, had `value` been stored as a floating-point type or a bool.
template <Type type, class C>
REEL_DEVICE auto as_stored(C value) {
  if constexpr (type == Type::float64) {
    return static_cast<double>(value);
  } else if constexpr (type == Type::float16) {
    return from_float16(to_float16(static_cast<float>(value)));
  } else if constexpr (type == Type::bfloat16) {
    return from_bfloat16(to_bfloat16(static_cast<float>(value)));
  } else if constexpr (type == Type::boolean) {
    return value != 0 ? 1.F : 0.F;
  } else {
    return static_cast<float>(value);
  }
}

}  // namespace reel::detail::gpu
