// Reductions, scans, segments and counts.
#include <cfloat>

#include <reel/counting.hpp>
#include <reel/segments.hpp>
#include <reel/statistics.hpp>

#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

template <Tensor (*function)(const Tensor&, const Axes&, bool)>
Values reduced(const Op& op) {
  return function(op[0], op.folded(1), op.flag("keep_dims"));
}

template <Tensor (*function)(const Tensor&, int)>
Values position_by(const Op& op) {
  return cast(function(op[0].dtype() == boolean ? cast(op[0], uint8) : op[0], op.constant_axis(1)),
              op.type("output_type", int64));
}

template <Tensor (*function)(const Tensor&, int, const CumulativeOptions&)>
Values scanned(const Op& op) {
  return function(op[0], op.constant_axis(1), {op.flag("exclusive"), op.flag("reverse")});
}

bool names(const Op& op, std::string_view part) {
  return op.node().op().find(part) != std::string::npos;
}

// The end of the finite numbers, with which a maximum or a minimum starts.
Tensor finite_extreme(DType dtype, bool lowest) {
  if (!is_floating(dtype)) return lowest ? max(zeros({0}, dtype)) : min(zeros({0}, dtype));
  const double largest = dtype == float16    ? 65504
                         : dtype == bfloat16 ? 0x1.FEp127
                         : dtype == float32  ? FLT_MAX
                                             : DBL_MAX;
  return tensor(lowest ? -largest : largest, dtype);
}

// Rows with a negative id go to one more segment, which is dropped.
Values unsorted_segments(const Op& op) {
  const Tensor count = count_at(op, 2);
  const int axes = known_rank(op[1]);
  const Tensor ids = cast(with_shape(op[1], extents_of(op[0], 0, axes), "the ids"), int64);
  const Tensor kept = checked(where(ids < 0, count, ids), all(ids < count) & (count >= 0),
                              "the count is negative, or an id is past it");
  const bool sums = names(op, "Sum");
  const Tensor start =
      sums ? tensor(0, op[0].dtype()) : finite_extreme(op[0].dtype(), names(op, "Max"));
  const Tensor all_rows =
      scatter(broadcast_to(start, joined({count + 1, extents_of(op[0], axes)})), kept, op[0],
              sums               ? Combine::add
              : names(op, "Max") ? Combine::max
                                 : Combine::min);
  return all_rows(Slice{.stop = -1});
}

// What the sum of each segment is divided by, in a shape that broadcasts against rows of `like`.
Tensor segment_divisors(const Op& op, const Tensor& ids, const Tensor& count, const Tensor& like) {
  const Tensor members =
      cast(maximum(segment_sum(filled(shape_of(ids), 1, int64), ids, count), 1), like.dtype());
  return with_trailing_axes(names(op, "SqrtN") ? sqrt(members) : members, known_rank(like, 1) - 1);
}

// An empty segment gives 0.
Tensor sorted_segments(const Op& op, const Tensor& x, const Tensor& given, Tensor count) {
  const Tensor listed = cast(with_rank(given, 1, "the ids"), int64);
  const Tensor ids = checked(listed, listed(Slice{1}) >= listed(Slice{.stop = -1}),
                             "the ids are not in ascending order");
  if (!count.defined()) count = maximum(max(ids), -1) + 1;
  if (names(op, "Max") || names(op, "Min")) {
    const Tensor present = with_trailing_axes(isin(arange(count), ids), known_rank(x, 1) - 1);
    return where(present,
                 names(op, "Max") ? segment_max(x, ids, count) : segment_min(x, ids, count), 0);
  }
  Tensor sums = segment_sum(x, ids, count);
  if (names(op, "Sum")) return sums;
  const Tensor divisors = segment_divisors(op, ids, count, x);
  return is_integer(x.dtype()) ? trunc_divide(sums, divisors) : sums / divisors;
}

Values sparse_segments_gradient(const Op& op) {
  const Tensor shares =
      names(op, "Sum") ? op[0] : op[0] / segment_divisors(op, op[2], extent_of(op[0], 0), op[0]);
  return segment_sum(gather(shares, op[2]), op[1], count_at(op, 3));
}

Values in_order_of_appearance(const Op& op) {
  const Unique found = unique(with_rank(op[0], 1));
  const Tensor order = argsort(found.first);
  const DType index = op.type("out_idx", int32);
  Values values{gather(found.values, order), cast(gather(argsort(order), found.inverse), index)};
  values[0].is_distinct = true;
  if (op.is("UniqueWithCounts")) values.emplace_back(cast(gather(found.counts, order), index));
  return values;
}

Values largest_elements(const Op& op) {
  const TopK found = top_k(
      op[0], op.is("TopK") ? op.integer("k") : assumed(op.constant(1), {}).item<std::int64_t>());
  return {found.values, cast(found.indices, op.type("index_type", int32))};
}

