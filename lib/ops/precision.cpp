// Mixed precision. A scope puts ordinary casts before an op, so tapes, graphs and files need to
// know nothing of it.
#include "ops/precision.hpp"

#include <reel/precision.hpp>

#include <algorithm>

#include "ops/all.hpp"
#include "ops/state.hpp"

namespace reel {
namespace detail {
namespace {

Precision policy_of(const Primitive& primitive) {
  if (primitive.precision != Precision::unify) {
    return primitive.precision;
  }
  // The inputs of a view never meet. Nor do those of host code, such as a loop, but for an update.
  const bool computes = primitive.view == nullptr && primitive.run == nullptr;
  return computes || formula_of(primitive) != nullptr ? Precision::unify : Precision::keep;
}

// A bias or a gain, which has fewer axes, follows the activations. Otherwise float32 wins, so a
// residual stream stays in it. A variable is never narrowed.
std::optional<DType> common_type(Inputs inputs) {
  std::optional<int> narrow_rank;
  std::optional<int> wide_rank;
  for (const Input& input : inputs) {
    const Body& x = body(*input.tensor);
    if (x.slot && x.dtype != float32) {
      return std::nullopt;
    }
    if (x.dtype == float32 || x.dtype == bfloat16) {
      std::optional<int>& most = x.dtype == float32 ? wide_rank : narrow_rank;
      most = std::max(most.value_or(0), x.slot || !x.shape.has_rank() ? INT_MAX : x.rank());
    }
  }
  if (!narrow_rank || !wide_rank) {
    return std::nullopt;
  }
  return *narrow_rank > *wide_rank ? bfloat16 : float32;
}

Tensors apply_in_bfloat16(const Call& call) {
  const FullPrecision decided;
  const Precision policy = policy_of(call.primitive);
  const std::optional<DType> wanted = policy == Precision::narrow  ? bfloat16
                                      : policy == Precision::widen ? float32
                                      : policy == Precision::unify ? common_type(call.inputs)
                                                                   : std::nullopt;
  if (!wanted) {
    return apply_all(call);
  }
  const DType other = *wanted == float32 ? bfloat16 : float32;
  SmallVector<Tensor, 8> casts(call.inputs.size());
  InputList inputs;
  for (const Input& input : call.inputs) {
    inputs.push_back(input.tensor->dtype() == other
                         ? Input(casts[inputs.size()] = cast(*input.tensor, *wanted), true)
                         : input);
  }
  return apply_all({call.primitive, inputs, call.attributes, call.name, call.after});
}

void set_precision(DType operands) {
  listeners.lowered_apply = operands == bfloat16 ? apply_in_bfloat16 : nullptr;
}

}  // namespace

Tensor conformed(const Tensor& x, DType dtype) {
  return may_mix(x.dtype(), dtype) ? cast(x, dtype) : x;
}

}  // namespace detail

PrecisionScope::PrecisionScope(DType operands)
    : before_(detail::is_precision_lowered() ? bfloat16 : float32) {
  if (operands != bfloat16 && operands != float32) {
    detail::fail("PrecisionScope: the type must be bfloat16 or float32, got {}", operands);
  }
  detail::set_precision(operands);
}

PrecisionScope::~PrecisionScope() { detail::set_precision(before_); }

}  // namespace reel
