#include <cmath>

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

Row unary(const std::string& name, Tensor (*op)(Operand), double (*formula)(double),
          double low = -2) {
  Row row{.name = name,
          .call = [op](const Tensors& in) { return op(in[0]); },
          .reference =
              [formula](const Tensors& in) {
                XArray x = to_xarray(in[0]);
                for (double& value : x.storage()) value = formula(value);
                return to_tensor(x);
              },
          .samples = {{noise({}, low)}, {noise({2, 3}, low)}},
          .edge_cases = {{extremes()}},
          .refuses = {{{zeros({2}, boolean)}, name + ": needs a "}}};
  for (const Shape& shape : awkward_shapes()) row.edge_cases.push_back({noise(shape, low)});
  return row;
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
