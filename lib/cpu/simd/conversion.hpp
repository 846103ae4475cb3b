// Casts to and from float32, left to the compiler to vectorize.
#pragma once

#include "core/element.hpp"
#include "cpu/plain_loop.hpp"

namespace reel::detail::host::simd {

// Bools and 16-bit floats are moved as the unsigned integers that hold them.
template <class T>
using Carrier = std::conditional_t<is_half<T>, std::uint16_t, Stored<T>>;

template <class From, class To>
[[gnu::flatten]] void convert_row(const void* from, void* to, int64_t count) {
  const auto* __restrict source = static_cast<const Carrier<From>*>(from);
  auto* __restrict target = static_cast<Carrier<To>*>(to);
  for (int64_t i = 0; i < count; ++i) {
    const auto converted = convert<To>(
        std::bit_cast<std::conditional_t<is_half<From>, From, Carrier<From>>>(source[i]));
    if constexpr (is_half<To>) {
      target[i] = converted.bits;
    } else {
      target[i] = converted;
    }
  }
}

inline ConversionLoop conversion_loop(DType from, DType to) {
  if (from == to || (from != float32 && to != float32)) return nullptr;
  return with_element_type(from == float32 ? to : from, [from]<class T>() -> ConversionLoop {
    return from == float32 ? convert_row<float, T> : convert_row<T, float>;
  });
}

}  // namespace reel::detail::host::simd
