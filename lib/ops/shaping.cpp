#include <reel/shaping.hpp>

#include <algorithm>
#include <numeric>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"

namespace reel {
namespace detail {
namespace {

using MaybePlacement = std::optional<Placement>;

MaybePlacement view_if_contiguous(Inputs in, Attributes /*attributes*/, const Shape& output) {
  if (!body(in[0]).contiguous) return std::nullopt;
  return Placement{dense_strides(output)};
}

// A GPU's kernels read rows with gaps as fast as others, so there such rows can be split in place,
// as a part of a packed projection is into heads.
MaybePlacement view_of_reshape(Inputs in, Attributes /*attributes*/, const Shape& output) {
  const Body& x = body(in[0]);
  Placement placement{dense_strides(output)};
  if (x.contiguous) return placement;
  const int kept = x.rank() - 1;
  if (x.device == cpu() || x.strides[kept] != 1 || output.rank() <= kept ||
      !std::equal(x.shape.begin(), x.shape.begin() + kept, output.begin())) {
    return std::nullopt;
  }
  std::copy_n(x.strides.begin(), kept, placement.strides.begin());
  return placement;
}

// The view for an output that differs from the input only in axes of extent 1.
MaybePlacement view_of_same_axes(Inputs in, Attributes /*attributes*/, const Shape& output) {
  const Body& x = body(in[0]);
  Placement placement{Dims(output.rank())};
  int from = 0;
  for (int axis = 0; axis < output.rank(); ++axis) {
    if (output[axis] == 1) continue;
    while (x.shape[from] == 1) ++from;
    placement.strides[axis] = x.strides[from++];
  }
  return placement;
}

void reshape_gradient(Backward& b) { b.results[0] = reshape(b.grad(), shape_of(b.in())); }

std::int64_t product_of_positives(const Shape& shape) {
  Shape positive;
  for (const std::int64_t extent : shape) positive.push_back(std::max<std::int64_t>(extent, 1));
  return positive.size();
}

void infer_reshape(Inputs in, Attributes /*attributes*/, Specs& out) {
  const Shape asked = unchecked_shape_from(in[1]);
  out.push_back({in[0].dtype(), asked});
  if (!in[1].has_value() && !asked.is_known()) return;
  const auto refuse = [&](std::string_view reason) {
    fail("cannot give {} the shape {}: {}", describe(in[0]), as_written(asked), reason);
  };
  if (std::ranges::any_of(asked, [](std::int64_t extent) { return extent < -1; }) ||
      std::ranges::count(asked, -1) > 1) {
    refuse("only one extent can be negative, and it must be -1");
  }
  if (!has_fixed_shape(in[0])) return;

  Shape& shape = out[0].shape;
  if (const auto* free = std::ranges::find(asked, -1); free != asked.end()) {
    // Zeros on both sides cancel, so that an empty batch keeps the size of its items.
    const bool has_zero = std::ranges::count(asked, 0) != 0;
    const std::int64_t total = has_zero ? product_of_positives(in[0].shape()) : in[0].size();
    shape.set(static_cast<int>(free - asked.begin()), total / product_of_positives(asked));
  }
  if (shape.size() != in[0].size()) refuse(fmt::format("it has {} elements", in[0].size()));
}

void infer_expand_dims(Inputs in, Attributes /*attributes*/, Specs& out) {
  out.push_back({in[0].dtype(), Shape::any()});
  const std::optional<Dims> axes = known_integers(in[1]);
  if (!axes || !in[0].shape().has_rank()) return;
  out[0].shape = {};
  int from = 0;
  for (const bool added : axis_flags(*axes, in[0].rank() + static_cast<int>(axes->size()))) {
    out[0].shape.push_back(added ? 1 : in[0].shape()[from++]);
  }
}

void infer_squeeze(Inputs in, Attributes /*attributes*/, Specs& out) {
  const Shape& shape = in[0].shape();
  out.push_back({in[0].dtype(), Shape::any()});
  const std::optional<Dims> axes = in.size() == 1 ? std::nullopt : known_integers(in[1]);
  if (in.size() == 1 ? !shape.is_known() : !axes || !shape.has_rank()) return;
  const auto named = axis_flags(axes.value_or(Dims()), shape.rank());
  out[0].shape = {};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axes ? !named[axis] : shape[axis] != 1) {
      out[0].shape.push_back(shape[axis]);
    } else if (shape[axis] != 1 && shape[axis] != unknown) {
      fail("axis {} of {} does not have extent 1", axis, describe(in[0]));
    }
  }
}

// The order of a transpose, counted from the front. With no second input the axes are reversed.
std::optional<Dims> axis_order(Inputs in) {
  const int rank = in[0].rank();
  if (in.size() == 1) {
    if (rank == unknown) return std::nullopt;
    Dims reversed;
    for (int axis = rank - 1; axis >= 0; --axis) reversed.push_back(axis);
    return reversed;
  }
  std::optional<Dims> order = known_integers(in[1]);
  if (!order) return order;
  const auto count = static_cast<int>(order->size());
  if (rank != unknown && count != rank) fail("{} axes cannot order {}", count, describe(in[0]));
  axis_flags(*order, count);
  for (std::int64_t& axis : *order) axis = checked_axis(axis, count);
  return order;
}

void infer_transpose(Inputs in, Attributes /*attributes*/, Specs& out) {
  const Shape& shape = in[0].shape();
  Spec& spec = out.emplace_back(Spec{in[0].dtype(), {}});
  if (const std::optional<Dims> order = axis_order(in)) {
    for (const std::int64_t axis : *order) spec.shape.push_back(shape[static_cast<int>(axis)]);
  } else {
    spec.shape = shape.has_rank() ? Shape(Dims(shape.rank(), unknown)) : shape;
  }
}

void infer_broadcast_to(Inputs in, Attributes /*attributes*/, Specs& out) {
  const Shape target = shape_from(in[1]);
  if (!broadcast_shapes(in[0].shape(), target).compatible_with(target)) {
    fail("{} does not broadcast to shape {}", describe(in[0]), target);
  }
  out.push_back({in[0].dtype(), target});
}

Tensor sizes_now(const Tensor& x) { return Sizes(x.shape()).tensor(); }

}  // namespace

