// concat and split, each the gradient of the other, and what is built on them.
#include <reel/joining.hpp>

#include <algorithm>

#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

void infer_concat(Inputs in, Attributes attributes, Specs& out) {
  const int axis = attributes.as<AxisAttributes>().axis;
  Shape common = Shape::any();
  std::int64_t total = 0;
  for (const Input& input : in) {
    const Tensor& part = *input.tensor;
    require_same_type(in[0], part);
    Shape others = part.shape();
    const std::int64_t extent = others[axis];
    others.set(axis, unknown);
    if (!others.compatible_with(common)) {
      fail("{} and {} differ in an axis other than {}", describe(in[0]), describe(part), axis);
    }
    common = merged(common, others);
    if (total == unknown || extent == unknown) {
      total = unknown;
    } else if (__builtin_add_overflow(total, extent, &total)) {
      fail("the result has more elements than can be counted");
    }
  }
  common.set(axis, total);
  out.push_back({in[0].dtype(), common});
}

// The extent of each part. The inputs are the tensor and, unless the parts are equal, their sizes.
Dims part_extents(Inputs in, Attributes attributes) {
  const auto [axis, count] = attributes.as<SplitAttributes>();
  const std::int64_t whole = in[0].shape()[axis];
  if (in.size() == 1) {
    if (whole != unknown && whole % count != 0) {
      fail("axis {} of {} does not split into {} equal parts", axis, describe(in[0]), count);
    }
    return Dims(count, whole == unknown ? unknown : whole / count);
  }
  Dims extents = known_integers(in[1]).value_or(Dims(count, unknown));
  if (!in[1].has_value()) return extents;
  std::int64_t rest = whole == unknown ? INT64_MAX : whole;
  bool fits = std::ranges::count(extents, -1) <= 1;
  for (const std::int64_t extent : extents) {
    fits = fits && extent >= -1 && extent <= rest;
    if (fits && extent > 0) rest -= extent;
  }
  auto* free = std::ranges::find(extents, -1);
  if (!fits || (free == extents.end() && whole != unknown && rest != 0)) {
    fail("sizes {} do not add up to axis {} of {}", as_written(Shape(extents)), axis,
         describe(in[0]));
  }
  if (free != extents.end() && whole != unknown) *free = rest;
  return extents;
}

Tensors split_into_views(Inputs in, Attributes attributes) {
  const Body& x = body(in[0]);
  const int axis = checked_axis(attributes.as<SplitAttributes>().axis, x.rank());
  Tensors parts;
  Shape shape = x.shape;
  std::int64_t start = 0;
  for (const std::int64_t extent : part_extents(in, attributes)) {
    shape.set(axis, extent);
    parts.push_back(share(in[0], view_of(x, shape, {x.strides, start * x.strides[axis]})));
    start += extent;
  }
  return parts;
}

void concat_gradient(Backward& b) {
  const int axis = b.attributes.as<AxisAttributes>().axis;
  std::vector<Tensor> extents;
  for (const Tensor& input : b.inputs) extents.push_back(shape_of(input)(axis, newaxis));
  std::ranges::move(split_sizes(b.grad(), concat(extents), axis), b.results.begin());
}

void split_gradient(Backward& b) {
  std::vector<Tensor> parts;
  parts.reserve(b.outputs.size());
  for (std::size_t i = 0; i < b.outputs.size(); ++i) {
    parts.push_back(b.grad(i).defined() ? b.grad(i) : filled_like(b.out(i), 0));
  }
  b.results[0] = concat(parts, b.attributes.as<SplitAttributes>().axis);
}

// Applies `slice` to `axis`, and leaves the other axes whole.
Tensor slice_along(const Tensor& x, int axis, Slice slice) {
  if (x.rank() != unknown) checked_axis(axis, x.rank());
  std::vector<Index> indices(axis < 0 ? -axis : axis + 1, Slice{});
  (axis < 0 ? indices.front() : indices.back()) = slice;
  if (axis < 0) indices.insert(indices.begin(), ellipsis);
  return x(indices);
}

using Cells = std::vector<std::pair<std::int64_t, std::int64_t>>;

Tensor pad_with_value(const Tensor& x, const Cells& cells, Scalar value) {
  Dims added;
  std::vector<Index> inside;
  for (const auto& [before, after] : cells) {
    added.push_back(before + after);
    inside.emplace_back(after == 0 ? Slice{before} : Slice{before, -after});
  }
  return with_slice(broadcast_to(tensor(value, x.dtype()), shape_of(x) + integers(added)), inside,
                    x);
}

// `skipped` is 1 if the edge itself is not repeated.
Tensor pad_with_mirror(Tensor x, const Cells& cells, std::int64_t skipped) {
  for (int axis = 0; axis < std::ssize(cells); ++axis) {
    const auto [before, after] = cells[axis];
    if (before + after == 0) continue;
    // A split refuses a border that is too wide, even where the extent is not known until a run.
    const Tensor front = split_sizes(x, {skipped, before, -1}, axis)[1];
    const Tensor back = split_sizes(x, {-1, after, skipped}, axis)[1];
    x = concat({flip(front, axis), x, flip(back, axis)}, axis);
  }
  return x;
}

