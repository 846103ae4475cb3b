// Reading and writing at positions, and finding them.
#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

Tensor positions_on(const Tensor& x, int axis, const Tensor& indices) {
  return in_range(indices, extent_of(x, axis), Negatives::from_the_end);
}

Values gathered(const Op& op) {
  const Tensor x = op[0];
  const int axis = op.axis(0);
  if (op[1].rank() != 0 || !op[1].has_value() || x.rank() == unknown) {
    return Value(gather(x, positions_on(x, axis, op[1]), axis), op.value(0).type());
  }
  // One position is a view.
  std::vector<Index> indices(checked_axis(axis, x.rank()), Slice{});
  indices.emplace_back(op.constants(1)[0]);
  return Value(x(indices), op.value(0).type());
}

// Where in the flattened `x` each of `indices` points, which replace its own position on `axis`.
Tensor element_offsets(const Tensor& x, const Tensor& indices, int given_axis) {
  const int rank = known_rank(x, 1);
  const int axis = checked_axis(given_axis, rank);
  Tensor offsets = tensor(0, int64);
  for (int each = 0; each < rank; ++each) {
    const Tensor own = each == axis
                           ? with_rank(indices, rank, "the indices")
                           : with_trailing_axes(arange(extent_of(indices, each)), rank - each - 1);
    offsets = offsets * extent_of(x, each) + positions_on(x, each, own);
  }
  return offsets;
}

// The same for coordinates on the axes after the first `batch`, which are then made one.
std::pair<Tensor, Tensor> rows_and_offsets(const Tensor& x, const Tensor& indices, int batch) {
  const int rank = known_rank(indices, 1);
  const int depth = small_integer(known_extent(indices, -1));
  if (batch < 0 || batch >= rank || depth > known_rank(x) - batch) {
    fail("the indices, {}, do not fit {}", describe(indices), describe(x));
  }
  Tensor offsets = filled(extents_of(indices, 0, -1), 0, int64);
  for (int axis = 0; axis < batch + depth; ++axis) {
    const Tensor own = axis < batch
                           ? with_trailing_axes(arange(extent_of(indices, axis)), rank - axis - 2)
                           : indices(ellipsis, axis - batch);
    offsets = offsets * extent_of(x, axis) + positions_on(x, axis, own);
  }
  return {merge_axes(x, 0, batch + depth), offsets};
}

Tensor scattered(const Op& op, const Tensor& rows, const Tensor& offsets, const Tensor& updates) {
  constexpr Combine ways[] = {Combine::replace, Combine::add, Combine::max, Combine::min};
  const int way = op.choice("reduction", "none add max min mean mul");
  const auto combined = [&](const Tensor& x, const Tensor& values, Combine combine) {
    return reshape(scatter(x, offsets, values, combine), shape_of(op[0]));
  };
  if (way < std::ssize(ways) && rows.dtype() == boolean && way > 0) {
    return combined(cast(rows, uint8), cast(updates, uint8),
                    way == 3 ? Combine::min : Combine::max) != 0;
  }
  if (way < std::ssize(ways)) return combined(rows, updates, ways[way]);
  if (way == std::ssize(ways)) {
    const DType wide = is_floating(rows.dtype()) ? float64
                       : rows.dtype() == uint64  ? uint64
                                                 : int64;
    const Tensor sums = combined(cast(rows, wide), cast(updates, wide), Combine::add);
    const Tensor counts =
        combined(ones(shape_of(rows), wide), ones(shape_of(updates), wide), Combine::add);
    return cast(wide == float64 ? sums / counts : floor_divide(sums, counts), rows.dtype());
  }
  const auto multiply_row = [](const Tensor& all, const std::pair<Tensor, Tensor>& update) {
    return assumed(scatter(all, update.first, gather(all, update.first) * update.second),
                   all.shape());
  };
  const std::pair each(flatten(offsets, 0), merge_axes(updates, 0, known_rank(offsets)));
  return reshape(foldl(multiply_row, each, rows), shape_of(op[0]));
}

