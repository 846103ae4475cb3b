#include "trace/formats/common_ops.hpp"

#include "core/apply.hpp"
#include "core/element.hpp"
#include "core/limits.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "trace/formats/value.hpp"

namespace reel::detail {

int small_integer(std::int64_t value) {
  constexpr std::int64_t largest = 1 << 20;
  if (value < -largest || value > largest) fail("{} is out of range for an axis or a count", value);
  return static_cast<int>(value);
}

Tensor with_rank(const Tensor& x, std::int64_t rank, std::string_view what) {
  if (rank > most_axes) fail("{} axes are past the limit of {}", rank, most_axes);
  const Shape shape(Dims(rank, unknown));
  require_shape(x, shape, what);
  return assumed(x, shape);
}

Tensor moved_axis(const Tensor& x, int from, int to) {
  const int rank = known_rank(x);
  std::vector<int> order;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != checked_axis(from, rank)) order.push_back(axis);
  }
  order.insert(order.begin() + checked_axis(to, rank), checked_axis(from, rank));
  return std::ranges::is_sorted(order) ? x : transpose(x, order);
}

Tensor truncated_remainder(const Tensor& a, const Tensor& b) {
  if (is_integer(a.dtype())) return a - trunc_divide(a, b) * b;
  const Tensor size = mod(abs(a), abs(b));
  return where(a < 0, -size, size);
}

Tensor range_between(const Tensor& start, const Tensor& limit, const Tensor& step) {
  const DType wide = is_floating(start.dtype()) ? computed_as(start.dtype()) : int64;
  const Tensor first = cast(start, wide);
  const Tensor distance = cast(limit, wide) - first;
  const Tensor stride = checked(cast(step, wide), step != 0, "the step is 0");
  const Tensor count =
      is_floating(wide) ? cast(ceil(distance / stride), int64) : -floor_divide(-distance, stride);
  return cast(cast(arange(maximum(count, 0)), wide) * stride + first, start.dtype());
}

Tensor one_hot_along(const Tensor& indices, const Tensor& depth, int axis, const Tensor& on,
                     const Tensor& off) {
  const int later_axes =
      axis == -1 ? 0 : known_rank(indices) - checked_axis(axis, known_rank(indices) + 1);
  const Tensor classes =
      with_trailing_axes(arange(checked(depth, depth >= 0, "the depth is negative")), later_axes);
  return where(expand_dims(cast(indices, int64), axis) == classes, on, off);
}

Tensor padded(const Tensor& x, const Tensor& cells, const Tensor& value) {
  const Tensor given = cast(assumed(cells, {x.rank(), 2}), int64);
  const std::int64_t rank = given.shape()[0];
  if (rank == unknown) fail("the rank must be known");
  const Tensor added = checked(given, given >= 0, "the padding is negative");
  const Tensor before = added(Slice{}, 0);
  const Tensor after = added(Slice{}, 1);
  const Tensor sizes = shape_of(with_rank(x, rank));
  SliceAttributes inside;
  inside.items.resize(rank, {SliceAttributes::Kind::range, true, true});
  // Counted from the end, as `pad` does, constant cells give constant bounds at any size.
  for (int axis = 0; after.has_value() && axis < rank; ++axis) {
    inside.items[axis].has_stop = after(axis).item<std::int64_t>() != 0;
  }
  const Tensor stops = after.has_value() ? -after : before + sizes;
  const Tensor numbers = reshape(stack({before, stops, ones({rank}, int64)}, 1), {3 * rank});
  return apply(slice_update_op, {broadcast_to(value, sizes + (before + after)), numbers, x},
               inside);
}

Tensor reversed_along(const Tensor& x, const Tensor& lengths, int batch_axis, int time_axis) {
  const int rank = known_rank(x, 2);
  std::vector<int> order{checked_axis(batch_axis, rank), checked_axis(time_axis, rank)};
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != order[0] && axis != order[1]) order.push_back(axis);
  }
  return transpose(reverse_sequence(transpose(x, order), lengths), argsort(tensor(order)));
}

}  // namespace reel::detail
