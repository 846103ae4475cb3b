// Built with -fwrapv, so that overflow wraps.
#include "cpu/integer_loops.hpp"

#include <algorithm>
#include <functional>

#include "base/fail.hpp"
#include "cpu/plain_loop.hpp"

namespace reel::detail::host {
namespace {

template <class LoopFor>
constexpr ElementwiseOp for_each_type(std::string_view primitive, LoopFor loop_for) {
  ElementwiseOp loops{primitive, {}};
  for (const TypeTraits& type : type_table) {
    if (is_opaque(type.dtype)) continue;
    with_element_type(type.dtype, [&]<class T>() {
      if constexpr (std::is_integral_v<T>) {
        loops.by_type[static_cast<std::size_t>(type.dtype)] = loop_for(Stored<T>());
      }
    });
  }
  return loops;
}

template <class F>
constexpr ElementwiseOp unary(std::string_view primitive, F /*function*/) {
  return for_each_type(primitive, []<class T>(T) { return &plain_loop<F, T, T>; });
}

template <class F>
constexpr ElementwiseOp binary(std::string_view primitive, F /*function*/) {
  return for_each_type(primitive, []<class T>(T) { return &plain_loop<F, T, T, T>; });
}

template <class F>
constexpr ElementwiseOp comparison(std::string_view primitive, F /*function*/) {
  return for_each_type(primitive, []<class T>(T) { return &plain_loop<F, bool, T, T>; });
}

constexpr ElementwiseOp checked(ElementwiseOp loops, void (*check_second)(int64_t, DType)) {
  loops.check_second = check_second;
  return loops;
}

void check_divisor(int64_t divisor, DType /*dtype*/) {
  if (divisor == 0) fail("integer division by zero");
}

void check_exponent(int64_t exponent, DType dtype) {
  if (exponent < 0 && dtype != uint64) fail("integers cannot be raised to the power {}", exponent);
}

// A divisor of -1 is dealt with first, because dividing the lowest value by it is a signal.
template <class T>
T floor_quotient(T a, T b) {
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return static_cast<T>(-a);
    if (a % b != 0 && (a < 0) != (b < 0)) return static_cast<T>(a / b - 1);
  }
  return static_cast<T>(a / b);
}

template <class T>
T integer_power(T base, T exponent) {
  T result = 1;
  for (; exponent > 0; exponent /= 2, base = static_cast<T>(base * base)) {
    if (exponent % 2 != 0) result = static_cast<T>(result * base);
  }
  return result;
}

template <class T>
T shift_count(T count) {
  return std::clamp<T>(count, 0, 8 * sizeof(T) - 1);
}

constexpr ElementwiseOp integer_table[] = {
    checked(binary("FloorDiv", []<class T>(T a, T b) { return floor_quotient(a, b); }),
            check_divisor),
    checked(binary("FloorMod", []<class T>(T a, T b) { return a - floor_quotient(a, b) * b; }),
            check_divisor),
    checked(binary("Pow", []<class T>(T a, T b) { return integer_power(a, b); }), check_exponent),
    binary("BitwiseAnd", std::bit_and()),
    binary("BitwiseOr", std::bit_or()),
    binary("BitwiseXor", std::bit_xor()),
    unary("Invert", std::bit_not()),
    binary("LeftShift", []<class T>(T x, T count) { return x << shift_count(count); }),
    binary("RightShift", []<class T>(T x, T count) { return x >> shift_count(count); }),
    binary("AddV2", std::plus()),
    binary("Sub", std::minus()),
    binary("Mul", std::multiplies()),
    binary("Maximum", []<class T>(T a, T b) { return std::max(a, b); }),
    binary("Minimum", []<class T>(T a, T b) { return std::min(a, b); }),
    unary("Neg", std::negate()),
    unary("Abs", []<class T>(T x) { return x > 0 ? +x : -x; }),
    unary("Sign", []<class T>(T x) { return x > 0 ? 1 : -static_cast<int>(x != 0); }),
    unary("Square", []<class T>(T x) { return x * x; }),
    unary("Relu", []<class T>(T x) { return std::max(x, T{0}); }),
    comparison("Equal", std::equal_to()),
    comparison("NotEqual", std::not_equal_to()),
    comparison("Less", std::less()),
    comparison("LessEqual", std::less_equal()),
    comparison("Greater", std::greater()),
    comparison("GreaterEqual", std::greater_equal()),
    for_each_type("SelectV2", []<class T>(T) { return &plain_loop<Choose, T, bool, T, T>; }),
};

}  // namespace

std::span<const ElementwiseOp> integer_loops() { return integer_table; }

}  // namespace reel::detail::host
