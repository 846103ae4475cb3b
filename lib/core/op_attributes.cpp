#include "core/op_attributes.hpp"

#include <algorithm>

#include "core/body.hpp"

namespace reel::detail {

int checked_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail("axis {} is out of range for rank {}", axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

SmallVector<bool, 8> axis_flags(const Dims& axes, int rank) {
  SmallVector<bool, 8> flags(rank, false);
  for (const std::int64_t axis : axes) {
    if (std::exchange(flags[checked_axis(axis, rank)], true)) {
      fail("axis {} is given twice", axis);
    }
  }
  return flags;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) {
    return Shape::any();
  }
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    const std::int64_t x = a[axis];
    const std::int64_t y = b[axis];
    if (x == 1 || y == 1) {
      result.set(axis, x == 1 ? y : x);
    } else if (x == y || x == unknown || y == unknown) {
      result.set(axis, std::max(x, y));
    } else {
      fail("shapes {} and {} do not broadcast: extents {} and {} differ", a, b, x, y);
    }
  }
  return result;
}

namespace {

using Kind = SliceAttributes::Kind;

struct Range {
  std::int64_t start;
  std::int64_t count;
};

Range resolve_range(const SliceAttributes::Item& item, const std::int64_t* numbers,
                    std::int64_t extent) {
  const std::int64_t step = numbers[2];
  const std::int64_t low = step > 0 ? 0 : -1;
  const std::int64_t high = step > 0 ? extent : extent - 1;
  const auto clamped = [&](std::int64_t bound) {
    return std::clamp(bound < 0 ? bound + extent : bound, low, high);
  };
  const std::int64_t start = item.has_start ? clamped(numbers[0]) : (step > 0 ? low : high);
  const std::int64_t stop = item.has_stop ? clamped(numbers[1]) : (step > 0 ? high : low);
  if (step > 0) {
    return {start, stop > start ? (stop - start - 1) / step + 1 : 0};
  }
  return {start, stop < start ? (stop - start + 1) / step + 1 : 0};
}

class SliceResolver {
 public:
  explicit SliceResolver(const Array& array) : array_(array) {}

  void keep_axes(int count) {
    for (; count > 0; --count, ++axis_) {
      add_axis(array_.shape[axis_], stride());
    }
  }

  void add_axis(std::int64_t extent, std::int64_t step) {
    result_.shape.push_back(extent);
    result_.placement.strides.push_back(step);
  }

  void take_position(const std::int64_t* numbers) {
    const std::int64_t extent = array_.shape[axis_];
    if (numbers != nullptr && extent != unknown) {
      const std::int64_t position = numbers[0];
      if (position < -extent || position >= extent) {
        fail("position {} is out of range for axis {} of shape {}", position, axis_, array_.shape);
      }
      result_.placement.offset += (position < 0 ? position + extent : position) * stride();
    }
    ++axis_;
  }

  void take_range(const SliceAttributes::Item& item, const std::int64_t* numbers) {
    if (numbers != nullptr && numbers[2] == 0) {
      fail("a slice's step cannot be 0");
    }
    if (numbers == nullptr || array_.shape[axis_] == unknown) {
      add_axis(unknown, 0);
    } else {
      const Range range = resolve_range(item, numbers, array_.shape[axis_]);
      add_axis(range.count, range.count > 1 ? numbers[2] * stride() : 0);
      result_.placement.offset += range.start * stride();
    }
    ++axis_;
  }

  ResolvedSlice finish() && {
    keep_axes(array_.rank() - axis_);
    return std::move(result_);
  }

 private:
  std::int64_t stride() const { return array_.strides.empty() ? 0 : array_.strides[axis_]; }

  const Array& array_;
  int axis_ = 0;
  ResolvedSlice result_;
};

}  // namespace

ResolvedSlice resolve_slice(const Array& array, const SliceAttributes& slice,
                            const Array* numbers) {
  const auto count = [&](Kind kind) {
    return static_cast<int>(std::ranges::count(slice.items, kind, &SliceAttributes::Item::kind));
  };
  if (count(Kind::ellipsis) > 1) {
    fail("an index can have only one ellipsis");
  }
  if (!array.shape.has_rank()) {
    return {Shape::any(), {}};
  }
  const int named = count(Kind::position) + count(Kind::range);
  if (named > array.rank()) {
    fail("{} indices are too many for shape {}", named, array.shape);
  }

  const Dims values = numbers != nullptr ? integers_of(*numbers) : Dims();
  SliceResolver resolver(array);
  for (std::size_t i = 0; i < slice.items.size(); ++i) {
    const std::int64_t* triple = numbers != nullptr ? &values[3 * i] : nullptr;
    switch (slice.items[i].kind) {
      case Kind::position: resolver.take_position(triple); break;
      case Kind::range: resolver.take_range(slice.items[i], triple); break;
      case Kind::ellipsis: resolver.keep_axes(array.rank() - named); break;
      case Kind::new_axis: resolver.add_axis(1, 0); break;
    }
  }
  return std::move(resolver).finish();
}

WindowAxis resolve_window(const WindowAttributes& attributes, int axis, std::int64_t input,
                          std::int64_t window) {
  WindowAxis resolved{.input = input,
                      .output = unknown,
                      .window = window,
                      .stride = attributes.strides[axis],
                      .dilation = attributes.dilations[axis],
                      .pad_before = attributes.pad_before[axis],
                      .pad_after = attributes.pad_after[axis]};
  if (window == 0) {
    fail("a window cannot be empty");
  }
  if (window > INT32_MAX) {
    fail("a window of {} cells is past the limit of {}", window, INT32_MAX);
  }
  if (input == unknown) {
    return resolved;
  }
  if (attributes.same) {
    resolved.output = (input + resolved.stride - 1) / resolved.stride;
  }
  if (window == unknown) {
    return resolved;
  }

  const std::int64_t reach = (window - 1) * resolved.dilation + 1;
  if (attributes.same) {
    const std::int64_t total =
        std::max<std::int64_t>((resolved.output - 1) * resolved.stride + reach - input, 0);
    resolved.pad_before = total / 2;
    resolved.pad_after = total - total / 2;
    return resolved;
  }
  const std::int64_t padded = input + resolved.pad_before + resolved.pad_after;
  if (padded + resolved.stride < reach) {
    fail("a window spanning {} cells does not fit in the {} of spatial axis {}", reach, padded,
         axis);
  }
  resolved.output = (padded + resolved.stride - reach) / resolved.stride;
  return resolved;
}

SmallVector<bool, 8> axes_summed_to(int rank, const Shape& target) {
  SmallVector<bool, 8> summed(rank, true);
  for (int axis = -target.rank(); axis < 0; ++axis) {
    summed[rank + axis] = target[axis] == 1;
  }
  return summed;
}

Array slice_for_update(const Array& target, const SliceAttributes& slice, const Array& numbers,
                       const Shape& value) {
  const auto [shape, placement] = resolve_slice(target, slice, &numbers);
  if (broadcast_shapes(value, shape) != shape) {
    fail("shape {} does not broadcast to the slice, of shape {}", value, shape);
  }
  return view_of(target, shape, placement);
}

}  // namespace reel::detail
