#include "ops/rules.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/limits.hpp"

#include "ops/precision.hpp"

namespace reel::detail {

void require(const Tensor& x, Accepts accepted) {
  const DType dtype = body(x).dtype;
  switch (accepted) {
    case Accepts::anything: return;
    case Accepts::numbers_or_bools:
      if (is_opaque(dtype)) fail("needs a tensor of numbers, got {}", describe(x));
      return;
    case Accepts::numbers:
      if (dtype == boolean) fail("needs a numeric tensor, got {}; cast it first", describe(x));
      if (is_opaque(dtype)) fail("needs a numeric tensor, got {}", describe(x));
      return;
    case Accepts::floats:
      if (!is_floating(dtype)) fail("needs a floating-point tensor, got {}", describe(x));
      return;
    case Accepts::bits:
      if (!is_integer(dtype) && dtype != boolean)
        fail("needs an integer or bool tensor, got {}", describe(x));
      return;
    case Accepts::integers:
      if (!is_integer(dtype)) fail("needs an integer tensor, got {}", describe(x));
      return;
  }
}

void require_same_type(const Tensor& a, const Tensor& b) {
  if (a.dtype() == b.dtype() || may_mix(a.dtype(), b.dtype())) return;
  fail("{} and {} have different types; cast one of them", describe(a), describe(b));
}

void require_shape(const Tensor& x, const Shape& shape, std::string_view what) {
  if (x.shape().compatible_with(shape)) return;
  fail("{} must have shape {}, got {}", what, shape, describe(x));
}

Shape merged(const Shape& a, const Shape& b) {
  if (!a.has_rank()) return b;
  Shape result = a;
  for (int axis = 0; axis < a.rank(); ++axis) result.set(axis, std::max(a[axis], b[axis]));
  return result;
}

Shape common_shape(const Shape& a, const Shape& b) {
  if (a.rank() != b.rank()) return Shape::any();
  Shape shape = a;
  for (int axis = 0; axis < a.rank(); ++axis) {
    shape.set(axis, a[axis] == b[axis] ? a[axis] : unknown);
  }
  return shape;
}

Shape leading(const Shape& shape, int count) {
  if (!shape.has_rank()) return shape;
  if (count > shape.rank() || -count > shape.rank()) fail("shape {} has too few axes", shape);
  return Shape(std::span(shape.begin(), count < 0 ? shape.rank() + count : count));
}

Shape without_first(const Shape& shape) {
  if (shape.rank() == 0) fail("a scalar has no rows");
  return shape.has_rank() ? Shape(std::span(shape.begin() + 1, shape.end())) : shape;
}

Shape with_first(std::int64_t count, const Shape& row) {
  if (!row.has_rank()) return row;
  Shape shape{count};
  for (const std::int64_t extent : row) shape.push_back(extent);
  return shape;
}

std::optional<Dims> known_integers(const Tensor& list) {
  if ((list.dtype() != int64 && list.dtype() != int32) || list.rank() > 1) {
    fail("sizes and axes must be an int32 or int64 vector, got {}", describe(list));
  }
  if (!list.has_value()) return std::nullopt;
  return integers_of(body(list));
}

Shape unchecked_shape_from(const Tensor& sizes) {
  if (sizes.rank() == 1 && sizes.shape()[0] > most_axes) {
    fail("{} axes are past the limit of {}", sizes.shape()[0], most_axes);
  }
  if (const auto extents = known_integers(sizes)) return Shape(*extents);
  if (body(sizes).recorded()) {
    if (auto known = recorder_of(body(sizes).node)->known_sizes(sizes)) return *std::move(known);
  }
  return has_fixed_shape(sizes) ? Shape(Dims(sizes.size(), unknown)) : Shape::any();
}

std::string as_written(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", "));
}

Shape shape_from(const Tensor& sizes) {
  Shape shape = unchecked_shape_from(sizes);
  if (sizes.has_value() && !shape.is_known()) {
    fail("shape {} has a negative extent", as_written(shape));
  }
  return shape;
}

}  // namespace reel::detail
