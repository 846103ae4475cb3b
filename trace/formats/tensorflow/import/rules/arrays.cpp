// Shapes, ranges, and ops that join, cut and rearrange.
#include <reel/blocks.hpp>

#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

// To TensorFlow a list is a scalar.
Tensor sizes_of(const Op& op, const Tensor& x) {
  return cast(x.dtype() == DType::variant ? integers({}) : shape_of(x), op.type("out_type", int32));
}

Values zeros_for(const Op& op) {
  if (op[0].dtype() != DType::variant) return filled_like(op[0], 0);
  Value zeros = with_zeros_filled(List().as_tensor(), op[0]);
  zeros.item_shape = op.value(0).item_shape;
  return zeros;
}

Values inverse_permutation(const Op& op) {
  const Tensor order = cast(with_rank(op[0], 1), int64);
  const Tensor inverse = argsort(order);
  return cast(checked(inverse, gather(order, inverse) == arange(size_of(order)),
                      "the input is not a permutation"),
              op[0].dtype());
}

Values broadcast_arguments(const Op& op) {
  const Tensor given_a = sizes_at(op, 0);
  const Tensor given_b = sizes_at(op, 1);
  const Tensor rank = maximum(size_of(given_a), size_of(given_b));
  const auto lengthened = [&](const Tensor& sizes) {
    return concat({filled(joined({rank - size_of(sizes)}), 1, int64), sizes});
  };
  const Tensor b = lengthened(given_b);
  Tensor a = lengthened(given_a);
  a = checked(a, (a == b) | (a == 1) | (b == 1), "the shapes do not broadcast");
  const DType dtype = op[0].dtype();
  if (op.is("BroadcastArgs")) return cast(where(a == 1, b, a), dtype);
  const Tensor differ = any(a != b) | (size_of(given_a) != size_of(given_b));
  return {cast(flatnonzero((a == 1) & differ), dtype), cast(flatnonzero((b == 1) & differ), dtype)};
}

Values range_of(const Op& op) {
  const Tensor start = assumed(op.folded(0), {});
  const Tensor limit = assumed(op.folded(1), {});
  const Tensor step = assumed(op.folded(2), {});
  return range_between(start, limit,
                       checked(step, where(step > 0, limit >= start, (step < 0) & (limit <= start)),
                               "the step is 0, or leads away from the limit"));
}

Values evenly_spaced(const Op& op) {
  const Tensor count = count_at(op, 2);
  const Tensor share =
      cast(arange(checked(count, count > 0, "the count must be positive")), op[0].dtype()) /
      cast(maximum(count - 1, 1), op[0].dtype());
  return (1 - share) * assumed(op[0], {}) + share * assumed(op[1], {});
}

Values one_hot_of(const Op& op) {
  return one_hot_along(op[0], count_at(op, 1), op.axis("axis", -1), assumed(op[2], {}),
                       assumed(op[3], {}));
}

Values unpacked(const Op& op) {
  const int axis = op.axis("axis", 0);
  if (op.count("num") == 0) return {};
  std::vector<Tensor> slices = split(op[0], op.count("num"), axis);
  for (Tensor& slice : slices) slice = squeeze(slice, axis);
  return slices;
}

Values concat_offsets(const Op& op) {
  const Tensor rank = size_of(op[1]);
  const Tensor along = cast(arange(rank) == mod(count_at(op, 0), rank), op[1].dtype());
  std::vector<Tensor> offsets{filled_like(op[1], 0)};
  for (const Tensor& sizes : op.all(1, 1)) offsets.push_back(offsets.back() + sizes * along);
  return offsets;
}

Tensor mirrored(const Op& op, const Tensor& x) {
  require_shape(op[1], {x.rank(), 2}, "the padding");
  const Dims numbers = op.constants(1);
  std::vector<std::pair<std::int64_t, std::int64_t>> cells(numbers.size() / 2);
  for (std::size_t axis = 0; axis < cells.size(); ++axis) {
    cells[axis] = {numbers[2 * axis], numbers[2 * axis + 1]};
  }
  return pad(x, cells, {op.text("mode") == "REFLECT" ? PadMode::reflect : PadMode::symmetric});
}

// The older op has a flag for each axis.
Values reversed(const Op& op) {
  Tensor x = op[0];
  if (op.is("Reverse")) require_shape(op[1], {unknown}, "the flags");
  const Dims axes =
      op.is("Reverse") ? integers_of(body(flatnonzero(op.constant(1)))) : op.constants(1);
  axis_flags(axes, known_rank(x));
  for (const std::int64_t axis : axes) x = flip(x, static_cast<int>(axis));
  return x;
}

Values rolled(const Op& op) {
  const Dims shifts = op.constants(1);
  const Dims axes = op.constants(2);
  if (shifts.size() != axes.size()) {
    fail("it has {} shifts for {} axes", shifts.size(), axes.size());
  }
  Tensor x = op[0];
  for (std::size_t i = 0; i < axes.size(); ++i) x = roll(x, shifts[i], small_integer(axes[i]));
  return x;
}

Values between_space_and_depth(const Op& op) {
  const Layout layout(op);
  return layout.out((op.is("SpaceToDepth") ? space_to_depth : depth_to_space)(
      layout.in(with_rank(op[0], 4)), op.integer("block_size")));
}