REEL_PRIMITIVE(shape_op){
    .name = "Shape",
    .function = "shape_of",
    .infer = [](Inputs in, Attributes, Specs& out) { out.push_back({int64, {in[0].rank()}}); },
    .run = [](Inputs in, Attributes) -> Tensors { return {sizes_now(in[0])}; },
    .reads_only_shapes = true,
};

REEL_PRIMITIVE(size_op){
    .name = "Size",
    .function = "size_of",
    .infer = [](Inputs, Attributes, Specs& out) { out.push_back({int64, {}}); },
    .run = [](Inputs in, Attributes) -> Tensors { return {tensor(in[0].size())}; },
    .reads_only_shapes = true,
};

REEL_PRIMITIVE(reshape_op){
    .name = "Reshape",
    .function = "reshape",
    .opcode = Opcode::reshape,
    .infer = infer_reshape,
    .gradient = reshape_gradient,
    .keeps = Keeps::shapes,
    .view = view_of_reshape,
};

REEL_PRIMITIVE(expand_dims_op){
    .name = "ExpandDims",
    .function = "expand_dims",
    .infer = infer_expand_dims,
    .gradient = [](Backward& b) { b.results[0] = squeeze(b.grad(), b.in(1)); },
    .keeps = Keeps::shapes,
    .view = view_of_same_axes,
};

REEL_PRIMITIVE(squeeze_op){
    .name = "Squeeze",
    .function = "squeeze",
    .infer = infer_squeeze,
    .gradient = reshape_gradient,
    .keeps = Keeps::shapes,
    .view = view_of_same_axes,
};

REEL_PRIMITIVE(invert_permutation_op){
    .name = "InvertPermutation",
    .function = "transpose",
    .infer = [](Inputs in, Attributes, Specs& out) { out.push_back({int64, {in[0].size()}}); },
    .run = [](Inputs in, Attributes) -> Tensors {
      const Dims order = integers_of(body(in[0]));
      const auto rank = static_cast<int>(order.size());
      Dims inverse(rank);
      for (int axis = 0; axis < rank; ++axis) inverse[checked_axis(order[axis], rank)] = axis;
      return {integers(inverse)};
    },
};

