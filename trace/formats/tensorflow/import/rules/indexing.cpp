// Slices, gathers and scatters.
#include <reel/segments.hpp>

#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

// A size of -1 reaches the end.
Values box_of(const Op& op) {
  const Tensor asked = assumed(sizes_at(op, 2), {op[0].rank()});
  const std::int64_t rank = std::max(asked.size(), sizes_at(op, 1).size());
  if (rank == unknown) fail("the rank must be known");
  const Tensor x = with_rank(op[0], rank);
  const Tensor begin = assumed(sizes_at(op, 1), {rank});
  const Tensor end = where(asked == -1, shape_of(x), begin + asked);
  const Tensor stop = checked(end, (begin >= 0) & (begin <= end) & (end <= shape_of(x)),
                              "the slice does not lie within the input");
  SliceAttributes box;
  box.items.resize(rank, {SliceAttributes::Kind::range, true, true});
  const Tensor result =
      apply(slice_op, {x, reshape(stack({begin, stop, ones({rank}, int64)}, 1), {3 * rank})}, box);

  Shape known = unchecked_shape_from(asked);
  for (int axis = 0; axis < known.rank() && asked.has_value() && begin.has_value(); ++axis) {
    if (known[axis] == -1 && x.shape()[axis] != unknown) {
      known.set(axis, x.shape()[axis] - begin(axis).item<std::int64_t>());
    }
  }
  return assumed(result, known);
}

// With `batch_dims`, each item of a batch has indices of its own.
Tensor gathered(const Op& op, int axis) {
  const int given = op.axis("batch_dims", 0);
  if (given == 0) return gather(op[0], op[1], axis);
  const int batch = given < 0 ? given + known_rank(op[1]) : given;
  const int along = checked_axis(axis, known_rank(op[0]));
  if (batch < 0 || batch > along || batch > known_rank(op[1])) {
    fail("batch_dims cannot be {}", given);
  }
  const Tensor extent = extent_of(op[0], along);
  const Tensor items = extents_of(op[0], 0, batch);
  const Tensor indices =
      in_range(with_shape(op[1], joined({items, extents_of(op[1], batch)}), "the indices"), extent,
               Negatives::refused);
  const Tensor starts =
      with_trailing_axes(reshape(arange(prod(items)) * extent, items), op[1].rank() - batch);
  Tensor result =
      gather(merge_axes(moved_axis(op[0], along, batch), 0, batch + 1), indices + starts);
  for (int i = 0; i < along - batch; ++i) result = moved_axis(result, op[1].rank() + i, batch + i);
  return result;
}

bool ignores_bad_indices(const Op& op) { return op.text("bad_indices_policy", "") == "IGNORE"; }

// For each row of coordinates, whether it lies within `x`.
Tensor lie_within(const Tensor& indices, const Tensor& x) {
  const Tensor places = cast(indices, int64);
  return all((places >= 0) & (places < gather(shape_of(x), arange(extent_of(indices, -1)))), -1);
}

Values gathered_at(const Op& op) {
  if (!ignores_bad_indices(op)) return gather_nd(op[0], op[1]);
  const Tensor inside = lie_within(op[1], op[0]);
  const Tensor found = gather_nd(op[0], where(expand_dims(inside, -1), op[1], 0));
  return where(with_trailing_axes(inside, known_rank(found) - known_rank(inside)), found, 0);
}

// A vector of indices holds one coordinate each.
Tensor scattered_at(const Op& op, const Tensor& x, const Tensor& indices, const Tensor& updates,
                    Combine combine) {
  return scattered_by(op, x,
                      known_rank(indices, 1) == 1 && updates.rank() == x.rank() && x.rank() > 0 &&
                              indices.size() != x.rank()
                          ? expand_dims(indices, 1)
                          : indices,
                      updates, combine);
}

Values densified(const Op& op) {
  const Tensor sizes = sizes_at(op, 1);
  const Tensor indices =
      known_rank(op[0]) == 2 ? assumed(op[0], {unknown, sizes.size()}) : reshape(op[0], {-1, 1});
  return scatter_nd(broadcast_to(assumed(op[3], {}), sizes), indices,
                    broadcast_to(op[2], extents_of(indices, 0, 1)));
}

