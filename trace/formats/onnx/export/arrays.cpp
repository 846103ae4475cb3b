// Shapes, transposes, and joining and splitting.
#include <numeric>

#include "trace/formats/onnx/export/rules.hpp"
#include "trace/formats/simpler_ops.hpp"

namespace reel::detail::onnx::exporting {
namespace {

// ONNX's order is an attribute, so one that only a run knows becomes the places of the elements.
Tensor gathered_in_order(const Tensor& x, const Tensor& given) {
  const int rank = known_rank(x);
  const Tensor order = mod(as_vector(given), std::max(rank, 1));
  const Tensor sizes = gather(shape_of(x), order);
  const Tensor steps = gather(cumprod(shape_of(x), 0, {.exclusive = true, .reverse = true}), order);
  Tensor places = tensor(0, int64);
  for (int axis = 0; axis < rank; ++axis)
    places = expand_dims(places, -1) + arange(sizes(axis)) * steps(axis);
  return gather(reshape(x, {-1}), places);
}

// It writes no node, and only notes the order.
Tensor transposed(const Site& x) {
  if (x.in.size() > 1 && !x[1].has_value()) return gathered_in_order(x[0], x[1]);
  Dims order = x.in.size() > 1 ? integers_of(body(x[1])) : Dims(known_rank(x[0]));
  if (x.in.size() == 1)
    std::iota(std::reverse_iterator(order.end()), std::reverse_iterator(order.begin()), 0);
  const Layout layout(x[0]);
  for (std::int64_t& axis : order)
    axis = layout.axis(checked_axis(axis, static_cast<int>(order.size())));
  if (std::ranges::is_sorted(order)) return layout.base;
  const Tensor base = builder().refined(layout.base, Shape(Dims(order.size(), unknown)));
  return builder().symbol_for(
      x.out(), {.source = base, .order = order, .is_weight = builder().written(base).is_weight});
}

Tensor sizes_of(const Site& x) {
  // A filled tensor need not be made for its shape's sake.
  if (const Node* filling = maker_of(x[0], broadcast_to_op)) return as_vector(filling->inputs[1]);
  const Layout layout(x[0]);
  const Tensor sizes = emit("Shape", {layout.base}, x.out());
  return layout.is_plain() ? sizes : gather(sizes, integers(layout.order));
}

// `x`, or what it is a transpose of, if that has its elements in the same order.
Tensor with_same_elements(const Tensor& x) {
  const Layout layout(x);
  Dims longer;
  for (int axis = 0; axis < std::ssize(layout.order); ++axis) {
    if (x.shape()[axis] != 1) longer.push_back(layout.order[axis]);
  }
  return std::ranges::is_sorted(longer) ? layout.base : x;
}

// Constant sizes spare a run their arithmetic, and tell ONNX Runtime's optimizer more.
Tensor reshaped(const Site& x) {
  const Shape& shape = x.out().shape;
  if (shape.is_known() && shape == x[0].shape()) return x[0];
  const bool is_enough = shape.is_known() || (std::ranges::count(shape, unknown) == 1 &&
                                              std::ranges::count(shape, 0) == 0);
  return emit("Reshape",
              {with_same_elements(x[0]), is_enough ? Sizes(shape).tensor() : as_vector(x[1])},
              x.out(), {{"allowzero", !is_enough || std::ranges::count(shape, 0) != 0}});
}

// The layout that `before` becomes when axes of extent 1 come or go. `kept` has for each axis of
// the result the one that it was, or -1.
Tensor with_unit_axes_changed(const Site& x, const Dims& kept) {
  const Layout before(x[0]);
  // New axes are held last, where ONNX's one-dimensional convolutions would have them.
  Dims places;
  for (const std::int64_t axis : kept) {
    places.push_back(axis < 0 ? x[0].rank() + std::ssize(places) : before.axis(axis));
  }
  Layout after = before;
  after.order = {};
  for (const std::int64_t place : places) {
    after.order.push_back(std::ranges::count_if(places, [&](auto other) { return other < place; }));
  }
  Dims changed;
  for (const std::int64_t axis : integers_of(body(x[1]))) {
    changed.push_back(&x.primitive == &squeeze_op
                          ? before.axis(axis)
                          : after.order[checked_axis(axis, x.out().shape.rank())]);
  }
  return after.from_base(apply(x.primitive, {before.base, integers(changed)}));
}

Tensor with_new_axes(const Site& x) {
  if (!x[1].has_value()) return expanded_by_reshape(x[0], x[1]);
  if (x[1].size() == 0) return x[0];
  if (Layout(x[0]).is_plain()) return emit("Unsqueeze", {x[0], as_vector(x[1])}, x.out());
  Dims kept;
  int next = 0;
  for (const bool is_new : axis_flags(integers_of(body(x[1])), x.out().shape.rank())) {
    kept.push_back(is_new ? -1 : next++);
  }
  return with_unit_axes_changed(x, kept);
}

Tensor without_axes(const Site& x) {
  if (x.in.size() == 1) return emit("Squeeze", x.in, x.out());
  if (!x[1].has_value()) return squeezed_by_reshape(x[0], x[1]);
  if (x[1].size() == 0) return x[0];
  if (Layout(x[0]).is_plain()) return emit("Squeeze", {x[0], as_vector(x[1])}, x.out());
  const auto gone = axis_flags(integers_of(body(x[1])), x[0].rank());
  Dims kept;
  for (int axis = 0; axis < x[0].rank(); ++axis) {
    if (!gone[axis]) kept.push_back(axis);
  }
  return with_unit_axes_changed(x, kept);
}

Tensor repeated(const Site& x) {
  if (x.out().shape.is_known() && x.out().shape == x[0].shape()) return x[0];
  return emit("Expand", {x[0], as_vector(x[1])}, x.out());
}

Tensor concatenated(const Site& x) {
  if (x.in.size() == 1) return x[0];
  const Tensor* leader =
      std::ranges::find_if(x.in, [](const Tensor& part) { return !Layout(part).is_plain(); });
  const Layout layout(leader == x.in.end() ? x[0] : *leader);
  Tensors parts;
  for (const Tensor& part : x.in) parts.push_back(layout.to_base(part));
  return layout.from_base(emit("Concat", parts, layout.to_base(x.out()),
                               {{"axis", layout.axis(x.as<AxisAttributes>().axis)}}));
}

Tensors split_parts(const Site& x) {
  const auto [axis, count] = x.as<SplitAttributes>();
  const Layout layout(x[0]);
  // One size may be -1, for what the others leave.
  Tensor sizes = x.in.size() > 1 ? as_vector(x[1]) : Tensor();
  if (!sizes.defined()) {
    sizes = broadcast_to(floor_divide(extent_of(x[0], axis), count), {count});
  } else if (!sizes.has_value() || min(sizes).item<std::int64_t>() < 0) {
    sizes = where(sizes < 0, extent_of(x[0], axis) - sum(sizes) - 1, sizes);
  }
  Specs held;
  for (const Spec& part : x.outputs) held.push_back(layout.to_base(part));
  Tensors parts = emit_all("Split", {layout.base, sizes}, held, {{"axis", layout.axis(axis)}});
  for (Tensor& part : parts) part = layout.from_base(part);
  return parts;
}

}  // namespace

ExportRules array_exports() {
  const auto passed_on = [](const Site& x) { return x[0]; };
  return {
      {contiguous_op, passed_on},
      {check_op, passed_on},
      {ensure_shape_op, passed_on},
      {shape_op, sizes_of},
      {size_op, [](const Site& x) { return prod(shape_of(x[0])); }},
      {transpose_op, transposed},
      {invert_permutation_op,
       [](const Site& x) { return argsort(mod(x[0], cast(size_of(x[0]), x[0].dtype()))); }},
      {reshape_op, reshaped},
      {expand_dims_op, with_new_axes},
      {squeeze_op, without_axes},
      {broadcast_to_op, repeated},
      {concat_op, concatenated},
      {split_op, split_parts},
  };
}

}  // namespace reel::detail::onnx::exporting