Tensor pad_by_position(Tensor x, const Cells& cells, PadMode mode) {
  for (int axis = 0; axis < std::ssize(cells); ++axis) {
    const auto [before, after] = cells[axis];
    if (before + after == 0) continue;
    const Tensor extent = extent_of(x, axis);
    const Tensor positions = arange(extent + (before + after)) - before;
    x = gather(
        x,
        mode == PadMode::edge ? clip(positions, 0, extent - 1) : mod(positions, maximum(extent, 1)),
        axis);
  }
  return x;
}

}  // namespace

REEL_PRIMITIVE(concat_op){
    .name = "ConcatV2",
    .function = "concat",
    .opcode = Opcode::concat,
    .infer = infer_concat,
    .gradient = concat_gradient,
    .keeps = Keeps::shapes,
};

REEL_PRIMITIVE(split_op){
    .name = "SplitV",
    .function = "split",
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          for (const std::int64_t extent : part_extents(in, attributes)) {
            out.emplace_back(Spec{in[0].dtype(), in[0].shape()})
                .shape.set(attributes.as<SplitAttributes>().axis, extent);
          }
        },
    .gradient = split_gradient,
    .keeps = Keeps::shapes,
    .run = split_into_views,
};

}  // namespace detail

using namespace detail;

Tensor concat(const std::vector<Tensor>& tensors, int axis) {
  if (tensors.empty()) fail("concat: needs at least one tensor");
  return apply(concat_op, InputList(tensors.begin(), tensors.end()), AxisAttributes{axis});
}

Tensor stack(const std::vector<Tensor>& tensors, int axis) {
  return composed("stack", [&] {
    std::vector<Tensor> raised(tensors.size());
    std::ranges::transform(tensors, raised.begin(),
                           [&](const Tensor& x) { return expand_dims(x, axis); });
    return concat(raised, axis);
  });
}

std::vector<Tensor> split(const Tensor& x, int count, int axis) {
  if (count < 1) fail("split: cannot make {} parts", count);
  const Tensors parts = apply_all({split_op, {x}, SplitAttributes{axis, count}});
  return {parts.begin(), parts.end()};
}

std::vector<Tensor> split_sizes(const Tensor& x, const Sizes& sizes, int axis) {
  const std::int64_t count = sizes.tensor().size();
  if (count < 1) {
    fail("split: needs a known, positive number of sizes, got {}", describe(sizes.tensor()));
  }
  if (count > INT32_MAX) fail("split: cannot make {} parts", count);
  const Tensors parts =
      apply_all({split_op, {x, sizes.tensor()}, SplitAttributes{axis, static_cast<int>(count)}});
  return {parts.begin(), parts.end()};
}

std::vector<Tensor> unstack(const Tensor& x, int axis) {
  return composed("unstack", [&] {
    const std::int64_t count = x.shape()[axis];
    if (count == unknown || count > INT32_MAX) {
      fail("cannot count the slices along axis {} of {}", axis, describe(x));
    }
    std::vector<Tensor> slices =
        count == 0 ? std::vector<Tensor>() : split(x, static_cast<int>(count), axis);
    for (Tensor& slice : slices) slice = squeeze(slice, axis);
    return slices;
  });
}

Tensor tile(const Tensor& x, const Sizes& copies) {
  return composed("tile", [&] {
    const int rank = shape_from(copies.tensor()).rank();
    if (rank == unknown || (x.rank() != unknown && x.rank() != rank)) {
      fail("needs a number of copies for each axis of {}, got {}", describe(x), rank);
    }
    std::vector<int> new_axes(rank);
    for (int axis = 0; axis < rank; ++axis) new_axes[axis] = 2 * axis;
    const Tensor counts = cast(copies.tensor(), int64);
    const Tensor interleaved = reshape(stack({counts, shape_of(x)}, 1), {2 * rank});
    return reshape(broadcast_to(expand_dims(x, new_axes), interleaved), shape_of(x) * counts);
  });
}

Tensor flip(const Tensor& x, int axis) {
  return composed("flip", [&] { return slice_along(x, axis, {.step = -1}); });
}

Tensor roll(const Tensor& x, std::int64_t shift, int axis) {
  return composed("roll", [&] {
    if (x.rank() != unknown) checked_axis(axis, x.rank());
    const Tensor extent = shape_of(x)(axis);
    const Tensor wrapped = mod(shift, maximum(extent, 1));
    const std::vector<Tensor> parts = split_sizes(x, stack({extent - wrapped, wrapped}), axis);
    return reshape(concat({parts[1], parts[0]}, axis), shape_of(x));
  });
}

Tensor pad(const Tensor& x, const Cells& cells, const PadOptions& options) {
  return composed("pad", [&] {
    if (x.rank() != unknown && x.rank() != std::ssize(cells)) {
      fail("needs a pair of numbers for each axis of {}, got {}", describe(x), cells.size());
    }
    for (const auto& [before, after] : cells) {
      if (std::min(before, after) < 0 || std::max(before, after) > INT64_MAX / 4) {
        fail("cannot add {} and {} cells", before, after);
      }
    }
    if (options.mode == PadMode::constant) return pad_with_value(x, cells, options.value);
    if (options.mode == PadMode::edge || options.mode == PadMode::wrap) {
      return pad_by_position(x, cells, options.mode);
    }
    return pad_with_mirror(x, cells, options.mode == PadMode::reflect ? 1 : 0);
  });
}

}  // namespace reel
