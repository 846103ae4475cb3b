// For ops that are made of others, and so must follow a PrecisionScope themselves.
#pragma once

#include "core/recorder.hpp"

namespace reel::detail {

// `x` in `dtype`, if a scope lets the two types mix; else as it is.
Tensor conformed(const Tensor& x, DType dtype);

// The same for the operand of a product, and for the input of a loss.
inline Tensor narrowed(const Tensor& x) { return conformed(x, bfloat16); }
inline Tensor widened(const Tensor& x) { return conformed(x, float32); }

// Whether a scope lets these two types meet in one op.
inline bool may_mix(DType a, DType b) {
  return is_precision_lowered() &&
         ((a == float32 && b == bfloat16) || (a == bfloat16 && b == float32));
}

// The type that `widened` gives.
inline DType widened_type(DType dtype) { return may_mix(dtype, float32) ? float32 : dtype; }

}  // namespace reel::detail