struct Blocks {
  explicit Blocks(const Op& op)
      : sizes(op.size() == 3 ? op.constants(1) : Dims(2, op.integer("block_size"))),
        spatial(static_cast<int>(sizes.size())),
        cells(pad(assumed(op.folded(-1), {spatial, 2}),
                  {{1, known_rank(op[0], spatial + 1) - spatial - 1}, {0, 0}})) {
    for (const std::int64_t size : sizes) PerAxis(size).expand(1);
    for (int axis = 0; axis < spatial; ++axis) order.push_back(2 * axis + 2);
    order.push_back(0);
    for (int axis = 0; axis < spatial; ++axis) order.push_back(2 * axis + 1);
    for (int axis = 2 * spatial + 1; axis < op[0].rank() + spatial; ++axis) order.push_back(axis);
  }

  Dims sizes;
  int spatial;
  Tensor cells;  // to add or cut, for every axis
  std::vector<int>
      order;  // from [batch, (blocks, place)..., rest] to [places..., batch, blocks..., rest]
};

Values to_batch(const Op& op) {
  const Blocks blocks(op);
  const Tensor x = padded(op[0], blocks.cells, tensor(0, op[0].dtype()));
  std::vector<Tensor> extents{extents_of(x, 0, 1)};
  for (int axis = 0; axis < blocks.spatial; ++axis) {
    extents.push_back(
        joined({divided_extent(x, axis + 1, blocks.sizes[axis]), blocks.sizes[axis]}));
  }
  extents.push_back(extents_of(x, blocks.spatial + 1));
  return merge_axes(transpose(reshape(x, concat(extents)), blocks.order), 0, blocks.spatial + 1);
}

Values from_batch(const Op& op) {
  const Blocks blocks(op);
  Tensor x = reshape(
      op[0], joined({integers(blocks.sizes), divided_extent(op[0], 0, Shape(blocks.sizes).size()),
                     extents_of(op[0], 1)}));
  x = transpose(x, argsort(tensor(blocks.order)));
  for (int axis = 1; axis <= blocks.spatial; ++axis) {
    const Tensor cut = cast(blocks.cells(axis), int64);
    x = split_sizes(merge_axes(x, axis, 2),
                    joined({checked(cut, cut >= 0, "a crop is negative")(0), -1, cut(1)}), axis)[1];
  }
  return x;
}

constexpr Rule array_table[] = {
    {"Shape VariableShape", [](const Op& op) { return sizes_of(op, op[0]); }},
    {"ShapeN",
     [](const Op& op) {
       std::vector<Tensor> shapes = op.all();
       for (Tensor& x : shapes) x = sizes_of(op, x);
       return shapes;
     }},
    {"Size",
     [](const Op& op) {
       return cast(op[0].dtype() == DType::variant ? tensor(1) : size_of(op[0]),
                   op.type("out_type", int32));
     }},
    {"Rank", [](const Op& op) { return cast(size_of(sizes_of(op, op[0])), int32); }},
    {"Reshape", [](const Op& op) { return reshape(op[0], sizes_at(op, 1)); }},
    {"ExpandDims", [](const Op& op) { return expand_dims(op[0], assumed(sizes_at(op, 1), {1})); }},
    {"Squeeze",
     [](const Op& op) {
       return op.integers("squeeze_dims").empty()
                  ? squeeze(op[0])
                  : squeeze(op[0], integers(op.integers("squeeze_dims")));
     }},
    {"Transpose ConjugateTranspose",
     [](const Op& op) { return transpose(op[0], sizes_at(op, 1)); }},
    {"InvertPermutation", inverse_permutation},
    {"BroadcastTo", [](const Op& op) { return broadcast_to(op[0], sizes_at(op, 1)); }},
    {"BroadcastArgs BroadcastGradientArgs", broadcast_arguments},
    {"Tile", [](const Op& op) { return tile(op[0], sizes_at(op, 1)); }},
    {"Fill", [](const Op& op) { return broadcast_to(assumed(op[1], {}), sizes_at(op, 0)); }},
    {"ZerosLike", zeros_for},
    {"OnesLike", [](const Op& op) { return filled_like(op[0], 1); }},
    {"Range", range_of},
    {"LinSpace", evenly_spaced},
    {"OneHot", one_hot_of},
    {"Pack", [](const Op& op) { return stack(op.all(), op.axis("axis", 0)); }},
    {"Unpack", unpacked},
    {"Concat", [](const Op& op) { return concat(op.all(1), op.constant_axis(0)); }},
    {"ConcatV2", [](const Op& op) { return concat(op.all(0, 1), op.constant_axis(-1)); }},
    {"ConcatOffset", concat_offsets},
    {"Split",
     [](const Op& op) { return split(op[1], op.count("num_split"), op.constant_axis(0)); }},
    {"SplitV",
     [](const Op& op) {
       return split_sizes(op[0], assumed(sizes_at(op, 1), {op.count("num_split")}),
                          op.constant_axis(2));
     }},
    {"Pad PadV2",
     [](const Op& op) {
       return padded(op[0], op.folded(1),
                     op.is("Pad") ? tensor(0, op[0].dtype()) : assumed(op[2], {}));
     }},
    {"MirrorPad", [](const Op& op) { return mirrored(op, op[0]); }},
    {"MirrorPadGrad",
     [](const Op& op) {
       return transposed_map([&](const Tensor& x) { return mirrored(op, x); },
                             shape_of(op[0]) - sum(cast(op.constant(1), int64), 1), op[0]);
     }},
    {"Reverse ReverseV2", reversed},
    {"ReverseSequence",
     [](const Op& op) {
       return reversed_along(op[0], op[1], op.axis("batch_dim", 0), op.axis("seq_dim"));
     }},
    {"Roll", rolled},
    {"SpaceToDepth DepthToSpace", between_space_and_depth},
    {"SpaceToBatch SpaceToBatchND", to_batch},
    {"BatchToSpace BatchToSpaceND", from_batch},
};

}  // namespace

std::span<const Rule> array_rules() { return array_table; }

}  // namespace reel::detail
