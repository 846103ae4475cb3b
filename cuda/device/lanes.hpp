// Adjacent elements that one thread moves with one instruction, and works on in registers.
#pragma once

#include "device/elements.hpp"

namespace reel::detail::gpu {

template <class T, int N>
struct Lanes {
  REEL_DEVICE T& operator[](int j) { return items[j]; }
  REEL_DEVICE const T& operator[](int j) const { return items[j]; }

  T items[N];
};

// The lanes that `compute(j)` gives.
template <int N, class Compute>
REEL_DEVICE auto lanes_of(const Compute& compute) {
  Lanes<decltype(compute(0)), N> results;
  REEL_UNROLL
  for (int j = 0; j < N; ++j) {
    results[j] = compute(j);
  }
  return results;
}

// std::conditional, which NVRTC lacks.
template <bool first, class A, class B>
struct Either {
  using Is = A;
};

template <class A, class B>
struct Either<false, A, B> {
  using Is = B;
};

// What a floating-point type or bool is computed in, and what holds one in memory.
template <Type type>
using Computed = typename Either<type == Type::float64, double, float>::Is;

template <Type type>
using Stored = typename Either<type == Type::boolean, unsigned char,
                               typename Either<type == Type::float16 || type == Type::bfloat16,
                                               unsigned short, Computed<type>>::Is>::Is;

// `N` elements as they lie in memory. Short ones share a register until they are unpacked, so
// nothing waits for a load before that.
template <Type type, int N>
struct alignas(N * sizeof(Stored<type>) < widest_load ? N * sizeof(Stored<type>)
                                                      : widest_load) Pack {
  using Item = Stored<type>;
  static constexpr int bits = 8 * sizeof(Item);
  static constexpr int per_word = bits < 32 && N * bits >= 32 ? 32 / bits : 1;
  using Word = typename Either<per_word == 1, Item, unsigned>::Is;

  // Element `i` of `data` must be aligned for a pack.
  static REEL_DEVICE Pack at(const void* data, Whole i) {
    return *reinterpret_cast<const Pack*>(static_cast<const Item*>(data) + i);
  }

  template <class C>
  static REEL_DEVICE void store(void* data, Whole i, const Lanes<C, N>& values) {
    Pack pack{};
    REEL_UNROLL
    for (int j = 0; j < N; ++j) {
      pack.put(j, encoded(values[j]));
    }
    *reinterpret_cast<Pack*>(static_cast<Item*>(data) + i) = pack;
  }

  // Into a lane that is still 0.
  REEL_DEVICE void put(int j, Item item) {
    if constexpr (per_word == 1) {
      words[j] = item;
    } else {
      words[j / per_word] |= static_cast<unsigned>(item) << j % per_word * bits;
    }
  }

  REEL_DEVICE Lanes<Computed<type>, N> unpacked() const {
    return lanes_of<N>([&](int j) {
      if constexpr (per_word == 1) {
        return decoded(words[j]);
      } else {
        return decoded(static_cast<Item>(words[j / per_word] >> j % per_word * bits));
      }
    });
  }

  static REEL_DEVICE Computed<type> decoded(Item item) {
    if constexpr (type == Type::float16) {
      return from_float16(item);
    } else if constexpr (type == Type::bfloat16) {
      return from_bfloat16(item);
    } else {
      return item;
    }
  }

  static REEL_DEVICE Item encoded(Computed<type> value) {
    if constexpr (type == Type::float16) {
      return to_float16(value);
    } else if constexpr (type == Type::bfloat16) {
      return to_bfloat16(value);
    } else {
      return static_cast<Item>(value);
    }
  }

  Word words[N / per_word];
};

}  // namespace reel::detail::gpu
