// Elementwise arithmetic, logic and casts.
#include "trace/formats/onnx/export/rules.hpp"
#include "trace/formats/simpler_ops.hpp"

namespace reel::detail::onnx::exporting {
namespace {

WriteRule on_bits_or_bools(std::string_view on_bits, std::string_view on_bools) {
  return [=](const Site& x) {
    return emit(x.out().dtype == boolean ? on_bools : on_bits, x.in, x.out());
  };
}

Tensor saturating_cast(const Site& x) {
  const DType to = x.out().dtype;
  if (!is_floating(x[0].dtype()) || !is_integer(to)) return converted(x[0], to);
  const auto [within, is_past, highest] = saturation_of(x[0], to);
  return where(is_past, highest, converted(within, to));
}

// ONNX's remainder of floats has the sign of the dividend.
Tensor remainder_of(const Site& x) {
  if (is_integer(x.out().dtype)) return emit("Mod", x.in, x.out());
  const Tensor rest = emit("Mod", x.in, x.out(), {{"fmod", true}});
  return where((rest != 0) & ((rest < 0) ^ (x[1] < 0)), rest + x[1], rest);
}

// ONNX's quotient of integers is rounded toward zero.
Tensor floor_division(const Site& x) {
  if (is_floating(x.out().dtype)) return floor_of_quotient(x[0], x[1]);
  const Tensor quotient = emit("Div", x.in, x.out());
  return quotient - cast(x[0] - quotient * x[1] != mod(x[0], x[1]), x.out().dtype);
}

// ONNX shifts only unsigned integers, and by no more than they have bits.
Tensor shifted(const Site& x) {
  const DType dtype = x.out().dtype;
  const bool is_left = &x.primitive == &left_shift_op;
  const Tensor count = cast(clip(x[1], 0, 8 * item_size(dtype) - 1), uint64);
  const auto shift = [&](const Tensor& bits) {
    return cast(emit("BitShift", {cast(bits, uint64), count}, {uint64, x.out().shape},
                     {{"direction", is_left ? "LEFT" : "RIGHT"}}),
                dtype);
  };
  if (is_left || is_unsigned(dtype)) return shift(x[0]);
  const Tensor signs = -cast(x[0] < 0, dtype);
  return shift(x[0] ^ signs) ^ signs;
}

WriteRule comparison(std::string_view op) {
  return [op](const Site& x) {
    return emit(op, x[0].dtype() == uint64 ? Tensors{x[0] ^ top_bit, x[1] ^ top_bit} : x.in,
                x.out());
  };
}

Tensor differ(const Site& x) {
  if (body(x[0]).id == body(x[1]).id && is_floating(x[0].dtype()))
    return emit("IsNaN", {x[0]}, x.out());
  return emit("Not", {x[0] == x[1]}, x.out());
}

Tensor sign_of(const Site& x) {
  const Tensor signs = emit("Sign", x.in, x.out());
  return is_floating(x.out().dtype) ? where(isnan(x[0]), x[0], signs) : signs;
}

Tensor rectified(const Site& x) {
  return is_floating(x.out().dtype) ? emit("Relu", x.in, x.out()) : maximum(x[0], 0);
}

}  // namespace

ExportRules arithmetic_exports() {
  return {
      {add_op, same_as("Add")},
      {subtract_op, same_as("Sub")},
      {multiply_op, same_as("Mul")},
      {divide_op, same_as("Div")},
      {floor_divide_op, floor_division},
      {mod_op, remainder_of},
      {pow_op, same_as("Pow")},
      {maximum_op, same_as("Max")},
      {minimum_op, same_as("Min")},
      {negative_op, same_as("Neg")},
      {abs_op, same_as("Abs")},
      {sign_op, sign_of},
      {square_op, [](const Site& x) { return x[0] * x[0]; }},
      {sqrt_op, same_as("Sqrt")},
      {sqrt_grad_op, [](const Site& x) { return x[1] * 0.5 / x[0]; }},
      {rsqrt_op, [](const Site& x) { return emit("Reciprocal", {sqrt(x[0])}, x.out()); }},
      {floor_op, same_as("Floor")},
      {ceil_op, same_as("Ceil")},
      {round_op, same_as("Round")},
      {relu_op, rectified},
      {relu_grad_op, [](const Site& x) { return where(x[1] > 0, x[0], 0); }},
      {cast_op, saturating_cast},
      {select_op, same_as("Where")},
      {equal_op, same_as("Equal")},
      {not_equal_op, differ},
      {less_op, comparison("Less")},
      {less_equal_op, comparison("LessOrEqual")},
      {greater_op, comparison("Greater")},
      {greater_equal_op, comparison("GreaterOrEqual")},
      {bitwise_and_op, on_bits_or_bools("BitwiseAnd", "And")},
      {bitwise_or_op, on_bits_or_bools("BitwiseOr", "Or")},
      {bitwise_xor_op, on_bits_or_bools("BitwiseXor", "Xor")},
      {invert_op, on_bits_or_bools("BitwiseNot", "Not")},
      {left_shift_op, shifted},
      {right_shift_op, shifted},
  };
}

}  // namespace reel::detail::onnx::exporting
