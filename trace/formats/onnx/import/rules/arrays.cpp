// Constants, shapes, and ops that join, cut and rearrange.
#include <reel/strings.hpp>

#include "core/limits.hpp"
#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

// The result of an op that only moves the elements of input 0, which keep their narrow type.
Value moved(const Op& op, Tensor result) {
  Value value = std::move(result);
  value.narrow = op.value(0).narrow;
  return value;
}

Tensor sizes_at(const Op& op, int i) {
  op.value(i);
  return op.listed("", i);
}

Value stored_value(const Op& op) {
  const TensorProto& stored = op.attribute("value", AttributeProto::TENSOR).t();
  return {op.model().tensor_in(stored), file_type(stored.data_type())};
}

Values constant_in(const Op& op) {
  if (op.find("value_float") != nullptr) return tensor(op.real("value_float"));
  if (op.find("value_floats") != nullptr) return tensor(op.reals("value_floats"));
  if (op.find("value_int") != nullptr) return tensor(op.integer("value_int"));
  if (op.find("value_ints") != nullptr) return integers(op.integers("value_ints"));
  if (op.find("value_string") != nullptr)
    return string_tensor(std::string(op.text("value_string")));
  if (op.find("value_strings") != nullptr)
    return string_tensor(op.texts("value_strings"), {unknown});
  if (const AttributeProto* sparse = op.find("sparse_value"))
    return op.model().tensor_in(sparse->sparse_tensor());
  return stored_value(op);
}

Values filled_shape(const Op& op) {
  Value value = op.find("value") != nullptr ? stored_value(op) : tensor(0.F);
  value.tensor = broadcast_to(as_scalar(value.tensor), sizes_at(op, 0));
  return value;
}

// Extents that are known stay constants, even if others of the input are not.
Values extents(const Op& op) {
  const Slice part{op.integer("start", 0), op.integer("end", INT64_MAX)};
  if (op[0].rank() != unknown) {
    const Tensor known = Sizes(op[0].shape()).tensor()(part);
    if (std::ranges::count(integers_of(body(known)), unknown) == 0) return contiguous(known);
  }
  return op.find("start") != nullptr || op.find("end") != nullptr ? shape_of(op[0])(part)
                                                                  : shape_of(op[0]);
}

// An extent of 0 stands for the input's.
Values reshaped(const Op& op) {
  Tensor sizes = sizes_at(op, 1);
  if (!op.flag("allowzero") &&
      (!sizes.has_value() || std::ranges::count(integers_of(body(sizes)), 0) != 0)) {
    const Tensor own =
        concat({shape_of(op[0]), filled_like(sizes, 0)})(Slice{0, known_extent(sizes, 0)});
    sizes = where(sizes == 0, own, sizes);
  }
  return moved(op, reshape(op[0], sizes));
}

Values flattened(const Op& op) {
  const int given = op.axis(1);
  const int axis = given == known_rank(op[0]) ? given : checked_axis(given, op[0].rank());
  return moved(
      op,
      reshape(op[0], joined({prod(extents_of(op[0], 0, axis)), prod(extents_of(op[0], axis))})));
}

Values squeezed(const Op& op) {
  const std::optional<std::vector<int>> axes = op.listed_axes(1);
  if (axes) return moved(op, squeeze(op[0], *axes));
  if (!has_fixed_shape(op[0]))
    fail<NotKnownYet>("the extents of {} are not known", describe(op[0]));
  return moved(op, squeeze(op[0]));
}

Values unsqueezed(const Op& op) {
  const std::optional<std::vector<int>> axes = op.listed_axes(1);
  if (!axes) fail<BadGraph>("it has no axes");
  return moved(op, expand_dims(op[0], *axes));
}

// Both the input and the shape broadcast.
Values expanded(const Op& op) {
  const Tensor given = sizes_at(op, 1);
  const std::int64_t rank = std::max<std::int64_t>(known_rank(op[0]), known_extent(given, 0));
  if (rank > most_axes) fail("{} axes are past the limit of {}", rank, most_axes);
  const auto lengthened = [&](const Tensor& sizes) {
    return concat({ones({rank - sizes.size()}, int64), sizes});
  };
  const Tensor sizes = lengthened(given);
  return moved(op, broadcast_to(op[0], where(sizes == 1, lengthened(shape_of(op[0])), sizes)));
}