REEL_PRIMITIVE(transpose_op){
    .name = "Transpose",
    .function = "transpose",
    .infer = infer_transpose,
    .gradient =
        [](Backward& b) {
          const Axes back =
              b.inputs.size() == 1 ? Axes(all_axes) : apply(invert_permutation_op, {b.in(1)});
          b.results[0] = transpose(b.grad(), back);
        },
    .keeps = Keeps::shapes,
    .view = [](Inputs in, Attributes, const Shape&) -> MaybePlacement {
      Dims strides = axis_order(in).value();
      for (std::int64_t& axis : strides) axis = body(in[0]).strides[axis];
      return Placement{strides};
    },
};

REEL_PRIMITIVE(broadcast_to_op){
    .name = "BroadcastTo",
    .function = "broadcast_to",
    .infer = infer_broadcast_to,
    .gradient = [](Backward& b) { b.results[0] = sum_like(b.grad(), b.in()); },
    .keeps = Keeps::shapes,
    .view = [](Inputs in, Attributes, const Shape& output) -> MaybePlacement {
      return Placement{broadcast_strides(body(in[0]), output)};
    },
};

REEL_PRIMITIVE(contiguous_op){
    .name = "Snapshot",
    .function = "contiguous",
    .opcode = Opcode::contiguous,
    .infer = like_input<Accepts::anything>,
    .gradient = pass_gradient,
    .keeps = Keeps::shapes,
    .view = view_if_contiguous,
};

REEL_PRIMITIVE(identity_op){
    .name = "Identity",
    .function = "identity",
    .infer = like_input<Accepts::anything>,
    .gradient = pass_gradient,
    .keeps = Keeps::shapes,
    .view = same_view,
};

REEL_PRIMITIVE(stop_gradient_op){
    .name = "StopGradient",
    .function = "stop_gradient",
    .infer = like_input<Accepts::anything>,
    .view = same_view,
};

}  // namespace detail

using namespace detail;

Tensor shape_of(const Tensor& x) {
  return has_lasting_shape(x) ? sizes_now(x) : apply(shape_op, {x});
}

Tensor size_of(const Tensor& x) {
  return has_lasting_shape(x) ? tensor(x.size()) : apply(size_op, {x});
}

Tensor reshape(const Tensor& x, const Sizes& shape) {
  return apply(reshape_op, {x, shape.tensor()});
}

Tensor flatten(const Tensor& x, int first) {
  const Shape shape = lasting_shape(x);
  if (first < 0 && shape.has_rank()) first += shape.rank();
  if (!shape.has_rank() || first < 0 || first > shape.rank()) {
    fail("flatten: {} has no axis {} to start from", describe(x), first);
  }
  Shape flat = leading(shape, first);
  flat.push_back(Shape(std::span(shape.begin() + first, shape.end())).size());
  if (std::ranges::count(flat, unknown) <= 1) return reshape(x, flat);
  const Tensor sizes = shape_of(expand_dims(x, first));
  return reshape(x, with_slice(sizes(Slice{.stop = first + 1}), {first}, -1));
}

Tensor expand_dims(const Tensor& x, const Axes& axes) {
  if (!axes.tensor().defined()) fail("expand_dims: needs a list of axes, not all_axes");
  return apply(expand_dims_op, {x, axes.tensor()});
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  if (!axes.tensor().defined()) return apply(squeeze_op, {x});
  return apply(squeeze_op, {x, axes.tensor()});
}

Tensor transpose(const Tensor& x, const Axes& order) {
  if (!order.tensor().defined()) return apply(transpose_op, {x});
  return apply(transpose_op, {x, order.tensor()});
}

Tensor broadcast_to(const Tensor& x, const Sizes& shape) {
  return apply(broadcast_to_op, {x, shape.tensor()});
}

Tensor contiguous(const Tensor& x) { return apply(contiguous_op, {x}); }

Tensor identity(const Tensor& x, std::string_view name) {
  if (name.empty()) fail("identity: the name is empty");
  return apply(identity_op, {x}, {}, name);
}

Tensor stop_gradient(const Tensor& x) { return apply(stop_gradient_op, {x}); }

}  // namespace reel
