// Transcendental functions. Those that ONNX lacks are formulas that keep their small terms.
#include <cmath>
#include <numbers>

#include "trace/formats/onnx/export/rules.hpp"

namespace reel::detail::onnx::exporting {
namespace {

using std::numbers::pi;

// The rule of a function of one input, which is worked out in at least float32.
WriteRule by_formula(Tensor (*formula)(const Tensor&)) {
  return [formula](const Site& x) { return in_floats(x.primitive.function, x[0], formula); };
}

// The rounding error of exp(x) cancels in the ratio.
Tensor exp_minus_one(const Tensor& x) {
  const Tensor power = exp(x);
  const Tensor less = power - 1;
  return where(less == 0, x, where(abs(x) < 1, less * (x / log(power)), less));
}

// Likewise that of 1 + x.
Tensor log_of_one_more(const Tensor& x) {
  const Tensor more = x + 1;
  return where((more == 1) | (x == INFINITY), x, log(more) * (x / (more - 1)));
}

// Far out, where 1 - erf(x) cancels, by Laplace's continued fraction.
Tensor complementary_error(const Tensor& x) {
  constexpr int terms = 14;
  Tensor fraction = x;
  for (int k = terms; k > 0; --k) fraction = x + (k / 2.) / fraction;
  return where(x > 2, exp(-square(x)) * std::numbers::inv_sqrtpi / fraction, 1 - erf(x));
}

// Older versions of ONNX Runtime have only the sine in float64, in which rotary positions are.
Tensor cosine_of(const Site& x) {
  return x.out().dtype == float64 ? 1 - 2 * square(sin(x[0] / 2)) : emit("Cos", x.in, x.out());
}

Tensor angle_of(const Site& x) {
  const DType wide = computed_as(x.out().dtype);
  const Tensor up = cast(x[0], wide);
  const Tensor across = cast(x[1], wide);
  const auto has_minus = [](const Tensor& t) { return (t < 0) | (1 / t < 0); };
  // Two zeros and two infinities have an angle, but no ratio.
  const Tensor acute =
      arctan(where(abs(up) == abs(across), cast(up != 0, wide), abs(up) / abs(across)));
  const Tensor angle = where(has_minus(across), pi - acute, acute);
  return cast(where(has_minus(up), -angle, angle), x.out().dtype);
}

// The series below are for large arguments, so a recurrence first moves them up by so much.
constexpr int shift = 10;
constexpr std::array bernoulli{1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730};

Tensor steps_from(const Tensor& x) { return expand_dims(x, -1) + arange(0, shift, 1, float64); }

// By Stirling's series, and for what is not positive by reflection.
Tensor log_gamma(const Tensor& x) {
  const Tensor positive = where(x > 0, x, 1 - x);
  const Tensor z = positive + shift;
  Tensor series = tensor(0, float64);
  for (int j = bernoulli.size(); j > 0; --j) {
    series = series / square(z) + bernoulli[j - 1] / (2 * j * (2 * j - 1));
  }
  const Tensor value = (z - 0.5) * log(z) - z + std::log(2 * pi) / 2 + series / z -
                       sum(log(steps_from(positive)), -1);
  const Tensor reflected = log(pi / abs(sin((x - round(x)) * pi))) - value;
  return where(isinf(x), INFINITY, where(x > 0, value, reflected));
}

// The sum of (x + k)^-s over all k from 0, by the Euler-Maclaurin formula. For s = 1, where that
// has no end, it is -digamma(x).
Tensor zeta_of_positive(const Tensor& s, const Tensor& x) {
  const Tensor z = x + shift;
  const Tensor power = pow(z, -s);
  Tensor total = sum(pow(steps_from(x), expand_dims(-s, -1)), -1) + power / 2 +
                 where(s == 1, -log(z), pow(z, 1 - s) / (s - 1));
  Tensor term = s * power / z / 2;
  for (int j = 1; j <= std::ssize(bernoulli); ++j) {
    total = total + term * bernoulli[j - 1];
    term = term * ((s + (2 * j - 1)) * (s + 2 * j) / ((2 * j + 1) * (2 * j + 2))) / square(z);
  }
  return total;
}

// The terms below zero mirror those between 1 - fraction and -x.
Tensor polygamma_of(const Tensor& order, const Tensor& given) {
  const Tensor s = cast(order, float64) + 1;
  const Tensor x = cast(given, float64);
  const Tensor parity = 1 - 2 * mod(s, 2);
  const Tensor fraction = x - floor(x);
  const Tensor mirrored = zeta_of_positive(s, 1 - fraction) - zeta_of_positive(s, 1 - x);
  const Tensor zeta =
      zeta_of_positive(s, where(x < 0, fraction, x)) + where(x < 0, parity * mirrored, 0);
  return cast(parity * round(exp(lgamma(s))) * zeta, given.dtype());
}

}  // namespace

ExportRules special_exports() {
  return {
      {exp_op, same_as("Exp")},
      {expm1_op, by_formula(exp_minus_one)},
      {log_op, same_as("Log")},
      {log1p_op, by_formula(log_of_one_more)},
      {sin_op, same_as("Sin")},
      {cos_op, cosine_of},
      {tan_op, same_as("Tan")},
      {arcsin_op, same_as("Asin")},
      {arccos_op, same_as("Acos")},
      {arctan_op, same_as("Atan")},
      {arctan2_op, angle_of},
      {sinh_op, same_as("Sinh")},
      {cosh_op, same_as("Cosh")},
      {tanh_op, same_as("Tanh")},
      {tanh_grad_op, [](const Site& x) { return x[1] * (1 - square(x[0])); }},
      {arcsinh_op, same_as("Asinh")},
      {arccosh_op, same_as("Acosh")},
      {arctanh_op, same_as("Atanh")},
      {sigmoid_op, same_as("Sigmoid")},
      {sigmoid_grad_op, [](const Site& x) { return x[1] * x[0] * (1 - x[0]); }},
      {softplus_op, same_as("Softplus")},
      {erf_op, same_as("Erf")},
      {erfc_op, by_formula(complementary_error)},
      {lgamma_op,
       [](const Site& x) { return cast(log_gamma(cast(x[0], float64)), x.out().dtype); }},
      {digamma_op, [](const Site& x) { return polygamma_of(tensor(0), x[0]); }},
      {polygamma_op, [](const Site& x) { return polygamma_of(x[0], x[1]); }},
  };
}

}  // namespace reel::detail::onnx::exporting
