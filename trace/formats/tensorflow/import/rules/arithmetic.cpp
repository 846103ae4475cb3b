// Elementwise ops.
#include <cmath>

#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

constexpr double selu_scale = 1.0507009873554805;
constexpr double selu_floor = 1.7580993408473768;

template <Tensor (*function)(Operand)>
Values of_one(const Op& op) {
  return function(op[0]);
}

template <Tensor (*function)(Operand, Operand)>
Values of_two(const Op& op) {
  return function(op[0], op[1]);
}

template <const Primitive& primitive>
Values gradient_by(const Op& op) {
  return apply(primitive, {op[0], op[1]});
}

// Gradients of tensor arrays add up as lists, in which the numbers among them count for nothing.
Values add_inputs(const Op& op) {
  std::vector<Tensor> terms = op.all();
  const bool of_lists = std::ranges::count(terms, DType::variant, &Tensor::dtype) != 0;
  if (op.is("Add AddV2") && !of_lists) return op[0] + op[1];
  Value total = of_lists ? Tensor() : op[0];
  for (int i = of_lists ? 0 : 1; i < op.size(); ++i) {
    if (of_lists && terms[i].dtype() != DType::variant) continue;
    total.tensor =
        add_present(total.tensor, of_lists ? terms[i] : shaped_as(terms[i], terms[0], "each term"));
    if (!total.item_shape) total.item_shape = op.value(i).item_shape;
  }
  return total;
}

Tensor quotient(const Tensor& a, const Tensor& b) {
  return is_integer(a.dtype()) ? trunc_divide(a, b) : a / b;
}

// TensorFlow rounds a quotient of floats before it takes the floor.
Tensor floored_quotient(Operand a, Operand b) {
  return is_integer(tensor_of(a).dtype()) ? floor_divide(a, b) : floor(a / b);
}

// The condition is a scalar, has the shape of the choices, or chooses whole rows.
Values select_rows(const Op& op) {
  const Tensor first = op[1];
  const Tensor second = shaped_as(op[2], first, "the second choice");
  const int rank = known_rank(op[0]);
  if (rank != 1) {
    return where(rank == 0 ? op[0] : shaped_as(op[0], first, "the condition"), first, second);
  }
  const Tensor rows = with_shape(op[0], extents_of(first, 0, 1), "the condition");
  return where(with_trailing_axes(rows, known_rank(first, 1) - 1), first, second);
}

// `x` without the low bits of its significand that the narrower type `to` lacks.
Tensor without_low_bits(const Tensor& x, DType to) {
  const auto [digits, top] = to == float16    ? std::pair(11, 15)
                             : to == bfloat16 ? std::pair(8, 127)
                                              : std::pair(24, 127);
  const double keeps = 1 - std::ldexp(1, -digits);
  const double largest = std::ldexp(keeps, top + 1);
  const auto rounded = [&](const Tensor& y) { return cast(cast(y, to), x.dtype()); };
  const Tensor nearest = rounded(clip(x, -largest, largest));
  const Tensor kept = where(abs(nearest) > abs(x), rounded(nearest * keeps), nearest);
  return x - stop_gradient(where(abs(x) * 0.5 < std::ldexp(1, top), x - kept, 0));
}

// TensorFlow wraps a float that a narrow or unsigned type cannot hold, where reel saturates.
Values cast_input(const Op& op) {
  const Tensor x = op[0];
  const DType from = x.dtype();
  const DType to = op.type("DstT");
  if (is_floating(from) && is_integer(to) && to != int32 && to != int64) {
    const Tensor wrapped = cast(cast(x, int64), to);
    return to == uint64 ? where(x < 0, wrapped, cast(x, to)) : wrapped;
  }
  const bool can_truncate =
      from == float32 ? is_half_type(to) : from == float64 && (to == float32 || to == float16);
  return cast(can_truncate && op.flag("Truncate") ? without_low_bits(x, to) : x, to);
}

// If the op says so, tensors that do not broadcast are just unequal.
Values equality(const Op& op) {
  const Shape a = op[0].shape();
  const Shape b = op[1].shape();
  for (int i = 1; i <= std::min(a.rank(), b.rank()); ++i) {
    if (a[-i] != b[-i] && a[-i] != unknown && b[-i] != unknown && a[-i] != 1 && b[-i] != 1 &&
        !op.flag("incompatible_shape_error", true)) {
      return tensor(op.is("NotEqual"));
    }
  }
  return op.is("Equal") ? equal(op[0], op[1]) : not_equal(op[0], op[1]);
}

