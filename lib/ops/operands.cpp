#include "ops/operands.hpp"

#include <algorithm>

#include <reel/creation.hpp>

namespace reel {

Sizes::Sizes(const Shape& shape) {
  if (!shape.has_rank()) {
    detail::fail("a shape of unknown rank gives no sizes; use shape_of(x)");
  }
  tensor_ = detail::integers({shape.begin(), shape.end()});
}

Axes::Axes(std::initializer_list<int> axes)
    : tensor_(detail::integers(detail::Dims(axes.begin(), axes.end()))) {}

Axes::Axes(const std::vector<int>& axes)
    : tensor_(detail::integers(detail::Dims(axes.begin(), axes.end()))) {}

Axes::Axes(Tensor axes) : tensor_(std::move(axes)) {
  if (!tensor_.defined()) {
    detail::fail_undefined();
  }
}

namespace detail {

void settle_number(const Operand& number, const Operand& partner, const Primitive& primitive) {
  const auto& value = Access::number(number);
  const auto& other = Access::number(partner);
  if (!value) {
    return;
  }
  // Of two numbers, the type that comes later in DType is taken: a float before an integer.
  const DType dtype =
      other ? std::max(value->dtype(), other->dtype()) : Access::tensor(partner)->dtype();
  try {
    Access::owned(number) = tensor(*value, dtype);
  } catch (Error& error) {
    error.surround(fmt::format("{}: ", primitive.function), "; cast the tensor first");
    throw;
  }
  Access::tensor(number) = &Access::owned(number);
}

Tensor tensor_of(const Operand& x, std::optional<DType> dtype) {
  const auto& number = Access::number(x);
  return number ? tensor(*number, dtype) : *Access::tensor(x);
}

Tensor apply_unary(const Primitive& primitive, const Operand& x) {
  return apply_elementwise(primitive, input_of(x, x, primitive));
}

Tensor apply_binary(const Primitive& primitive, const Operand& a, const Operand& b) {
  const Input first = input_of(a, b, primitive);
  return apply_elementwise(primitive, first, input_of(b, a, primitive));
}

}  // namespace detail
}  // namespace reel
