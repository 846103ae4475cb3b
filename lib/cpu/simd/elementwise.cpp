// Arithmetic, comparisons and activations on float32 and float64.
#include <cmath>
#include <functional>

#include "cpu/plain_loop.hpp"
#include "cpu/simd/functions.hpp"
#include "cpu/simd/guarded.hpp"
#include "cpu/simd/stages.hpp"
#include "cpu/simd/vector_loop.hpp"

namespace reel::detail::host::simd {
namespace {

template <class Function>
FloatLoops staged_unary(Opcode opcode, Function function) {
  return with_stages<Function, 0>(unary(opcode, function));
}

template <class Function>
FloatLoops staged_binary(Opcode opcode, Function function) {
  return with_stages<Function, 0, 1>(binary(opcode, function));
}

template <int... operand, class Function>
FloatLoops stages_only(Opcode opcode, Function /*function*/) {
  return with_stages<Function, operand...>({opcode, nullptr, nullptr});
}

// xsimd 8's != is false for a NaN, so the vectors are compared as the compiler's own.
template <class Function>
struct CompareLanes {
  Floats operator()(Floats a, Floats b) const {
    return Function{}(a.data, b.data) ? Floats(1).data : Floats(0).data;
  }
};

struct ChooseLanes {
  Floats operator()(Floats condition, Floats a, Floats b) const {
    return select(condition > Floats(0), a, b);
  }
};

template <class Function>
FloatLoops comparison(Opcode opcode, Function /*function*/) {
  return with_stages<CompareLanes<Function>, 0, 1>({opcode,
                                                    plain_loop<Function, bool, float, float>,
                                                    plain_loop<Function, bool, double, double>});
}

// Doubles tell a quotient of floats from any whole number near it. Only an infinite divisor is
// left.
[[gnu::noinline]] Floats exact_floor(Floats /*floored*/, Floats /*is_sure*/, Floats a, Floats b) {
  return in_doubles(
      [](Doubles p, Doubles q) {
        const Doubles floored = xsimd::floor(p / q);
        return select((floored == Doubles(0)) & (p * q < Doubles(0)), Doubles(-1), floored);
      },
      a, b);
}

// One less where the remainder has not the sign of the divisor.
Doubles exact_floor(Doubles floored, Doubles is_sure, Doubles a, Doubles b) {
  const auto lowered = [](double whole, double p, double q) {
    const double rest = whole == 0 ? p : std::fma(-whole, q, p);
    return (q < 0 ? rest > 0 : rest < 0) ? whole - 1 : whole;
  };
  return mend_lanes<double>(floored, is_sure, +lowered, floored, a, b);
}

// The floor of the exact quotient, as FloorMod has it. A whole quotient may have been rounded up.
template <class V>
V floor_quotient(V a, V b) {
  const V rounded = quotient(a, b);
  const V floored = xsimd::floor(rounded);
  const auto is_whole = floored == rounded;
  if (xsimd::none(is_whole)) {
    return floored;
  }
  return select(is_whole, exact_floor(floored, select(is_whole, V(0), V(1)), a, b), floored);
}

}  // namespace

std::span<const FloatLoops> arithmetic_loops() {
  static const FloatLoops table[] = {
      staged_binary(Opcode::add, std::plus()),
      staged_binary(Opcode::subtract, std::minus()),
      staged_binary(Opcode::multiply, std::multiplies()),
      staged_binary(Opcode::divide, []<class V>(V a, V b) { return quotient(a, b); }),
      staged_binary(Opcode::maximum, []<class V>(V a, V b) { return larger(a, b); }),
      staged_binary(Opcode::minimum, []<class V>(V a, V b) { return smaller(a, b); }),
      staged_unary(Opcode::negative, std::negate()),
      staged_unary(Opcode::abs, []<class V>(V x) { return xsimd::abs(x); }),
      staged_unary(Opcode::sign,
                   []<class V>(V x) { return select(x > V(0), V(1), select(x < V(0), V(-1), x)); }),
      staged_unary(Opcode::square, []<class V>(V x) { return x * x; }),
      staged_unary(Opcode::floor, []<class V>(V x) { return xsimd::floor(x); }),
      staged_unary(Opcode::ceil, []<class V>(V x) { return xsimd::ceil(x); }),
      staged_unary(Opcode::round, []<class V>(V x) { return xsimd::nearbyint(x); }),
      staged_binary(Opcode::floor_divide, []<class V>(V a, V b) { return floor_quotient(a, b); }),
      unary(
          Opcode::softplus,
          []<class V>(V x) { return larger(x, V(0)) + xsimd::log1p(exponential(-xsimd::abs(x))); }),
      staged_unary(Opcode::sqrt, []<class V>(V x) { return square_root(x); }),
      staged_binary(Opcode::sqrt_grad,
                    []<class V>(V y, V dy) { return select(dy == V(0), dy, quotient(dy, y + y)); }),
      staged_unary(Opcode::rsqrt, []<class V>(V x) { return quotient(V(1), square_root(x)); }),
      staged_unary(Opcode::exp, []<class V>(V x) { return exponential(x); }),
      unary(Opcode::log, []<class V>(V x) { return xsimd::log(x); }),
      staged_unary(Opcode::tanh, []<class V>(V x) { return hyperbolic_tangent(x); }),
      staged_binary(Opcode::tanh_grad,
                    []<class V>(V y, V dy) { return dy * multiply_add(-y, y, V(1)); }),
      staged_unary(Opcode::sigmoid, []<class V>(V x) { return logistic(x); }),
      staged_binary(Opcode::sigmoid_grad, []<class V>(V y, V dy) { return dy * y * (V(1) - y); }),
      staged_unary(Opcode::relu, []<class V>(V x) { return select(x <= V(0), V(0), x); }),
      staged_binary(Opcode::relu_grad,
                    []<class V>(V dy, V y) { return select(y > V(0), dy, V(0)); }),
      staged_unary(Opcode::gelu_tanh, []<class V>(V x) { return gelu(x); }),
      staged_binary(Opcode::gelu_tanh_grad, []<class V>(V x, V dy) { return dy * gelu_slope(x); }),
      ternary(Opcode::descent_step, []<class V>(V w, V g, V rate) { return w - g * rate; }),
      comparison(Opcode::equal, std::equal_to()),
      comparison(Opcode::not_equal, std::not_equal_to()),
      comparison(Opcode::less, std::less()),
      comparison(Opcode::less_equal, std::less_equal()),
      comparison(Opcode::greater, std::greater()),
      comparison(Opcode::greater_equal, std::greater_equal()),
      with_stages<ChooseLanes, 0, 1, 2>({Opcode::select,
                                         plain_loop<Choose, float, bool, float, float>,
                                         plain_loop<Choose, double, bool, double, double>}),
      // On bools, for chains.
      stages_only<0>(Opcode::cast, [](Floats x) { return x; }),
      stages_only<0>(Opcode::invert, [](Floats x) { return Floats(1) - x; }),
      stages_only<0, 1>(Opcode::bitwise_and, std::multiplies()),
      stages_only<0, 1>(Opcode::bitwise_or, [](Floats a, Floats b) { return at_least(a, b); }),
  };
  return table;
}

}  // namespace reel::detail::host::simd
