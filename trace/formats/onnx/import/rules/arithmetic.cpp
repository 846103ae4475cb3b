// Elementwise ops, and conversions.
#include <cmath>
#include <numbers>

#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

template <auto function>
Values of_one(const Op& op) {
  return function(op[0]);
}

template <auto function>
Values of_two(const Op& op) {
  return function(op[0], op[1]);
}

template <auto function>
Values of_all(const Op& op) {
  Tensor result = op[0];
  for (int i = 1; i < op.size(); ++i) result = function(result, op[i]);
  return result;
}

// For a formula of several steps, which must round once, and which some types allow on integers.
template <class Formula>
Tensor in_wide_floats(const Tensor& x, const Formula& formula) {
  return cast(formula(is_floating(x.dtype()) ? as_computed(x) : cast(x, float64)), x.dtype());
}

Values raised(const Op& op) {
  const Tensor x = op[0];
  const Tensor y = op[1];
  if (y.has_value() && y.rank() == 0 && y.item<double>() == 2) {
    op.constant(1);
    return square(x);
  }
  if (is_integer(x.dtype()) && is_integer(y.dtype())) {
    const Tensor whole = pow(x, cast(abs(y), x.dtype()));
    return where((y >= 0) | (abs(x) == 1), whole, 0);
  }
  if (x.dtype() == y.dtype()) return pow(x, y);
  return in_wide_floats(x, [&](const Tensor& wide) { return pow(wide, cast(y, wide.dtype())); });
}

Values shifted(const Op& op) {
  const bool left = op.choice("direction", "LEFT RIGHT") == 0;
  const Tensor x = op[0];
  const Tensor in_reach = (op[1] >= 0) & (op[1] < 8 * item_size(x.dtype()));
  return left ? where(in_reach, left_shift(x, op[1]), 0)
              : where(in_reach, right_shift(x, op[1]), -cast(x < 0, x.dtype()));
}

Values clipped(const Op& op) {
  const auto bound = [&](int i, std::string_view name) {
    if (op.find(name) != nullptr) return tensor(op.real(name), op[0].dtype());
    return op.has(i) ? as_scalar(op[i]) : Tensor();
  };
  const Tensor low = bound(1, "min");
  const Tensor high = bound(2, "max");
  const Tensor raised = low.defined() ? maximum(op[0], low) : op[0];
  return high.defined() ? minimum(raised, high) : raised;
}

Tensor gelu_for(const Op& op, const Tensor& x) {
  return op.choice("approximate", "none tanh") == 0 ? gelu(x) : gelu_tanh(x);
}

Tensor swish_for(const Op& op, const Tensor& x) {
  const double alpha = op.real("alpha", 1);
  return alpha == 1 ? silu(x) : x * sigmoid(alpha * x);
}

// x where it is positive, and else alpha (exp(x / width) - 1).
Tensor exponential_unit(const Tensor& x, double alpha, double width = 1) {
  return where(x > 0, x, alpha * expm1(minimum(x, 0) / width));
}

Values activated(const Op& op) {
  return in_wide_floats(op[0], [&](const Tensor& x) {
    if (op.is("Elu")) return exponential_unit(x, op.real("alpha", 1));
    if (op.is("Celu")) return exponential_unit(x, op.real("alpha", 1), op.real("alpha", 1));
    if (op.is("Selu")) {
      return op.real("gamma", 1.05070102214813) *
             exponential_unit(x, op.real("alpha", 1.67326319217682));
    }
    if (op.is("HardSigmoid")) return clip(op.real("alpha", 0.2) * x + op.real("beta", 0.5), 0, 1);
    if (op.is("HardSwish")) return x * clip(x * (1. / 6) + 0.5, 0, 1);
    if (op.is("Mish")) return x * tanh(softplus(x));
    if (op.is("Swish")) return swish_for(op, x);
    if (op.is("SwiGLU")) return swish_for(op, x) * as_computed(op[1]);
    if (op.is("GeGLU")) return gelu_for(op, x) * as_computed(op[1]);
    const double limit = op.real("lambd", 0.5);
    const double bias = op.real("bias", 0);
    return where(x < -limit, x + bias, where(x > limit, x - bias, 0));
  });
}

Values infinite(const Op& op) {
  const Tensor x = op[0];
  return isinf(x) &
         where(x > 0, op.flag("detect_positive", true), tensor(op.flag("detect_negative", true)));
}

// The type has only powers of two.
Tensor as_exponent(const Op& op, const Tensor& x) {
  const Tensor size = cast(abs(x), float64);
  const Tensor guess = pow(2., round(log(size) / std::numbers::ln2));
  const Tensor below = where(guess > size, guess / 2, guess);
  const Tensor passes[] = {size > below, tensor(false), size >= 1.5 * below};
  const Tensor power = where(passes[op.choice("round_mode", "up down nearest")], 2 * below, below);
  const Tensor held = clip(power, 0x1p-127, 0x1p127);
  return cast(op.flag("saturate", true) ? held : where(held == power, held, NAN), float32);
}

