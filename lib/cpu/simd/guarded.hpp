// Functions that are vectorized on float32, but for lanes at poles and extremes. Those go to a
// scalar function, and so does float64, for its last digits.
#pragma once

#include <utility>

#include "cpu/simd/vector.hpp"

namespace reel::detail::host::simd {

using Floats = Vector<float>;
using Doubles = Vector<double>;
using xsimd::select;

// Replaces the lanes of `result` that are not `trusted` by `exact` of the arguments.
template <class T, class Exact, class... V>
[[gnu::noinline]] Vector<T> mend_lanes(Vector<T> result, Vector<T> trusted, Exact* exact,
                                       V... arguments) {
  T lanes[width<T>];
  T flags[width<T>];
  T inputs[sizeof...(V)][width<T>];
  result.store_unaligned(lanes);
  trusted.store_unaligned(flags);
  [&]<std::size_t... k>(std::index_sequence<k...>) {
    (arguments.store_unaligned(inputs[k]), ...);
    for (int64_t i = 0; i < width<T>; ++i) {
      if (flags[i] == 0) lanes[i] = static_cast<T>(exact(inputs[k][i]...));
    }
  }(std::index_sequence_for<V...>());
  return Vector<T>::load_unaligned(lanes);
}

// `Fast` where `Trusted`, and `Exact` elsewhere.
template <class Trusted, class Fast, class Exact>
struct Guarded {
  template <class... V>
  [[gnu::noinline]] Floats operator()(Floats first, V... rest) const {
    const auto trusted = Trusted{}(first, rest...);
    // Some of xsimd's functions loop for ever on what they cannot handle.
    const Floats harmless(0.5F);
    const Floats result =
        Fast{}(select(trusted, first, harmless), select(trusted, rest, harmless)...);
    if (xsimd::all(trusted)) return result;
    return mend_lanes<float>(result, select(trusted, Floats(1), Floats(0)), +Exact{}, first,
                             rest...);
  }

  template <class... V>
  Doubles operator()(Doubles first, V... rest) const {
    return mend_lanes<double>(Doubles(0), Doubles(0), +Exact{}, first, rest...);
  }
};

template <class Trusted, class Fast, class Exact>
constexpr Guarded<Trusted, Fast, Exact> guarded(Trusted, Fast, Exact) {
  return {};
}

template <int limit>
constexpr auto size_below = [](Floats x) { return xsimd::abs(x) < Floats(limit); };

template <int low>
constexpr auto above = [](Floats x) { return (x > Floats(low)) & (x < Floats(1e37F)); };

// `function` on the lanes as doubles, rounded once.
template <class Function, class... V>
Floats in_doubles(const Function& function, V... arguments) {
  const auto half = [](Floats values, int64_t start) {
    float narrow[width<float>];
    double wide[width<double>];
    values.store_unaligned(narrow);
    for (int64_t i = 0; i < width<double>; ++i) wide[i] = narrow[start + i];
    return Doubles::load_unaligned(wide);
  };
  double wide[width<float>];
  for (const int64_t start : {int64_t{0}, width<double>}) {
    function(half(arguments, start)...).store_unaligned(wide + start);
  }
  float narrow[width<float>];
  for (int64_t i = 0; i < width<float>; ++i) narrow[i] = static_cast<float>(wide[i]);
  return Floats::load_unaligned(narrow);
}

// `narrow`, but `wide` in doubles on the lanes where `needed`.
template <class Wide>
Floats in_doubles_where(xsimd::batch_bool<float> needed, const Wide& wide, Floats x,
                        Floats narrow) {
  return xsimd::any(needed) ? select(needed, in_doubles(wide, x), narrow) : narrow;
}

}  // namespace reel::detail::host::simd
