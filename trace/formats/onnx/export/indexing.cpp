// Slices, gathers and scatters.
#include <cmath>

#include "trace/formats/onnx/export/rules.hpp"
#include "trace/formats/simpler_ops.hpp"

namespace reel::detail::onnx::exporting {
namespace {

using Kind = SliceAttributes::Kind;

// For each item of an index expression, its axis among those of the items that `counts`. After an
// ellipsis they count from the end, so no rank is needed.
template <class Counts>
Dims axes_of_items(const SliceAttributes& slice, const Counts& counts) {
  Dims axes;
  std::int64_t next = 0;
  for (const auto* item = slice.items.begin(); item != slice.items.end(); ++item) {
    axes.push_back(next);
    if (item->kind == Kind::ellipsis) {
      next = -std::count_if(item + 1, slice.items.end(),
                            [&](auto later) { return counts(later.kind); });
    } else if (counts(item->kind)) {
      ++next;
    }
  }
  return axes;
}

// ONNX's Slice of the ranges, which leaves the rank as it is.
Tensor within_ranges(const Tensor& x, const SliceAttributes& slice, const Tensor& numbers,
                     const Dims& axes) {
  const Layout layout(x);
  std::array<std::vector<Tensor>, 3> bounds;
  Dims held;
  Shape shape = x.shape();
  for (int i = 0; i < std::ssize(slice.items); ++i) {
    const auto [kind, has_start, has_stop] = slice.items[i];
    const Tensor step = numbers(3 * i + 2);
    if (kind != Kind::range ||
        (!has_start && !has_stop && step.has_value() && step.item<std::int64_t>() == 1)) {
      continue;
    }
    const Tensor far = where(step > 0, tensor(INT64_MAX), INT64_MIN);
    bounds[0].push_back(has_start ? numbers(3 * i) : where(step > 0, tensor(0, int64), -1));
    bounds[1].push_back(has_stop ? numbers(3 * i + 1) : far);
    bounds[2].push_back(step);
    held.push_back(layout.axis(axes[i]));
    shape.set(static_cast<int>(axes[i]), unknown);
  }
  if (held.empty()) return x;
  return layout.from_base(emit(
      "Slice", {layout.base, stack(bounds[0]), stack(bounds[1]), integers(held), stack(bounds[2])},
      layout.to_base(Spec{x.dtype(), shape})));
}

Tensor sliced(const Site& x) {
  const auto& slice = x.as<SliceAttributes>();
  const Dims before = axes_of_items(slice, [](Kind kind) { return kind != Kind::new_axis; });
  const Dims after = axes_of_items(slice, [](Kind kind) { return kind != Kind::position; });
  const Tensor numbers = cast(x[1], int64);
  Tensor part = within_ranges(x[0], slice, numbers, before);
  // Taking a position moves the axes that are counted past it, so those come first.
  std::vector<int> positions;
  Dims added;
  for (int i = 0; i < std::ssize(slice.items); ++i) {
    if (slice.items[i].kind == Kind::position) positions.push_back(i);
    if (slice.items[i].kind == Kind::new_axis) added.push_back(after[i]);
  }
  std::ranges::sort(positions, std::greater(), [&](int i) { return std::abs(before[i]); });
  for (const int i : positions) {
    const auto axis = static_cast<int>(before[i]);
    Specs taken;
    const Tensor position = numbers(3 * i);
    // reel's own gather takes no negative position, which counts here if all is constant.
    gather_op.infer(InputList{part, position}, AxisAttributes{axis}, taken);
    part = emit("Gather", {part, position}, taken[0], {{"axis", axis}});
  }
  return added.empty() ? part : expand_dims(part, integers(added));
}

// The scalar that `x` only repeats, or else undefined.
Tensor repeated_scalar(const Tensor& x) {
  if (const Node* filling = maker_of(x, broadcast_to_op)) {
    return filling->inputs[0].rank() == 0 ? filling->inputs[0] : Tensor();
  }
  if (!x.has_value() || x.size() == 0 || std::ranges::count(body(x).strides, 0) < x.rank())
    return {};
  return share(x, view_of(body(x), {}, {}));
}

// Whether the shape of `whole` is that of `part` with `added` cells, as `pad` makes it.
bool is_larger_by(const Tensor& whole, const Tensor& part, const Dims& added) {
  if (has_fixed_shape(whole) && has_fixed_shape(part)) {
    return integers_of(body(shape_of(whole) - shape_of(part))) == added;
  }
  const Node* filling = maker_of(whole, broadcast_to_op);
  const Node* sizes = filling == nullptr ? nullptr : maker_of(filling->inputs[1], add_op);
  const Node* own = sizes == nullptr ? nullptr : maker_of(sizes->inputs[0], shape_op);
  return own != nullptr && body(own->inputs[0]).id == body(part).id &&
         known_integers(sizes->inputs[1]) == added;
}

// A Pad, which ONNX Runtime moves into a convolution that follows; or else undefined.
Tensor as_padding(const Site& x) {
  const auto& items = x.as<SliceAttributes>().items;
  const Tensor value = repeated_scalar(x[0]);
  const int rank = x[2].rank();
  if (!value.defined() || value.dtype() == DType::string || !x[1].has_value() || rank < 1 ||
      std::ssize(items) != rank || x[0].rank() != rank) {
    return {};
  }
  const Dims numbers = integers_of(body(x[1]));
  const Layout layout(x[2]);
  Dims cells(2 * items.size());
  Dims added;
  for (int axis = 0; axis < rank; ++axis) {
    const auto [kind, has_start, has_stop] = items[axis];
    const std::int64_t* triple = &numbers[std::size_t{3} * axis];
    const std::int64_t start = has_start ? triple[0] : 0;
    const std::int64_t stop = has_stop ? triple[1] : 0;
    if (kind != Kind::range || triple[2] != 1 || start < 0 || (has_stop && stop >= 0)) return {};
    cells[layout.axis(axis)] = start;
    cells[layout.axis(axis) + rank] = -stop;
    added.push_back(start - stop);
  }
  if (!is_larger_by(x[0], x[2], added)) return {};
  return layout.from_base(
      emit("Pad", {layout.base, integers(cells), value}, layout.to_base(x.out())));
}

Tensor slice_replaced(const Site& x) {
  if (const Tensor padded = as_padding(x); padded.defined()) return padded;
  const Tensor sizes = shape_of(x[0]);
  const Tensor places =
      apply(slice_op, {reshape(arange(size_of(x[0])), sizes), x[1]}, x.attributes);
  const auto flat = [](const Tensor& t) { return reshape(t, {-1}); };
  return reshape(scatter(flat(x[0]), flat(places), flat(broadcast_to(x[2], shape_of(places)))),
                 sizes);
}

Tensor gathered(const Site& x) {
  const Layout layout(x[1].rank() == 1 ? x[0] : settled(x[0]));
  return layout.from_base(emit("Gather", {layout.base, cast(x[1], int64)}, layout.to_base(x.out()),
                               {{"axis", layout.axis(x.as<AxisAttributes>().axis)}}));
}

// ScatterND would need no index for each element, but ONNX Runtime's threads race at repeated ones.
Tensor scattered_by(const char* reduction, const Site& x, const Tensor& whole,
                    const Tensor& parts) {
  const int rank = known_rank(whole, 1);
  const int axis = checked_axis(x.as<AxisAttributes>().axis, rank);
  const Tensor sizes =
      joined({extents_of(whole, 0, axis), size_of(x[1]), extents_of(whole, axis + 1)});
  const Tensor indices = broadcast_to(with_trailing_axes(as_vector(x[1]), rank - axis - 1), sizes);
  return emit("ScatterElements", {whole, indices, reshape(parts, sizes)}, spec_of(whole),
              {{"axis", axis}, {"reduction", reduction}});
}

Tensor scattered_extremes(const Site& x) {
  const char* reduction = &x.primitive == &scatter_max_op ? "max" : "min";
  const DType dtype = x.out().dtype;
  if (dtype == uint64) return scattered_by(reduction, x, x[0] ^ top_bit, x[2] ^ top_bit) ^ top_bit;
  Tensor extremes = scattered_by(reduction, x, x[0], x[2]);
  if (!is_floating(dtype)) return extremes;
  const auto nans = [](const Tensor& t) { return cast(isnan(t), int32); };
  return where(scattered_by("max", x, nans(x[0]), nans(x[2])) > 0, NAN, extremes);
}

// reel's primitive fills the places that are left with -1.
Tensor padded_suppression(const Site& x) {
  const auto single = [&](std::size_t i) { return cast(x[i], float32)(newaxis); };
  const Tensor chosen = emit("NonMaxSuppression",
                             {single(0), single(1)(newaxis), x[2](newaxis), single(3), single(4)},
                             {int64, {unknown, 3}});
  const Tensor kept = cast(chosen(Slice{}, 2), int32);
  return concat({kept, filled(joined({size_of(x[1]) - size_of(kept)}), -1, int32)});
}

}  // namespace

ExportRules indexing_exports() {
  return {
      {slice_op, sliced},
      {slice_update_op, slice_replaced},
      {gather_op, gathered},
      {scatter_replace_op, [](const Site& x) { return scattered_by("none", x, x[0], x[2]); }},
      {scatter_add_op, [](const Site& x) { return scattered_by("add", x, x[0], x[2]); }},
      {scatter_max_op, scattered_extremes},
      {scatter_min_op, scattered_extremes},
      {in_range_op,
       [](const Site& x) { return positions_in_range(x[0], x[1], x.as<RangeAttributes>()); }},
      {nonzero_op,
       [](const Site& x) {
         return reshape(emit("NonZero", {reshape(x[0], {-1})}, {int64, {1, unknown}}), {-1});
       }},
      {suppress_op, padded_suppression},
  };
}

}  // namespace reel::detail::onnx::exporting