Values sparse_times_dense(const Op& op) {
  const int row = op.flag("adjoint_a") ? 1 : 0;
  const Tensor indices = assumed(op[0], {unknown, 2});
  const Tensor sizes = sizes_at(op, 2);
  const Tensor given = with_rank(op[3], 2);
  const Tensor b = op.flag("adjoint_b") ? transpose(given) : given;
  const Tensor rows =
      gather(with_shape(b, joined({sizes(1 - row), extent_of(b, 1)}), "the dense matrix"),
             indices(Slice{}, 1 - row));
  return segment_sum(rows * expand_dims(op[1], 1), indices(Slice{}, row), sizes(row));
}

constexpr Rule indexing_table[] = {
    {"Slice", box_of},
    {"StridedSlice",
     [](const Op& op) {
       const auto [slice, numbers] = strided_slice_at(op, 1);
       return apply(slice_op, {op[0], numbers}, slice);
     }},
    {"StridedSliceGrad",
     [](const Op& op) {
       const auto [slice, numbers] = strided_slice_at(op, 1);
       return apply(slice_update_op, {filled(sizes_at(op, 0), 0, op[4].dtype()), numbers, op[4]},
                    slice);
     }},
    {"TensorStridedSliceUpdate",
     [](const Op& op) {
       const auto [slice, numbers] = strided_slice_at(op, 1);
       return apply(slice_update_op, {op[0], numbers, op[4]}, slice);
     }},
    {"Gather ResourceGather", [](const Op& op) { return gathered(op, op.axis("batch_dims", 0)); }},
    {"GatherV2", [](const Op& op) { return gathered(op, op.constant_axis(2)); }},
    {"GatherNd ResourceGatherNd", gathered_at},
    {"ScatterNd",
     [](const Op& op) {
       return scattered_at(op, filled(sizes_at(op, 2), 0, op[1].dtype()), op[0], op[1],
                           Combine::add);
     }},
    {"TensorScatterUpdate",
     [](const Op& op) { return scattered_at(op, op[0], op[1], op[2], Combine::replace); }},
    {"TensorScatterAdd ScatterNdNonAliasingAdd",
     [](const Op& op) { return scattered_at(op, op[0], op[1], op[2], Combine::add); }},
    {"TensorScatterSub",
     [](const Op& op) { return scattered_at(op, op[0], op[1], -op[2], Combine::add); }},
    {"TensorScatterMax",
     [](const Op& op) { return scattered_at(op, op[0], op[1], op[2], Combine::max); }},
    {"TensorScatterMin",
     [](const Op& op) { return scattered_at(op, op[0], op[1], op[2], Combine::min); }},
    {"SparseToDense", densified},
    {"SparseTensorDenseMatMul", sparse_times_dense},
    {"Where", [](const Op& op) { return argwhere(op[0]); }},
    {"DynamicPartition",
     [](const Op& op) { return partition(op[0], op[1], op.count("num_partitions")); }},
    {"DynamicStitch ParallelDynamicStitch",
     [](const Op& op) { return stitch(op.all(0, op.size() / 2), op.all(op.size() / 2)); }},
};

}  // namespace

Tensor scattered_by(const Op& op, const Tensor& x, const Tensor& indices, const Tensor& updates,
                    Combine combine) {
  if (!ignores_bad_indices(op)) return scatter_nd(x, indices, updates, combine);
  const Tensor inside = lie_within(indices, x)(newaxis);
  return scatter_nd(x, indices(newaxis)(inside), updates(newaxis)(inside), combine);
}

std::pair<SliceAttributes, Tensor> strided_slice_at(const Op& op, int first) {
  using Kind = SliceAttributes::Kind;
  constexpr std::int64_t most_items = 32;
  const Tensor triples =
      stack({sizes_at(op, first), sizes_at(op, first + 1), sizes_at(op, first + 2)}, 1);
  const std::int64_t count = triples.shape()[0];
  if (count == unknown || count > most_items) {
    fail("it needs a known number of indices, at most {}", most_items);
  }
  SliceAttributes slice;
  for (int i = 0; i < count; ++i) {
    const auto has = [&](std::string_view mask) { return (op.integer(mask, 0) >> i & 1) != 0; };
    const Kind kind = has("ellipsis_mask")      ? Kind::ellipsis
                      : has("new_axis_mask")    ? Kind::new_axis
                      : has("shrink_axis_mask") ? Kind::position
                                                : Kind::range;
    slice.items.push_back({kind, !has("begin_mask"), !has("end_mask")});
  }
  return {slice, reshape(triples, {3 * count})};
}

std::span<const Rule> indexing_rules() { return indexing_table; }

}  // namespace reel::detail
