// Built with -fwrapv, so that overflow wraps.
#include "cpu/integer_loops.hpp"

#include <algorithm>
#include <functional>

#include "base/fail.hpp"
#include "cpu/plain_loop.hpp"

namespace reel::detail::host {
namespace {

template <class LoopFor>
constexpr ElementwiseOp for_each_type(Opcode opcode, LoopFor loop_for) {
  ElementwiseOp loops{opcode, {}};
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
constexpr ElementwiseOp unary(Opcode opcode, F /*function*/) {
  return for_each_type(opcode, []<class T>(T) { return &plain_loop<F, T, T>; });
}

template <class F>
constexpr ElementwiseOp binary(Opcode opcode, F /*function*/) {
  return for_each_type(opcode, []<class T>(T) { return &plain_loop<F, T, T, T>; });
}

template <class F>
constexpr ElementwiseOp comparison(Opcode opcode, F /*function*/) {
  return for_each_type(opcode, []<class T>(T) { return &plain_loop<F, bool, T, T>; });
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
    checked(binary(Opcode::floor_divide, []<class T>(T a, T b) { return floor_quotient(a, b); }),
            check_divisor),
    checked(binary(Opcode::mod, []<class T>(T a, T b) { return a - floor_quotient(a, b) * b; }),
            check_divisor),
    checked(binary(Opcode::pow, []<class T>(T a, T b) { return integer_power(a, b); }),
            check_exponent),
    binary(Opcode::bitwise_and, std::bit_and()),
    binary(Opcode::bitwise_or, std::bit_or()),
    binary(Opcode::bitwise_xor, std::bit_xor()),
    unary(Opcode::invert, std::bit_not()),
    binary(Opcode::left_shift, []<class T>(T x, T count) { return x << shift_count(count); }),
    binary(Opcode::right_shift, []<class T>(T x, T count) { return x >> shift_count(count); }),
    binary(Opcode::add, std::plus()),
    binary(Opcode::subtract, std::minus()),
    binary(Opcode::multiply, std::multiplies()),
    binary(Opcode::maximum, []<class T>(T a, T b) { return std::max(a, b); }),
    binary(Opcode::minimum, []<class T>(T a, T b) { return std::min(a, b); }),
    unary(Opcode::negative, std::negate()),
    unary(Opcode::abs, []<class T>(T x) { return x > 0 ? +x : -x; }),
    unary(Opcode::sign, []<class T>(T x) { return x > 0 ? 1 : -static_cast<int>(x != 0); }),
    unary(Opcode::square, []<class T>(T x) { return x * x; }),
    unary(Opcode::relu, []<class T>(T x) { return std::max(x, T{0}); }),
    comparison(Opcode::equal, std::equal_to()),
    comparison(Opcode::not_equal, std::not_equal_to()),
    comparison(Opcode::less, std::less()),
    comparison(Opcode::less_equal, std::less_equal()),
    comparison(Opcode::greater, std::greater()),
    comparison(Opcode::greater_equal, std::greater_equal()),
    for_each_type(Opcode::select, []<class T>(T) { return &plain_loop<Choose, T, bool, T, T>; }),
};

}  // namespace

std::span<const ElementwiseOp> integer_loops() { return integer_table; }

}  // namespace reel::detail::host