Values written_to_cache(const Op& op) {
  const int axis = checked_axis(op.axis(-2), known_rank(op[0]));
  if (axis == 0) fail<BadGraph>("its axis cannot be the batch's");
  const Tensor cache = moved_axis(op[0], axis, 1);
  const Tensor capacity = extent_of(cache, 1);
  Tensor positions = arange(extent_of(op[1], axis));
  if (op.has(2)) positions = positions + expand_dims(op[2], 1);
  if (op.choice("mode", "linear circular") == 1) positions = mod(positions, capacity);
  const Tensor offsets = expand_dims(arange(extent_of(cache, 0)) * capacity, 1) +
                         in_range(positions, capacity, Negatives::refused);
  const Tensor rows = scatter(merge_axes(cache, 0, 2), offsets, moved_axis(op[1], axis, 1));
  return moved_axis(reshape(rows, shape_of(cache)), 1, axis);
}

Values compressed(const Op& op) {
  const Tensor kept = flatnonzero(op[1]);
  return op.find("axis") != nullptr ? gather(op[0], kept, op.axis())
                                    : gather(reshape(op[0], {-1}), kept);
}

Values one_hot_for(const Op& op) {
  const Tensor depth = cast(as_scalar(op[1]), int64);
  const Tensor given = cast(op[0], int64);
  const Tensor indices = op.opset() < 11 ? given : where(given < 0, given + depth, given);
  const Tensor values = assumed(op[2], {2});
  return one_hot_along(indices, depth, op.axis(-1), values(1), values(0));
}

Values best(const Op& op) {
  const int axis = op.axis(-1);
  const Tensor x = moved_axis(op[0], axis, -1);
  const std::int64_t count =
      op.opset() < 10 ? op.integer("k") : op.constant(1).item<std::int64_t>();
  op.find("sorted");
  // Inverting turns the order of integers round with no overflow.
  const Tensor keys = op.flag("largest", true) ? x : is_integer(x.dtype()) ? ~x : -x;
  const Tensor indices = top_k(keys, count).indices;
  return {moved_axis(take_along_axis(x, indices), -1, axis), moved_axis(indices, -1, axis)};
}

// A number for each slice along the first axis, in their lexicographic order.
Tensor ranks_of_rows(const Tensor& x) {
  const Tensor columns = merge_axes(x, 1, x.rank() - 1);
  Tensor ranks = zeros({x.shape()[0]}, int64);
  for (std::int64_t column = 0; column < columns.shape()[1] && x.size() > 0; ++column) {
    ranks = unique(ranks * x.shape()[0] + unique(columns(Slice{}, column)).inverse).inverse;
  }
  return ranks;
}

Values distinct(const Op& op) {
  const bool has_axis = op.find("axis") != nullptr;
  const bool is_sorted = op.flag("sorted", true);
  const Tensor x = has_axis ? op[0] : reshape(op[0], {-1});
  Unique found = unique(has_axis ? ranks_of_rows(moved_axis(on_host(op, 0), op.axis(), 0)) : x);
  if (!is_sorted) {
    const Tensor order = argsort(found.first);
    found = {{},
             gather(found.first, order),
             gather(argsort(order), found.inverse),
             gather(found.counts, order)};
  }
  return {gather(x, found.first, op.axis(0)), found.first, found.inverse, found.counts};
}

constexpr Rule indexing_table[] = {
    {"Gather", gathered},
    {"GatherElements",
     [](const Op& op) {
       return gather(reshape(op[0], {-1}), element_offsets(op[0], op[1], op.axis(0)));
     },
     "0~"},
    {"GatherND",
     [](const Op& op) {
       const auto [rows, offsets] = rows_and_offsets(op[0], op[1], op.axis(0, "batch_dims"));
       return gather(rows, offsets);
     }},
    {"Scatter ScatterElements",
     [](const Op& op) {
       return scattered(op, reshape(op[0], {-1}), element_offsets(op[0], op[1], op.axis(0)), op[2]);
     },
     "0~"},
    {"ScatterND",
     [](const Op& op) {
       const auto [rows, offsets] = rows_and_offsets(op[0], op[1], 0);
       return scattered(op, rows, offsets, op[2]);
     },
     "0~"},
    {"TensorScatter", written_to_cache, "0~"},
    {"Compress", compressed},
    {"NonZero", [](const Op& op) { return transpose(argwhere(op[0]), {1, 0}); }, "int64"},
    {"OneHot", one_hot_for, "2"},
    {"TopK", best, "0~ int64~"},
    {"Unique", distinct, "0 int64"},
};

}  // namespace

std::span<const Rule> indexing_rules() { return indexing_table; }

}  // namespace reel::detail::onnx