Values parts(const Op& op) {
  const int axis = op.axis(0);
  const int count = op.outputs();
  if (op.integer("num_outputs", count) != count || count == 0)
    fail<BadGraph>("it has {} outputs", count);
  if (const Tensor sizes = op.listed("split", 1); sizes.defined() && sizes.size() != 0) {
    return split_sizes(op[0], assumed(sizes, {count}), axis);
  }
  if (op.opset() < 18) return split(op[0], count, axis);
  const Tensor whole = extent_of(op[0], axis);
  const Tensor ends =
      minimum(arange(std::int64_t{count} + 1) * floor_divide(whole + (count - 1), count), whole);
  return split_sizes(op[0], ends(Slice{1}) - ends(Slice{0, -1}), axis);
}

// The axes that an op lists, counted from the front; by default the first `count`.
std::vector<int> axes_from_front(const Op& op, int i, std::int64_t count) {
  const int rank = known_rank(op[0]);
  const auto first = static_cast<int>(std::clamp<std::int64_t>(count, 0, rank));
  std::vector<int> axes = op.listed_axes(i).value_or(axes_between(0, first));
  for (int& axis : axes) axis = checked_axis(axis, rank);
  axis_flags(Dims(axes.begin(), axes.end()), rank);
  if (std::ssize(axes) != count) fail("it has {} axes, but numbers for {}", axes.size(), count);
  return axes;
}

// The bounds are int64 scalars, which a run may compute.
Tensor sliced_along(const Tensor& x, int axis, const Tensor& start, const Tensor& stop,
                    std::int64_t step = 1) {
  SliceAttributes slice;
  slice.items.resize(axis);
  slice.items.push_back({SliceAttributes::Kind::range, true, true});
  const Tensor whole = tile(tensor({0, 0, 1}, int64), {axis});
  const Tensor result = apply(slice_op, {x, joined({whole, start, stop, step})}, slice);
  Shape kept = x.shape();
  kept.set(axis, unknown);
  return assumed(result, kept);
}

Values sliced(const Op& op) {
  const Tensor starts = op.listed("starts", 1);
  const Tensor ends = op.listed("ends", 2);
  if (!starts.defined() || !ends.defined()) fail<BadGraph>("it lacks its starts or its ends");
  const std::vector<int> axes = axes_from_front(op, 3, known_extent(starts, 0));
  const Dims steps = op.has(4) ? op.constants(4) : Dims(axes.size(), 1);
  if (steps.size() != axes.size()) fail("it has {} axes, but {} steps", axes.size(), steps.size());
  require_shape(ends, starts.shape(), "the ends");
  Tensor x = op[0];
  for (int i = 0; i < std::ssize(axes); ++i) {
    // Backward from before the front, the first element still counts.
    const bool is_plain =
        steps[i] > 0 || (starts.has_value() && starts(i).item<std::int64_t>() >= -1);
    const Tensor start = is_plain ? starts(i) : maximum(starts(i), -extent_of(x, axes[i]));
    x = sliced_along(x, axes[i], start, ends(i), steps[i]);
  }
  return moved(op, x);
}

// Negative numbers cut cells away.
Tensor padded_or_cut(Tensor x, const std::vector<int>& axes, const Dims& numbers, PadMode mode,
                     const Tensor& value) {
  std::vector<std::pair<std::int64_t, std::int64_t>> cells(x.rank());
  std::vector<Index> kept(x.rank(), Slice{});
  Dims flat(2 * cells.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t before = std::max(numbers[i], -INT64_MAX);
    const std::int64_t after = numbers[axes.size() + i];
    cells[axes[i]] = {flat[2 * axes[i]] = std::max<std::int64_t>(before, 0),
                      flat[2 * axes[i] + 1] = std::max<std::int64_t>(after, 0)};
    kept[axes[i]] =
        Slice{std::max<std::int64_t>(-before, 0), after < 0 ? std::optional(after) : std::nullopt};
  }
  const bool cuts = std::ranges::any_of(numbers, [](std::int64_t number) { return number < 0; });
  // A cut may reach into a constant border, but others are made of what the cut leaves.
  if (cuts && mode != PadMode::constant) return pad(x(kept), cells, {mode});
  if (std::ranges::count(flat, 0) != std::ssize(flat)) {
    x = mode == PadMode::constant ? padded(x, reshape(integers(flat), {-1, 2}), value)
                                  : pad(x, cells, {mode});
  }
  return cuts ? x(kept) : x;
}

Tensor nothing_for(const Tensor& x) {
  return x.dtype() == DType::string ? string_tensor("") : tensor(0, x.dtype());
}

