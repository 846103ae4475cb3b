#include "ops/sizes.hpp"

#include <numeric>

#include "ops/all.hpp"

namespace reel::detail {

int known_rank(const Tensor& x, int least) {
  if (x.rank() == unknown) fail("the rank of {} must be known", describe(x));
  if (x.rank() < least) fail("needs a rank of at least {}, got {}", least, describe(x));
  return x.rank();
}

Tensor extent_of(const Tensor& x, int axis) {
  const std::int64_t extent = lasting_shape(x)[axis];
  return extent == unknown ? shape_of(x)(axis) : tensor(extent);
}

Tensor extents_of(const Tensor& x, int first, std::optional<std::int64_t> last) {
  return shape_of(x)(Slice{first, last});
}

Tensor count_of(const Operand& count) {
  const Tensor given = tensor_of(count, int64);
  require(given, Accepts::integers);
  require_shape(given, {}, "a count");
  return cast(given, int64);
}

Tensor joined(std::initializer_list<Operand> parts) {
  std::vector<Tensor> vectors;
  for (const Operand& part : parts) {
    const Tensor sizes = Access::number(part) ? count_of(part) : cast(*Access::tensor(part), int64);
    vectors.push_back(sizes.rank() == 0 ? sizes(newaxis) : sizes);
  }
  return concat(vectors);
}

Tensor merge_axes(const Tensor& x, int first, int count) {
  if (count == 1) return x;
  const int last = first + count;
  return reshape(
      x, joined({extents_of(x, 0, first), prod(extents_of(x, first, last)), extents_of(x, last)}));
}

Tensor divided_extent(const Tensor& x, int axis, std::int64_t factor) {
  const Tensor extent = extent_of(x, axis);
  const auto complaint = [&] {
    return fmt::format("axis {} of {} is not a multiple of {}", axis, describe(x), factor);
  };
  if (factor < 1 || (extent.has_value() && extent.item<std::int64_t>() % factor != 0)) {
    fail("{}", complaint());
  }
  return floor_divide(
      extent.has_value() ? extent : checked(extent, mod(extent, factor) == 0, complaint()), factor);
}

Tensor split_axis(const Tensor& x, int axis, std::int64_t parts) {
  return reshape(x, joined({extents_of(x, 0, axis), parts, divided_extent(x, axis, parts),
                            extents_of(x, axis + 1)}));
}

Tensor with_trailing_axes(const Tensor& x, int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), -count);
  return count == 0 ? x : expand_dims(x, axes);
}

Tensor filled(const Sizes& shape, Scalar value, DType dtype) {
  return broadcast_to(tensor(value, dtype), shape);
}

}  // namespace reel::detail