constexpr Rule arithmetic_table[] = {
    {"Abs", of_one<abs>},
    {"Acos", of_one<arccos>},
    {"Acosh", of_one<arccosh>},
    {"Asin", of_one<arcsin>},
    {"Asinh", of_one<arcsinh>},
    {"Atan", of_one<arctan>},
    {"Atanh", of_one<arctanh>},
    {"Ceil", of_one<ceil>},
    {"Cos", of_one<cos>},
    {"Cosh", of_one<cosh>},
    {"Digamma", of_one<digamma>},
    {"Erf", of_one<erf>},
    {"Erfc", of_one<erfc>},
    {"Exp", of_one<exp>},
    {"Expm1", of_one<expm1>},
    {"Floor", of_one<floor>},
    {"Lgamma", of_one<lgamma>},
    {"Log", of_one<log>},
    {"Log1p", of_one<log1p>},
    {"Neg", of_one<negative>},
    {"Relu", of_one<relu>},
    {"Rsqrt", of_one<rsqrt>},
    {"Sigmoid", of_one<sigmoid>},
    {"Sign", of_one<sign>},
    {"Sin", of_one<sin>},
    {"Sinh", of_one<sinh>},
    {"Softplus", of_one<softplus>},
    {"Sqrt", of_one<sqrt>},
    {"Square", of_one<square>},
    {"Tan", of_one<tan>},
    {"Tanh", of_one<tanh>},
    {"Invert LogicalNot", of_one<invert>},
    {"Atan2", of_two<arctan2>},
    {"BitwiseAnd LogicalAnd", of_two<bitwise_and>},
    {"BitwiseOr LogicalOr", of_two<bitwise_or>},
    {"BitwiseXor", of_two<bitwise_xor>},
    {"LeftShift", of_two<left_shift>},
    {"RightShift", of_two<right_shift>},
    {"Equal NotEqual", equality},
    {"Less", of_two<less>},
    {"LessEqual", of_two<less_equal>},
    {"Greater", of_two<greater>},
    {"GreaterEqual", of_two<greater_equal>},
    {"FloorDiv", of_two<floored_quotient>},
    {"FloorMod", of_two<mod>},
    {"Maximum", of_two<maximum>},
    {"Minimum", of_two<minimum>},
    {"Mul", of_two<multiply>},
    {"Pow", of_two<pow>},
    {"Sub", of_two<subtract>},
    {"TruncateDiv", of_two<trunc_divide>},
    {"Add AddV2 AddN AccumulateNV2", add_inputs},
    {"Div RealDiv", [](const Op& op) { return quotient(op[0], op[1]); }},
    {"Inv Reciprocal", [](const Op& op) { return quotient(tensor(1, op[0].dtype()), op[0]); }},
    {"Mod TruncateMod", [](const Op& op) { return truncated_remainder(op[0], op[1]); }},
    {"Round Rint", [](const Op& op) { return is_integer(op[0].dtype()) ? op[0] : round(op[0]); }},
    {"DivNoNan", [](const Op& op) { return divide_no_nan(op[0], op[1]); }},
    {"MulNoNan", [](const Op& op) { return where(op[1] == 0, 0, op[0]) * op[1]; }},
    {"Xdivy", [](const Op& op) { return op[0] / where(op[0] == 0, 1, op[1]); }},
    {"Xlogy", [](const Op& op) { return xlogy(op[0], op[1]); }},
    {"Xlog1py", [](const Op& op) { return op[0] * log1p(where(op[0] == 0, 0, op[1])); }},
    {"Polygamma", [](const Op& op) { return apply_binary(polygamma_op, op[0], op[1]); }},
    {"SquaredDifference", [](const Op& op) { return square(op[0] - op[1]); }},
    {"ApproximateEqual",
     [](const Op& op) { return abs(op[0] - op[1]) < op.real("tolerance", 1e-5F); }},
    {"ClipByValue", [](const Op& op) { return clip(op[0], op[1], op[2]); }},
    {"IsFinite", [](const Op& op) { return isfinite(op[0]); }},
    {"IsInf", [](const Op& op) { return isinf(op[0]); }},
    {"IsNan", [](const Op& op) { return isnan(op[0]); }},
    {"Cast", cast_input},
    {"Select", select_rows},
    {"SelectV2", [](const Op& op) { return where(op[0], op[1], op[2]); }},
    {"Relu6", [](const Op& op) { return relu6(op[0]); }},
    {"LeakyRelu", [](const Op& op) { return leaky_relu(op[0], op.real("alpha", 0.2F)); }},
    {"Elu", [](const Op& op) { return elu(op[0]); }},
    {"Selu", [](const Op& op) { return selu(op[0]); }},
    {"Softsign", [](const Op& op) { return softsign(op[0]); }},

    // These take the result and then its gradient.
    {"SigmoidGrad", gradient_by<sigmoid_grad_op>},
    {"SqrtGrad", gradient_by<sqrt_grad_op>},
    {"TanhGrad", gradient_by<tanh_grad_op>},
    {"RsqrtGrad", [](const Op& op) { return op[1] * (square(op[0]) * op[0] * -0.5); }},
    {"InvGrad ReciprocalGrad", [](const Op& op) { return -op[1] * square(op[0]); }},

    // These take the gradient first.
    {"ReluGrad", gradient_by<relu_grad_op>},
    {"Relu6Grad", [](const Op& op) { return where((op[1] > 0) & (op[1] < 6), op[0], 0); }},
    {"LeakyReluGrad",
     [](const Op& op) { return where(op[1] > 0, op[0], op[0] * op.real("alpha", 0.2F)); }},
    {"EluGrad", [](const Op& op) { return where(op[1] < 0, op[0] * (op[1] + 1), op[0]); }},
    {"SeluGrad",
     [](const Op& op) { return op[0] * where(op[1] < 0, op[1] + selu_floor, selu_scale); }},
    {"SoftplusGrad", [](const Op& op) { return op[0] * sigmoid(op[1]); }},
    {"SoftsignGrad", [](const Op& op) { return op[0] / square(abs(op[1]) + 1); }},
};

}  // namespace

std::span<const Rule> arithmetic_rules() { return arithmetic_table; }

}  // namespace reel::detail
