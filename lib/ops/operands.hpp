// From the operands of an elementwise function to the inputs of its primitive.
#pragma once

#include <reel/arguments.hpp>

#include "core/apply.hpp"

namespace reel::detail {

// Gives a number its tensor, of the type of `partner`.
void settle_number(const Operand& number, const Operand& partner, const Primitive& primitive);

inline Input input_of(const Operand& x, const Operand& partner, const Primitive& primitive) {
  if (Access::tensor(x) == nullptr) settle_number(x, partner, primitive);
  return {*Access::tensor(x), Access::tensor(x) == &Access::owned(x)};
}

Tensor apply_unary(const Primitive& primitive, const Operand& x);

Tensor apply_binary(const Primitive& primitive, const Operand& a, const Operand& b);

// Its tensor, or its number as one of type `dtype`, or else of its own type.
Tensor tensor_of(const Operand& x, std::optional<DType> dtype = {});

}  // namespace reel::detail
