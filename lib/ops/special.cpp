#include <reel/special.hpp>

#include <numbers>

#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

// A function whose derivative is `slope(x)`.
template <Tensor (*slope)(const Tensor&)>
constexpr Primitive smooth(Opcode opcode, std::string_view name, std::string_view function) {
  return unary<Accepts::floats>(opcode, name, function, Keeps::inputs,
                                [](Backward& b) { b.results[0] = b.grad() * slope(b.in()); });
}

Tensor sin_slope(const Tensor& x) { return cos(x); }
Tensor cos_slope(const Tensor& x) { return -sin(x); }
Tensor tan_slope(const Tensor& x) { return 1 + square(tan(x)); }
Tensor arcsin_slope(const Tensor& x) { return rsqrt((1 - x) * (1 + x)); }
Tensor arccos_slope(const Tensor& x) { return -arcsin_slope(x); }
Tensor arctan_slope(const Tensor& x) { return 1 / (1 + square(x)); }
Tensor sinh_slope(const Tensor& x) { return cosh(x); }
Tensor cosh_slope(const Tensor& x) { return sinh(x); }
Tensor arcsinh_slope(const Tensor& x) { return rsqrt(square(x) + 1); }
Tensor arccosh_slope(const Tensor& x) { return rsqrt((x - 1) * (x + 1)); }
Tensor arctanh_slope(const Tensor& x) { return 1 / ((1 - x) * (1 + x)); }
Tensor erf_slope(const Tensor& x) { return exp(-square(x)) * (2 * std::numbers::inv_sqrtpi); }
Tensor erfc_slope(const Tensor& x) { return -erf_slope(x); }
Tensor lgamma_slope(const Tensor& x) { return digamma(x); }

}  // namespace

REEL_PRIMITIVE(sin_op) = smooth<sin_slope>(Opcode::sin, "Sin", "sin");
REEL_PRIMITIVE(cos_op) = smooth<cos_slope>(Opcode::cos, "Cos", "cos");
REEL_PRIMITIVE(tan_op) = smooth<tan_slope>(Opcode::tan, "Tan", "tan");
REEL_PRIMITIVE(arcsin_op) = smooth<arcsin_slope>(Opcode::arcsin, "Asin", "arcsin");
REEL_PRIMITIVE(arccos_op) = smooth<arccos_slope>(Opcode::arccos, "Acos", "arccos");
REEL_PRIMITIVE(arctan_op) = smooth<arctan_slope>(Opcode::arctan, "Atan", "arctan");
REEL_PRIMITIVE(sinh_op) = smooth<sinh_slope>(Opcode::sinh, "Sinh", "sinh");
REEL_PRIMITIVE(cosh_op) = smooth<cosh_slope>(Opcode::cosh, "Cosh", "cosh");
REEL_PRIMITIVE(arcsinh_op) = smooth<arcsinh_slope>(Opcode::arcsinh, "Asinh", "arcsinh");
REEL_PRIMITIVE(arccosh_op) = smooth<arccosh_slope>(Opcode::arccosh, "Acosh", "arccosh");
REEL_PRIMITIVE(arctanh_op) = smooth<arctanh_slope>(Opcode::arctanh, "Atanh", "arctanh");
REEL_PRIMITIVE(erf_op) = smooth<erf_slope>(Opcode::erf, "Erf", "erf");
REEL_PRIMITIVE(erfc_op) = smooth<erfc_slope>(Opcode::erfc, "Erfc", "erfc");
REEL_PRIMITIVE(lgamma_op) = smooth<lgamma_slope>(Opcode::lgamma, "Lgamma", "lgamma");

// (n, x) -> derivative number n >= 1 of digamma
REEL_PRIMITIVE(polygamma_op) = binary<Accepts::floats>(
    Opcode::polygamma, "Polygamma", "digamma", Keeps::inputs, [](Backward& b) {
      b.give(1, [&] { return b.grad() * apply_binary(polygamma_op, b.in(0) + 1, b.in(1)); });
    });

REEL_PRIMITIVE(digamma_op) = unary<Accepts::floats>(
    Opcode::digamma, "Digamma", "digamma", Keeps::inputs,
    [](Backward& b) { b.results[0] = b.grad() * apply_binary(polygamma_op, 1, b.in()); });

REEL_PRIMITIVE(arctan2_op) =
    binary<Accepts::floats>(Opcode::arctan2, "Atan2", "arctan2", Keeps::inputs, [](Backward& b) {
      const Tensor share = b.grad() / (square(b.in(0)) + square(b.in(1)));
      b.give(0, [&] { return sum_like(share * b.in(1), b.in(0)); });
      b.give(1, [&] { return -sum_like(share * b.in(0), b.in(1)); });
    });

}  // namespace detail

using namespace detail;

Tensor arctan2(Operand y, Operand x) { return apply_binary(arctan2_op, y, x); }
Tensor sin(Operand x) { return apply_unary(sin_op, x); }
Tensor cos(Operand x) { return apply_unary(cos_op, x); }
Tensor tan(Operand x) { return apply_unary(tan_op, x); }
Tensor arcsin(Operand x) { return apply_unary(arcsin_op, x); }
Tensor arccos(Operand x) { return apply_unary(arccos_op, x); }
Tensor arctan(Operand x) { return apply_unary(arctan_op, x); }
Tensor sinh(Operand x) { return apply_unary(sinh_op, x); }
Tensor cosh(Operand x) { return apply_unary(cosh_op, x); }
Tensor arcsinh(Operand x) { return apply_unary(arcsinh_op, x); }
Tensor arccosh(Operand x) { return apply_unary(arccosh_op, x); }
Tensor arctanh(Operand x) { return apply_unary(arctanh_op, x); }
Tensor erf(Operand x) { return apply_unary(erf_op, x); }
Tensor erfc(Operand x) { return apply_unary(erfc_op, x); }
Tensor lgamma(Operand x) { return apply_unary(lgamma_op, x); }
Tensor digamma(Operand x) { return apply_unary(digamma_op, x); }

}  // namespace reel
