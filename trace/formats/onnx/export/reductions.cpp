// Reductions, scans and sorting.
#include <cfloat>
#include <cmath>
#include <numeric>

#include "trace/formats/onnx/export/rules.hpp"

namespace reel::detail::onnx::exporting {
namespace {

// In the layout that `x` is held in.
Tensor reduced_over(std::string_view op, const Tensor& x, const Dims& axes, const Spec& output,
                    bool keepdims) {
  if (axes.empty()) return x;
  const Layout layout(x);
  Dims held;
  for (const std::int64_t axis : axes) {
    // ONNX Runtime overlooks negative axes of an empty tensor.
    held.push_back(layout.axis(x.rank() == unknown ? axis : checked_axis(axis, x.rank())));
  }
  Layout after = layout;
  if (!keepdims) after.order = {};
  for (const std::int64_t axis : keepdims ? Dims() : layout.order) {
    if (std::ranges::count(held, axis) != 0) continue;
    after.order.push_back(axis -
                          std::ranges::count_if(held, [&](auto gone) { return gone < axis; }));
  }
  return after.from_base(
      emit(op, {layout.base, integers(held)}, after.to_base(output), {{"keepdims", keepdims}}));
}

// Of `values`, over the axes that the call names.
Tensor reduced(std::string_view op, const Site& x, const Tensor& values) {
  const bool keepdims = x.as<ReduceAttributes>().keepdims;
  const Spec output{values.dtype(), x.out().shape};
  if (x.in.size() == 1) return emit(op, {Layout(values).base}, output, {{"keepdims", keepdims}});
  if (x[1].has_value()) return reduced_over(op, values, integers_of(body(x[1])), output, keepdims);
  return emit(op, {values, as_vector(x[1])}, output,
              {{"keepdims", keepdims}, {"noop_with_empty_axes", true}});
}

// ONNX Runtime takes the mean of nothing for 0.
Tensor mean_of(const Site& x) {
  Tensor average = reduced("ReduceMean", x, x[0]);
  const std::optional<Dims> axes = x.in.size() > 1 ? known_integers(x[1]) : std::nullopt;
  const auto is_filled = [&](std::int64_t axis) {
    return x[0].shape()[static_cast<int>(axis)] > 0;
  };
  if (x[0].size() > 0 || !is_floating(x.out().dtype) ||
      (axes && std::ranges::all_of(*axes, is_filled)))
    return average;
  return average + cast(0 / cast(size_of(x[0]), float32), x.out().dtype);
}

// ONNX does not say that a NaN wins, nor what the extreme of nothing is in a narrower type.
Tensor extreme_of(const Site& x) {
  const std::string_view op = &x.primitive == &max_op ? "ReduceMax" : "ReduceMin";
  const DType dtype = x.out().dtype;
  if (dtype == uint64) return reduced(op, x, x[0] ^ top_bit) ^ top_bit;
  if (is_floating(dtype)) {
    if (builder().assumes_finite) return reduced(op, x, x[0]);
    return where(reduced("ReduceMax", x, cast(isnan(x[0]), int32)) > 0, NAN, reduced(op, x, x[0]));
  }
  if (dtype == int32 || dtype == int64) return reduced(op, x, x[0]);
  const Tensor ends = cast(cast(tensor({-INFINITY, INFINITY}), dtype), int64);
  return cast(clip(reduced(op, x, cast(x[0], int64)), ends(0), ends(1)), dtype);
}

// Which axes were broadcast may be known only in a run.
Tensor summed_to_shape(const Site& x) {
  const Shape& target = x.out().shape;
  const Tensor sizes = as_vector(x[1]);
  const int added = x[0].rank() - target.rank();
  Dims axes;
  bool is_known = x[0].rank() != unknown && target.has_rank();
  for (int axis = 0; is_known && axis < x[0].rank(); ++axis) {
    const bool is_one = x[0].shape()[axis] == 1;
    if (axis < added || (target[axis - added] == 1 && !is_one)) axes.push_back(axis);
    is_known = axis < added || is_one || target[axis - added] != unknown;
  }
  if (is_known) return reshape(sum(x[0], integers(axes), true), sizes);
  const Tensor ones = filled(joined({size_of(shape_of(x[0])) - size_of(sizes)}), 1, int64);
  const Tensor repeated = emit("NonZero", {concat({ones, sizes}) == 1}, {int64, {1, unknown}});
  return reshape(sum(x[0], reshape(repeated, {-1}), true), sizes);
}

// Numbers in the order of reel's, in which NaN lies above infinity.
Tensor order_key(const Tensor& x) {
  if (x.dtype() == uint64) return cast(x ^ top_bit, int64);
  return is_floating(x.dtype()) ? where(isnan(x), INFINITY, minimum(cast(x, float64), DBL_MAX)) : x;
}

// A NaN wins either way.
Tensor extreme_position(const Site& x) {
  const bool is_least = &x.primitive == &argmin_op;
  const bool is_float = is_floating(x[0].dtype());
  const int axis = x.as<AxisAttributes>().axis;
  return emit(is_least && !is_float ? "ArgMin" : "ArgMax",
              {order_key(is_least && is_float ? -x[0] : x[0])}, x.out(),
              {{"axis", x[0].rank() == unknown ? axis : checked_axis(axis, x[0].rank())},
               {"keepdims", false}});
}

Tensor ranked_positions(const Site& x) {
  const auto& [count, descending] = x.as<RankingAttributes>();
  const Tensor key = order_key(x[0]);
  return emit_all("TopK", {key, joined({count ? tensor(*count) : extent_of(key, -1)})},
                  {{key.dtype(), x.out().shape}, x.out()}, {{"largest", descending}})[1];
}

// A binary search of all rows at once, with steps that halve.
Tensor sorted_search(const Site& x) {
  const Tensor length = extent_of(x[0], -1);
  const bool has_rows = known_rank(x[0], 1) > 1;
  const Tensor values = order_key(has_rows ? x[1] : reshape(x[1], {-1}));
  const Tensor sorted = order_key(x[0]);
  const Tensor powers = left_shift(tensor(1, int64), arange(0, 62, 1, int64));
  const Tensor passes = sum(cast(powers <= length, int64));
  const auto halve = [&](const Tensor& pass, const Tensors& carried) -> Pass {
    const Tensor next = carried[0] + gather(powers, passes - 1 - pass);
    const Tensor last = emit("GatherElements", {sorted, minimum(next, length) - 1}, spec_of(values),
                             {{"axis", -1}});
    const Tensor is_before = x.as<SearchAttributes>().past_equals ? last <= values : last < values;
    return {{where(is_before & (next <= length), next, carried[0])}};
  };
  return reshape(emit_loop(passes, {filled(shape_of(values), 0, int64)}, halve)[0], shape_of(x[1]));
}

Tensor running_sum(const Site& x) {
  const auto [axis, exclusive, reverse] = x.as<ScanAttributes>();
  return emit("CumSum", {x[0], tensor(axis, int64)}, x.out(),
              {{"exclusive", exclusive}, {"reverse", reverse}});
}

// y[0] is `first`, and y[i + 1] = factors[i] y[i] + terms[i], if there are terms.
Tensor recurrence_of(const Tensor& factors, const Tensor& terms, int first,
                     const ScanAttributes& along) {
  std::vector<int> order(known_rank(factors, 1));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[checked_axis(along.axis, factors.rank())]);
  const DType wide = computed_as(factors.dtype());
  const auto arranged = [&](const Tensor& t) {
    const Tensor moved = settled(transpose(cast(t, wide), order));
    return along.reverse ? flip(moved, 0) : moved;
  };
  const Tensor a = arranged(factors);
  const Tensor b = terms.defined() ? arranged(terms) : Tensor();
  const auto step = [&](const Tensor& i, const Tensors& carried) -> Pass {
    const Tensor next = add_present(gather(a, i) * carried[0], b.defined() ? gather(b, i) : b);
    return {{next}, {carried[0]}};
  };
  const Tensor all = reshape(
      emit_loop(extent_of(a, 0), {filled(extents_of(a, 1), first, wide)}, step)[1], shape_of(a));
  return cast(transpose(along.reverse ? flip(all, 0) : all, order), factors.dtype());
}

Tensor running_product(const Site& x) {
  const Tensor earlier = recurrence_of(x[0], {}, 1, x.as<ScanAttributes>());
  return x.as<ScanAttributes>().exclusive ? earlier : earlier * x[0];
}

}  // namespace

ExportRules reduction_exports() {
  return {
      {sum_op, [](const Site& x) { return reduced("ReduceSum", x, x[0]); }},
      {mean_op, mean_of},
      {prod_op, [](const Site& x) { return reduced("ReduceProd", x, x[0]); }},
      {max_op, extreme_of},
      {min_op, extreme_of},
      {sum_to_op, summed_to_shape},
      {argmax_op, extreme_position},
      {argmin_op, extreme_position},
      {ranking_op, ranked_positions},
      {searchsorted_op, sorted_search},
      {cumsum_op, running_sum},
      {cumprod_op, running_product},
      {recurrence_op,
       [](const Site& x) { return recurrence_of(x[0], x[1], 0, x.as<ScanAttributes>()); }},
  };
}

}  // namespace reel::detail::onnx::exporting
