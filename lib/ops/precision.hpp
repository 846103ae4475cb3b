// For ops that are made of others, and so must follow a PrecisionScope themselves.
#pragma once

#include "core/recorder.hpp"

namespace reel::detail {

// `x` as the operand of a product: in bfloat16 if it is float32 and the scope asks for that.
Tensor narrowed(const Tensor& x);

// `x` as the input of a loss: in float32 if the scope may have made it bfloat16.
Tensor widened(const Tensor& x);

// Whether a scope lets these two types meet in one op.
inline bool may_mix(DType a, DType b) {
  return is_precision_lowered() &&
         ((a == float32 && b == bfloat16) || (a == bfloat16 && b == float32));
}

}  // namespace reel::detail
