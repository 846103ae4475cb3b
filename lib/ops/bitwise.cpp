#include <reel/bitwise.hpp>

#include "ops/all.hpp"

namespace reel {
namespace detail {

REEL_PRIMITIVE(bitwise_and_op) = binary<Accepts::bits>(Opcode::bitwise_and, "BitwiseAnd",
                                                       "bitwise_and");
REEL_PRIMITIVE(bitwise_or_op) = binary<Accepts::bits>(Opcode::bitwise_or, "BitwiseOr",
                                                      "bitwise_or");
REEL_PRIMITIVE(bitwise_xor_op) = binary<Accepts::bits>(Opcode::bitwise_xor, "BitwiseXor",
                                                       "bitwise_xor");
REEL_PRIMITIVE(left_shift_op) = binary<Accepts::integers>(Opcode::left_shift, "LeftShift",
                                                          "left_shift");
REEL_PRIMITIVE(right_shift_op) = binary<Accepts::integers>(Opcode::right_shift, "RightShift",
                                                           "right_shift");
REEL_PRIMITIVE(invert_op) = unary<Accepts::bits>(Opcode::invert, "Invert", "invert", Keeps::shapes,
                                                 nullptr);

}  // namespace detail

using namespace detail;

Tensor bitwise_and(Operand a, Operand b) { return apply_binary(bitwise_and_op, a, b); }
Tensor bitwise_or(Operand a, Operand b) { return apply_binary(bitwise_or_op, a, b); }
Tensor bitwise_xor(Operand a, Operand b) { return apply_binary(bitwise_xor_op, a, b); }
Tensor left_shift(Operand x, Operand count) { return apply_binary(left_shift_op, x, count); }
Tensor right_shift(Operand x, Operand count) { return apply_binary(right_shift_op, x, count); }

Tensor invert(Operand x) {
  const Tensor& bits = *input_of(x, x, invert_op).tensor;
  return bits.dtype() == boolean ? bits ^ true : apply_unary(invert_op, x);
}

}  // namespace reel
