#include <cmath>
#include <numbers>

#include "ops/reference.hpp"

namespace reel::test {
namespace {

// Lengths around the vector widths, and enough elements for several threads.
const std::vector<Shape>& awkward_shapes() {
  static const std::vector<Shape> shapes = {{0}, {2, 0, 3}, {1}, {7}, {17}, {67}, {3, 23000}};
  return shapes;
}

Tensor extremes() {
  return tensor({0.F, -0.F, 1e-30F, -1.F, 20.F, -100.F, 88.7F, 1e30F, inf, -inf, nan}, float64);
}

Row unary_row(const std::string& name, const std::function<Tensor(Tensor)>& op,
              double (*formula)(double), double low, double high) {
  Row row{.name = name,
          .call = [op](const Tensors& in) { return op(in[0]); },
          .reference =
              [formula](const Tensors& in) {
                XArray x = to_xarray(in[0]);
                for (double& value : x.storage()) value = formula(value);
                return to_tensor(x);
              },
          .samples = {{noise({}, low, high)}, {noise({2, 3}, low, high)}},
          .edge_cases = {{extremes()}},
          .refuses = {{{zeros({2}, boolean)}, name + ": needs a "}}};
  for (const Shape& shape : awkward_shapes()) row.edge_cases.push_back({noise(shape, low, high)});
  return row;
}

Row unary(const std::string& name, Tensor (*op)(Operand), double (*formula)(double),
          double low = -2, double high = 2) {
  return unary_row(name, op, formula, low, high);
}

Row composed(const std::string& name, Tensor (*op)(const Tensor&), double (*formula)(double),
             double high = 2) {
  return unary_row(name, op, formula, -2, high);
}

Row binary(const std::string& name, Tensor (*op)(Operand, Operand),
           double (*formula)(double, double), double low = -2) {
  Row row{.name = name,
          .call = [op](const Tensors& in) { return op(in[0], in[1]); },
          .reference =
              [formula](const Tensors& in) {
                const auto apply = [formula](double a, double b) { return formula(a, b); };
                return to_tensor(xt::make_lambda_xfunction(decltype(apply)(apply), to_xarray(in[0]),
                                                           to_xarray(in[1])));
              },
          .samples = {},
          .edge_cases = {{expand_dims(extremes(), 1), extremes()}},
          .refuses = {{{zeros({2}), zeros({3})}, name + ": shapes [2] and [3] do not broadcast"},
                      {{zeros({2}), zeros({2}, float64)},
                       "float32[2] and float64[2] have different types"}}};
  for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{
           {{2, 3}, {2, 3}}, {{2, 3}, {3}}, {{}, {4}}, {{2, 1, 3}, {4, 1}}}) {
    row.samples.push_back({noise(a), noise(b, low)});
  }
  for (const Shape& shape : awkward_shapes()) {
    row.edge_cases.push_back({noise(shape), noise({shape[-1]}, low)});
  }
  row.edge_cases.push_back({noise({301, 1}), noise({233}, low)});
  return row;
}

Row with_integers(Row row) {
  row.takes_integers = true;
  return row;
}

Row comparison(const std::string& name, Tensor (*op)(Operand, Operand),
               double (*formula)(double, double)) {
  Row row = with_integers(binary(name, op, formula));
  row.differentiable = false;
  return row;
}

double either_nan(double a, double b, double otherwise) {
  return std::isnan(a) || std::isnan(b) ? nan : otherwise;
}

Row predicate(const std::string& name, Tensor (*op)(const Tensor&), double (*formula)(double)) {
  Row row = composed(name, op, formula);
  row.differentiable = false;
  return row;
}

Row with_inputs(Row row, std::vector<Tensors> samples) {
  row.samples = std::move(samples);
  return row;
}

// Where the function of infinities is a matter of convention.
Row without_extremes(Row row) {
  row.edge_cases.erase(row.edge_cases.begin());
  return row;
}

Row on_bits(const std::string& name, Tensor (*op)(Operand, Operand), std::vector<int> expected) {
  return {
      .name = name,
      .call = [op](const Tensors& in) { return op(in[0], in[1]); },
      .reference = [expected = std::move(expected)](const Tensors&) { return tensor(expected); },
      .samples = {{tensor({12, -8, 1, 5}), tensor({10, 1, 40, -1})}},
      .refuses = {{{zeros({2}), zeros({2})}, name + ": needs an integer"}},
      .differentiable = false};
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double soft_plus(double x) { return std::max(x, 0.) + std::log1p(std::exp(-std::abs(x))); }

// By Richardson's extrapolation of lgamma's slope, in long double.
double slope_of_lgamma(double x) {
  const auto slope = [x](long double step) {
    return (std::lgamma(x + step) - std::lgamma(x - step)) / (2 * step);
  };
  return static_cast<double>((4 * slope(5e-5L) - slope(1e-4L)) / 3);
}

Row digamma_row(double low, double high) {
  Row row = without_extremes(unary("digamma", digamma, slope_of_lgamma, low, high));
  row.tolerance = 1e-9;
  return row;
}

Row rounded_division(Row row) {
  // A quotient near a whole number may round to either side of it.
  row.edge_cases = {
      {tensor({-7., 7., 7., 6., 1e9, 0.}, float64), tensor({2., -2., 2., -3., 8., 5.}, float64)}};
  row.samples = {{noise({2, 3}), noise({3}, 0.5)}, {noise({}), noise({4}, 0.5)}};
  return with_integers(row);
}

}  // namespace

Rows elementwise_rows() {
  return {
      with_integers(binary("add", add, [](double a, double b) { return a + b; })),
      with_integers(binary("subtract", subtract, [](double a, double b) { return a - b; })),
      with_integers(binary("multiply", multiply, [](double a, double b) { return a * b; })),
      binary(
          "divide", divide, [](double a, double b) { return a / b; }, 0.5),
      with_integers(binary("maximum", maximum,
                           [](double a, double b) { return either_nan(a, b, std::max(a, b)); })),
      with_integers(binary("minimum", minimum,
                           [](double a, double b) { return either_nan(a, b, std::min(a, b)); })),
      with_integers(unary("negative", negative, [](double x) { return -x; })),
      with_integers(unary("abs", abs, [](double x) { return std::abs(x); })),
      with_integers(
          unary("sign", sign,
                [](double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1, x); })),
      with_integers(unary("square", square, [](double x) { return x * x; })),
      with_integers(unary("relu", relu, [](double x) { return x < 0 ? 0 : x; })),
      unary(
          "sqrt", sqrt, [](double x) { return std::sqrt(x); }, 0.2),
      unary(
          "rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, 0.2),
      unary("exp", exp, [](double x) { return std::exp(x); }),
      unary(
          "log", log, [](double x) { return std::log(x); }, 0.2),
      unary("tanh", tanh, [](double x) { return std::tanh(x); }),
      unary("sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }),
      unary("expm1", expm1, [](double x) { return std::expm1(x); }),
      unary(
          "log1p", log1p, [](double x) { return std::log1p(x); }, -0.8),
      unary("floor", floor, [](double x) { return std::floor(x); }),
      unary("ceil", ceil, [](double x) { return std::ceil(x); }),
      unary("trunc", trunc, [](double x) { return std::trunc(x); }),
      unary("round", round, [](double x) { return std::nearbyint(x); }),
      unary(
          "sin", sin, [](double x) { return std::sin(x); }, -9, 9),
      unary(
          "cos", cos, [](double x) { return std::cos(x); }, -9, 9),
      unary(
          "tan", tan, [](double x) { return std::tan(x); }, -1.2, 1.2),
      unary(
          "arcsin", arcsin, [](double x) { return std::asin(x); }, -0.9, 0.9),
      unary(
          "arccos", arccos, [](double x) { return std::acos(x); }, -0.9, 0.9),
      unary("arctan", arctan, [](double x) { return std::atan(x); }),
      unary("sinh", sinh, [](double x) { return std::sinh(x); }),
      unary("cosh", cosh, [](double x) { return std::cosh(x); }),
      unary("arcsinh", arcsinh, [](double x) { return std::asinh(x); }),
      unary(
          "arccosh", arccosh, [](double x) { return std::acosh(x); }, 1.2, 5),
      unary(
          "arctanh", arctanh, [](double x) { return std::atanh(x); }, -0.9, 0.9),
      unary("erf", erf, [](double x) { return std::erf(x); }),
      unary("erfc", erfc, [](double x) { return std::erfc(x); }),
      unary(
          "lgamma", lgamma, [](double x) { return std::lgamma(x); }, 0.2, 6),
      digamma_row(0.3, 9),
      digamma_row(-2.7, -2.3),
      unary("softplus", softplus, soft_plus),
      composed("log_sigmoid", log_sigmoid, [](double x) { return -soft_plus(-x); }),
      composed("softsign", softsign, [](double x) { return x / (1 + std::abs(x)); }),
      composed("silu", silu, [](double x) { return x * logistic(x); }),
      composed("elu", elu, [](double x) { return x > 0 ? x : std::expm1(x); }),
      composed("selu", selu,
               [](double x) {
                 return x > 0 ? 1.0507009873554805 * x : 1.7580993408473768 * std::expm1(x);
               }),
      composed("gelu", gelu,
               [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; }),
      composed("gelu_tanh", gelu_tanh,
               [](double x) {
                 return x * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2;
               }),
      composed(
          "leaky_relu", [](const Tensor& x) { return leaky_relu(x, 0.25); },
          [](double x) { return x > 0 ? x : x / 4; }),
      with_integers(unary_row(
          "relu6", relu6, [](double x) { return std::clamp(x, 0., 6.); }, -2, 8)),
      with_inputs(with_integers(unary_row(
                      "maximum", [](const Tensor& x) { return clip(x, 0, 1); },
                      [](double x) { return std::clamp(x, 0., 1.); }, -2, 2)),
                  {{tensor({-0.5, 0.3, 0.9, 1.5}, float64)}}),
      predicate("isnan", isnan, [](double x) { return std::isnan(x) ? 1. : 0.; }),
      predicate("isinf", isinf, [](double x) { return std::isinf(x) ? 1. : 0.; }),
      predicate("isfinite", isfinite, [](double x) { return std::isfinite(x) ? 1. : 0.; }),
      binary("arctan2", arctan2, [](double y, double x) { return std::atan2(y, x); }),
      with_inputs(binary(
                      "pow", pow, [](double x, double y) { return std::pow(x, y); }, 1),
                  {{noise({2, 3}, 0.5), noise({3})}, {noise({}, 0.5), noise({2})}}),
      rounded_division(binary("floor_divide", floor_divide,
                              [](double a, double b) { return std::floor(a / b); })),
      rounded_division(binary("trunc_divide", trunc_divide,
                              [](double a, double b) { return std::trunc(a / b); })),
      rounded_division(
          binary("mod", mod, [](double a, double b) { return a - std::floor(a / b) * b; })),
      {.name = "divide_no_nan and xlogy",
       .call = [](const Tensors& in) { return divide_no_nan(in[0], in[1]) + xlogy(in[0], in[1]); },
       .reference =
           [](const Tensors& in) {
             const XArray x = to_xarray(in[0]);
             const XArray y = to_xarray(in[1]);
             return to_tensor(xt::where(xt::equal(y, 0), 0, x / y) +
                              xt::where(xt::equal(x, 0), 0, x * xt::log(y)));
           },
       .samples = {{noise({2, 3}), noise({3}, 0.5)}},
       .edge_cases = {{zeros({3}, float64), tensor({0, -1, 2}, float64)}},
       .refuses = {{{zeros({2}), zeros({3})}, "do not broadcast"}}},
      on_bits("bitwise_and", bitwise_and, {8, 0, 0, 5}),
      on_bits("bitwise_or", bitwise_or, {14, -7, 41, -1}),
      on_bits("bitwise_xor", bitwise_xor, {6, -7, 41, -6}),
      on_bits("left_shift", left_shift, {12288, -16, INT32_MIN, 5}),
      on_bits("right_shift", right_shift, {0, -4, 0, 5}),
      on_bits("invert", [](Operand x, Operand) { return ~std::move(x); }, {-13, 7, -2, -6}),
      comparison("equal", equal, [](double a, double b) { return a == b ? 1. : 0.; }),
      comparison("not_equal", not_equal, [](double a, double b) { return a != b ? 1. : 0.; }),
      comparison("less", less, [](double a, double b) { return a < b ? 1. : 0.; }),
      comparison("less_equal", less_equal, [](double a, double b) { return a <= b ? 1. : 0.; }),
      comparison("greater", greater, [](double a, double b) { return a > b ? 1. : 0.; }),
      comparison("greater_equal", greater_equal,
                 [](double a, double b) { return a >= b ? 1. : 0.; }),
      {.name = "where",
       .call = [](const Tensors& in) { return where(in[0], in[1], in[2]); },
       .reference =
           [](const Tensors& in) {
             return to_tensor(xt::where(to_xarray(in[0]) > 0, to_xarray(in[1]), to_xarray(in[2])));
           },
       .samples = {{noise({2, 3}) > 0, noise({3}), noise({2, 1})},
                   {tensor(true), noise({}), noise({2})}},
       .edge_cases = {{noise({11}) > 0, extremes(), noise({})},
                      {noise({300, 1}) > 0, noise({300}), noise({})}},
       .refuses = {{{zeros({2}), zeros({2}), zeros({2})},
                    "where: the condition must be bool, got float32[2]"}},
       .takes_integers = true},
      {.name = "cast",
       .call = [](const Tensors& in) { return cast(in[0], float64); },
       .reference = [](const Tensors& in) { return to_tensor(to_xarray(in[0])); },
       .samples = {{noise({2, 3})}},
       .edge_cases = {{extremes()}, {noise({0})}},
       .takes_integers = true},
  };
}

}  // namespace reel::test
