// Powers, rounding and division with a remainder.
#include <reel/bitwise.hpp>
#include <reel/math.hpp>

#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

// The gradient of a function that is constant between its jumps.
void zero_gradient(Backward& b) {
  for (std::size_t i = 0; i < b.inputs.size(); ++i) {
    b.give(i, [&] { return filled_like(b.in(i), 0); });
  }
}

void pow_gradient(Backward& b) {
  const Tensor& x = b.in(0);
  const Tensor& y = b.in(1);
  // The guards keep 0 * inf out of the slope of 0^0, and the logarithm off a base that has none.
  b.give(0,
         [&] { return sum_like(b.grad() * y * pow(x, where((x == 0) & (y == 0), 1, y - 1)), x); });
  b.give(1, [&] {
    return sum_like(b.grad() * where(x > 0, b.out(), 0) * log(where(x > 0, x, 1)), y);
  });
}

// The tensor of `x`, or its number in the type of `partner`.
Tensor tensor_beside(const Operand& x, const Operand& partner) {
  return tensor_of(x, tensor_of(partner).dtype());
}

}  // namespace

REEL_PRIMITIVE(pow_op) = binary<Accepts::numbers>(Opcode::pow, "Pow", "pow", Keeps::everything,
                                                  pow_gradient, Precision::widen);

REEL_PRIMITIVE(expm1_op) = unary<Accepts::floats>(Opcode::expm1, "Expm1", "expm1", Keeps::inputs,
                                                  [](Backward& b) {
                                                    b.results[0] = b.grad() * exp(b.in());
                                                  });

REEL_PRIMITIVE(log1p_op) = unary<Accepts::floats>(Opcode::log1p, "Log1p", "log1p", Keeps::inputs,
                                                  [](Backward& b) {
                                                    b.results[0] = b.grad() / (1 + b.in());
                                                  });

REEL_PRIMITIVE(floor_op) = unary<Accepts::floats>(Opcode::floor, "Floor", "floor", Keeps::shapes,
                                                  zero_gradient);
REEL_PRIMITIVE(ceil_op) = unary<Accepts::floats>(Opcode::ceil, "Ceil", "ceil", Keeps::shapes,
                                                 zero_gradient);
REEL_PRIMITIVE(round_op) = unary<Accepts::floats>(Opcode::round, "Round", "round", Keeps::shapes,
                                                  zero_gradient);
REEL_PRIMITIVE(floor_divide_op) = binary<Accepts::numbers>(Opcode::floor_divide, "FloorDiv",
                                                           "floor_divide", Keeps::shapes,
                                                           zero_gradient);

REEL_PRIMITIVE(mod_op) =
    binary<Accepts::numbers>(Opcode::mod, "FloorMod", "mod", Keeps::inputs, [](Backward& b) {
      b.give(0, [&] { return sum_like(b.grad(), b.in(0)); });
      b.give(1, [&] { return -sum_like(b.grad() * floor_divide(b.in(0), b.in(1)), b.in(1)); });
    });

}  // namespace detail

using namespace detail;

Tensor pow(Operand x, Operand y) { return apply_binary(pow_op, x, y); }
Tensor expm1(Operand x) { return apply_unary(expm1_op, x); }
Tensor log1p(Operand x) { return apply_unary(log1p_op, x); }
Tensor floor(Operand x) { return apply_unary(floor_op, x); }
Tensor ceil(Operand x) { return apply_unary(ceil_op, x); }
Tensor round(Operand x) { return apply_unary(round_op, x); }
Tensor floor_divide(Operand a, Operand b) { return apply_binary(floor_divide_op, a, b); }
Tensor mod(Operand a, Operand b) { return apply_binary(mod_op, a, b); }

Tensor trunc(Operand x) {
  return composed("trunc", [&] {
    require(tensor_of(x), Accepts::floats);
    return where(x < 0, ceil(x), floor(x));
  });
}

Tensor trunc_divide(Operand a, Operand b) {
  return composed("trunc_divide", [&] {
    const Tensor floored = floor_divide(a, b);
    if (is_floating(floored.dtype())) return trunc(a / b);
    return where((floored < 0) & (floored * b != a), floored + 1, floored);
  });
}

Tensor clip(Operand x, Operand low, Operand high) {
  return minimum(maximum(std::move(x), std::move(low)), std::move(high));
}

Tensor divide_no_nan(Operand a, Operand b) {
  return composed("divide_no_nan", [&] {
    const Tensor divisor = tensor_beside(b, a);
    const Tensor by_zero = divisor == 0;
    return where(by_zero, 0, a / where(by_zero, 1, divisor));
  });
}

Tensor xlogy(Operand x, Operand y) {
  return composed("xlogy", [&] {
    const Tensor argument = tensor_beside(y, x);
    return x * log(where((x == 0) & ~(isfinite(argument) & (argument > 0)), 1, argument));
  });
}

}  // namespace reel