Values padded_by(const Op& op) {
  constexpr PadMode modes[] = {PadMode::constant, PadMode::reflect, PadMode::edge, PadMode::wrap};
  const Dims numbers = op.opset() < 11 ? op.integers("pads") : op.constants(1);
  if (numbers.size() % 2 != 0) fail("it has {} pads, which are not pairs", numbers.size());
  const Tensor value = op.opset() < 11                  ? tensor(op.real("value", 0), op[0].dtype())
                       : op.has(2) && op[2].size() != 0 ? as_scalar(op[2])
                                                        : nothing_for(op[0]);
  return moved(op, padded_or_cut(op[0], axes_from_front(op, 3, std::ssize(numbers) / 2), numbers,
                                 modes[op.choice("mode", "constant reflect edge wrap")], value));
}

Values centered(const Op& op) {
  const Dims sizes = op.constants(1);
  const std::vector<int> axes = axes_from_front(op, 2, std::ssize(sizes));
  Dims numbers(2 * axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 0) fail("a size cannot be {}", sizes[i]);
    const std::int64_t added = sizes[i] - known_extent(op[0], axes[i]);
    numbers[i] = added / 2;
    numbers[axes.size() + i] = added - added / 2;
  }
  return padded_or_cut(op[0], axes, numbers, PadMode::constant, nothing_for(op[0]));
}

// Each element's column, less its row.
Tensor diagonals_of(const Tensor& x) {
  known_rank(x, 2);
  return arange(extent_of(x, -1)) - expand_dims(arange(extent_of(x, -2)), 1);
}

Values triangle(const Op& op) {
  const Tensor offset = op.has(1) ? as_scalar(op[1]) : tensor(0, int64);
  const Tensor diagonals = diagonals_of(op[0]);
  return where(op.flag("upper", true) ? diagonals >= offset : diagonals <= offset, op[0],
               nothing_for(op[0]));
}

Values between_space_and_depth(const Op& op) {
  const Tensor x = with_rank(op[0], 4);
  const std::int64_t side = op.integer("blocksize");
  if (side < 1 || side > INT32_MAX) fail<BadGraph>("the block size cannot be {}", side);
  const bool channels_outermost = op.choice("mode", "DCR CRD") == 1;
  const auto regrouped = [&](const Tensor& pixels, std::initializer_list<Operand> groups) {
    const Tensor parted = reshape(pixels, joined({extents_of(pixels, 0, 3), joined(groups)}));
    return channels_outermost ? merge_axes(matrix_transpose(parted), 3, 2) : pixels;
  };
  if (op.is("DepthToSpace")) {
    const Tensor depth = divided_extent(x, 1, side * side);
    return channels_first(depth_to_space(regrouped(channels_last(x), {depth, side * side}), side));
  }
  return channels_first(
      regrouped(space_to_depth(channels_last(x), side), {side * side, extent_of(x, 1)}));
}

constexpr Rule array_table[] = {
    {"Constant", constant_in},
    {"ConstantOfShape", filled_shape},
    {"EyeLike",
     [](const Op& op) {
       return cast(diagonals_of(op[0]) == op.integer("k", 0),
                   op.type("dtype", op[0].dtype()).dtype);
     },
     "@dtype|0"},
    {"Range",
     [](const Op& op) {
       op.find("stash_type");
       return range_between(as_scalar(op[0]), as_scalar(op[1]), as_scalar(op[2]));
     }},
    {"Shape", extents, "int64"},
    {"Size", [](const Op& op) { return size_of(op[0]); }, "int64"},
    {"Identity", [](const Op& op) { return op.value(0); }},
    {"Reshape", reshaped},
    {"Flatten", flattened},
    {"Squeeze", squeezed},
    {"Unsqueeze", unsqueezed},
    {"Transpose",
     [](const Op& op) {
       const std::optional<std::vector<int>> order = op.listed_axes(1, "perm");
       return moved(op, order ? transpose(op[0], *order) : transpose(op[0]));
     }},
    {"Expand", expanded},
    {"Tile", [](const Op& op) { return tile(op[0], sizes_at(op, 1)); }, "0~"},
    {"Concat", [](const Op& op) { return op.size() == 1 ? op[0] : concat(op.all(), op.axis()); }},
    {"Split", parts, "0~"},
    {"Slice", sliced, "0~"},
    {"Pad", padded_by, "0~"},
    {"CenterCropPad", centered, "0~"},
    {"Trilu", triangle},
    {"DepthToSpace SpaceToDepth", between_space_and_depth},
    {"ReverseSequence",
     [](const Op& op) {
       return reversed_along(op[0], op[1], op.axis(1, "batch_axis"), op.axis(0, "time_axis"));
     }},
};

}  // namespace

std::span<const Rule> array_rules() { return array_table; }

}  // namespace reel::detail::onnx