Value converted(const Op& op, const FileType& type) {
  if ((type.dtype == DType::string) != (op[0].dtype() == DType::string)) {
    return type.dtype == DType::string ? spelled(on_host(op, 0))
                                       : parsed(on_host(op, 0), type.dtype);
  }
  const bool saturates = op.flag("saturate", true);
  op.find("round_mode");
  if (type.code == TensorProto::FLOAT8E8M0) return {as_exponent(op, op[0]), type};
  if (type.is_narrow()) return {narrowed(type, op[0], saturates), type};
  return op[0].dtype() == type.dtype ? op[0] : cast(op[0], type.dtype);
}

Values reinterpreted(const Op& op) {
  const FileType& type = op.type("to");
  if (op.value(0).narrow != nullptr)
    fail<Unimplemented>("its input is {}", op.value(0).narrow->name);
  if (type.bits != op.value(0).type().bits || is_opaque(type.dtype) || is_opaque(op[0].dtype())) {
    fail<BadGraph>("{} cannot be seen as {}", describe(op[0]), type.name);
  }
  const Tensor x = on_host(op, 0);
  const Tensor bits =
      allocate({type.is_narrow() || type.dtype == boolean ? uint8 : type.dtype, x.shape()});
  std::copy_n(body(x).as<char>(), body(x).bytes(), body(bits).as<char>());
  return Value(type.is_narrow() ? decoded(type, bits) : cast(bits, type.dtype), type);
}

constexpr Rule arithmetic_table[] = {
    {"Abs", of_one<abs>},
    {"Acos", of_one<arccos>},
    {"Acosh", of_one<arccosh>},
    {"Asin", of_one<arcsin>},
    {"Asinh", of_one<arcsinh>},
    {"Atan", of_one<arctan>},
    {"Atanh", of_one<arctanh>},
    {"BitwiseNot Not", of_one<invert>},
    {"Ceil", of_one<ceil>},
    {"Cos", of_one<cos>},
    {"Cosh", of_one<cosh>},
    {"Erf",
     [](const Op& op) {
       return is_floating(op[0].dtype()) ? erf(op[0]) : in_wide_floats(op[0], erf);
     }},
    {"Exp", of_one<exp>},
    {"Expm1", of_one<expm1>},
    {"Floor", of_one<floor>},
    {"IsInf", infinite, "bool"},
    {"IsNaN", of_one<isnan>, "bool"},
    {"Log", of_one<log>},
    {"Log1p", of_one<log1p>},
    {"Neg", of_one<negative>},
    {"Reciprocal", [](const Op& op) { return 1 / op[0]; }},
    {"Round", of_one<round>},
    {"Sign", of_one<sign>},
    {"Sin", of_one<sin>},
    {"Sinh", of_one<sinh>},
    {"Sqrt", of_one<sqrt>},
    {"Tan", of_one<tan>},
    {"Tanh", of_one<tanh>},

    {"Add", of_two<add>},
    {"Sub", of_two<subtract>},
    {"Mul", of_two<multiply>},
    {"Div",
     [](const Op& op) {
       return is_integer(op[0].dtype()) ? trunc_divide(op[0], op[1]) : op[0] / op[1];
     }},
    {"Mod",
     [](const Op& op) {
       return op.flag("fmod") ? truncated_remainder(op[0], op[1]) : mod(op[0], op[1]);
     }},
    {"Pow", raised},
    {"Max", of_all<maximum>},
    {"Min", of_all<minimum>},
    {"Sum", of_all<add>},
    {"Mean", [](const Op& op) { return of_all<add>(op)[0].tensor / op.size(); }},
    {"Clip", clipped},
    {"Where", [](const Op& op) { return where(op[0], op[1], op[2]); }, "1"},

    {"And BitwiseAnd", of_two<bitwise_and>},
    {"Or BitwiseOr", of_two<bitwise_or>},
    {"Xor BitwiseXor", of_two<bitwise_xor>},
    {"BitShift", shifted},
    {"Equal",
     [](const Op& op) { return op[0].dtype() == DType::string ? equal_texts(op) : op[0] == op[1]; },
     "bool"},
    {"Less", of_two<less>, "bool"},
    {"LessOrEqual", of_two<less_equal>, "bool"},
    {"Greater", of_two<greater>, "bool"},
    {"GreaterOrEqual", of_two<greater_equal>, "bool"},

    {"Relu",
     [](const Op& op) { return is_floating(op[0].dtype()) ? relu(op[0]) : maximum(op[0], 0); }},
    {"LeakyRelu", [](const Op& op) { return leaky_relu(op[0], op.real("alpha", 0.01)); }},
    {"PRelu", [](const Op& op) { return where(op[0] > 0, op[0], op[0] * op[1]); }},
    {"ThresholdedRelu", [](const Op& op) { return where(op[0] > op.real("alpha", 1), op[0], 0); }},
    {"Sigmoid", of_one<sigmoid>},
    {"Softplus", of_one<softplus>},
    {"Softsign", of_one<softsign>},
    {"Gelu", [](const Op& op) { return gelu_for(op, op[0]); }},
    {"Celu Elu GeGLU HardSigmoid HardSwish Mish Selu Shrink SwiGLU Swish", activated},

    {"Cast", [](const Op& op) { return converted(op, op.type("to")); }, "@to~"},
    {"CastLike", [](const Op& op) { return converted(op, op.value(1).type()); }, "1~"},
    {"BitCast", reinterpreted, "@to~"},
};

}  // namespace

std::span<const Rule> arithmetic_rules() { return arithmetic_table; }

}  // namespace reel::detail::onnx