Values counts_below_size(const Op& op) {
  const Tensor size = count_at(op, 1);
  const Tensor ids = reshape(cast(op[0], int64), {-1});
  if (op[2].size() == unknown) fail("it is not known whether there are weights");
  const Tensor weights =
      op[2].size() == 0 ? filled(shape_of(ids), 1, op[2].dtype()) : reshape(op[2], {-1});
  return segment_sum(weights, minimum(ids, size), size + 1)(Slice{.stop = -1});
}

// Values outside the range count in the bins at its ends.
Values fixed_width_histogram(const Op& op) {
  const Tensor bins = count_at(op, 2);
  const Tensor range = cast(assumed(op[1], {2}), float64);
  const Tensor step = checked(range(1) - range(0), (range(0) < range(1)) & (bins > 0),
                              "the range or the bins are empty") /
                      cast(bins, float64);
  const Tensor ids =
      clip(cast((cast(reshape(op[0], {-1}), float64) - range(0)) / step, int64), 0, bins - 1);
  return segment_sum(filled(shape_of(ids), 1, op.type("dtype", int32)), ids, bins);
}

Values list_difference(const Op& op) {
  const Tensor kept = flatnonzero(~isin(with_rank(op[0], 1), with_rank(op[1], 1)));
  return {gather(op[0], kept), cast(kept, op.type("out_idx", int32))};
}

// On the sets along the last axis, giving the indices, values and shape of a sparse tensor.
Values set_operation(const Op& op) {
  known_rank(op[0], 2);
  const Tensor candidates = sort(concat({op[0], op[1]}, -1));
  const auto among = [&](const Tensor& set) {
    return any(expand_dims(candidates, -1) == expand_dims(set, -2), -1);
  };
  const std::string_view kind = op.text("set_operation");
  const Tensor in_a = among(op[0]);
  const Tensor in_b = among(op[1]);
  const Tensor wanted = kind == "a-b"     ? in_a & ~in_b
                        : kind == "b-a"   ? in_b & ~in_a
                        : kind == "union" ? in_a | in_b
                                          : in_a & in_b;
  const Tensor kept =
      wanted & with_slice(candidates != roll(candidates, 1, -1), {ellipsis, Slice{0, 1}}, true);
  const Tensor places = argwhere(kept);
  const Tensor ranks = cumsum(cast(kept, int64), -1);
  return {
      concat({places(Slice{}, Slice{.stop = -1}), expand_dims(gather_nd(ranks, places) - 1, 1)}, 1),
      gather_nd(candidates, places), joined({extents_of(kept, 0, -1), maximum(max(ranks), 0)})};
}

constexpr Rule reduction_table[] = {
    {"Sum", reduced<sum>},
    {"Mean", reduced<mean>},
    {"Max", reduced<max>},
    {"Min", reduced<min>},
    {"All", reduced<all>},
    {"Any", reduced<any>},
    // Its gradient needs to know the axes.
    {"Prod", [](const Op& op) { return prod(op[0], op.constant(1), op.flag("keep_dims")); }},
    {"EuclideanNorm", reduced<norm>},
    {"L2Loss",
     [](const Op& op) {
       return in_floats("L2Loss", op[0], [](const Tensor& x) { return sum(square(x)) * 0.5; });
     }},
    {"ArgMax", position_by<argmax>},
    {"ArgMin", position_by<argmin>},
    {"Cumsum", scanned<cumsum>},
    {"Cumprod", scanned<cumprod>},
    {"UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin", unsorted_segments},
    {"SegmentSum SegmentMean SegmentMax SegmentMin",
     [](const Op& op) { return sorted_segments(op, op[0], op[1], {}); }},
    {"SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN",
     [](const Op& op) { return sorted_segments(op, gather(op[0], op[1]), op[2], {}); }},
    {"SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments "
     "SparseSegmentSqrtNWithNumSegments",
     [](const Op& op) {
       return sorted_segments(op, gather(op[0], op[1]), op[2], count_at(op, 3));
     }},
    {"SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad", sparse_segments_gradient},
    {"Unique UniqueWithCounts", in_order_of_appearance},
    {"TopK TopKV2", largest_elements},
    {"InTopK InTopKV2",
     [](const Op& op) {
       // TensorFlow counts no hit in a row with an infinity.
       const Tensor scores = with_rank(op[0], 2);
       return in_top_k(scores, op[1], op.is("InTopK") ? op.integer("k") : op.constant_axis(2)) &
              all(isfinite(scores), -1);
     }},
    {"LowerBound UpperBound",
     [](const Op& op) {
       return cast(
           searchsorted(with_rank(op[0], 2), op[1], op.is("LowerBound") ? Side::left : Side::right),
           op.type("out_type", int32));
     }},
    {"Bincount", counts_below_size},
    {"HistogramFixedWidth", fixed_width_histogram},
    {"ListDiff", list_difference},
    {"DenseToDenseSetOperation", set_operation},
};

}  // namespace

std::span<const Rule> reduction_rules() { return reduction_table; }

}  // namespace reel::detail
