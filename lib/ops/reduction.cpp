#include <reel/reduction.hpp>

#include <algorithm>

#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

// The inputs are the tensor and, unless all are reduced, the axes.
Shape reduced_shape(Inputs in, bool keepdims) {
  const Shape& shape = in[0].shape();
  const bool all = in.size() == 1;
  if (all && !keepdims) return {};
  const std::optional<Dims> axes = all ? std::nullopt : known_integers(in[1]);
  if (!shape.has_rank()) return shape;
  if (!all && !axes) return keepdims ? Shape(Dims(shape.rank(), unknown)) : Shape::any();

  const auto reduced =
      axes ? axis_flags(*axes, shape.rank()) : SmallVector<bool, 8>(shape.rank(), true);
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!reduced[axis] || keepdims) result.push_back(reduced[axis] ? 1 : shape[axis]);
  }
  return result;
}

constexpr Primitive reduction(Opcode opcode, std::string_view name, std::string_view function,
                              Keeps keeps, void (*gradient)(Backward&),
                              Precision precision = Precision::widen) {
  return {.name = name,
          .function = function,
          .opcode = opcode,
          .infer =
              [](Inputs in, Attributes attributes, Specs& out) {
                require(in[0], Accepts::numbers);
                out.push_back(
                    {in[0].dtype(), reduced_shape(in, attributes.as<ReduceAttributes>().keepdims)});
              },
          .gradient = gradient,
          .keeps = keeps,
          .precision = precision};
}

Axes reduced_axes(const Backward& b) {
  return b.inputs.size() == 1 ? Axes(all_axes) : Axes(b.in(1));
}

// Makes a tensor of the output's shape broadcast against the input.
Tensor with_axes_back(const Backward& b, const Tensor& reduced) {
  if (b.inputs.size() == 1 || b.attributes.as<ReduceAttributes>().keepdims) return reduced;
  return expand_dims(reduced, b.in(1));
}

Tensor spread(const Backward& b, const Tensor& reduced) {
  return broadcast_to(with_axes_back(b, reduced), shape_of(b.in()));
}

void share_among_extremes(Backward& b) {
  const Tensor chosen = cast(b.in() == with_axes_back(b, b.out()), b.in().dtype());
  b.results[0] = chosen * (with_axes_back(b, b.grad()) / sum(chosen, reduced_axes(b), true));
}

// For each element, the product of the others along `axis`.
Tensor product_of_others(const Tensor& x, int axis) {
  return cumprod(x, axis, {.exclusive = true}) *
         cumprod(x, axis, {.exclusive = true, .reverse = true});
}

void prod_gradient(Backward& b) {
  if (b.inputs.size() == 1) {
    b.results[0] =
        b.grad() * reshape(product_of_others(reshape(b.in(), {-1}), 0), shape_of(b.in()));
    return;
  }
  const std::optional<Dims> axes = known_integers(b.in(1));
  if (!axes) {
    fail<Unimplemented>("prod: the gradient needs axes that are known, not \"{}\"", b.in(1).name());
  }
  Tensor partial = b.in();
  b.results[0] = spread(b, b.grad());
  for (const std::int64_t axis : *axes) {
    b.results[0] *= product_of_others(partial, static_cast<int>(axis));
    partial = prod(partial, axis, true);
  }
}

void infer_position(Inputs in, Attributes attributes, Specs& out) {
  require(in[0], Accepts::numbers);
  const int axis = attributes.as<AxisAttributes>().axis;
  out.push_back({int64, reduced_shape({in[0], Axes(axis).tensor()}, false)});
  if (in[0].shape()[axis] == 0) fail("axis {} of {} is empty", axis, describe(in[0]));
}

void infer_sum_to(Inputs in, Attributes /*attributes*/, Specs& out) {
  require(in[0], Accepts::numbers);
  const Shape target = shape_from(in[1]);
  if (!broadcast_shapes(target, in[0].shape()).compatible_with(in[0].shape())) {
    fail("{} is not a broadcast of shape {}", describe(in[0]), target);
  }
  out.push_back({in[0].dtype(), target});
}

Tensor reduce(const Primitive& primitive, const Tensor& x, const Axes& axes, bool keepdims) {
  const ReduceAttributes attributes{keepdims};
  if (!axes.tensor().defined()) return apply(primitive, {x}, attributes);
  return apply(primitive, {x, axes.tensor()}, attributes);
}

}  // namespace

Tensor per_element(const Tensor& x, const Tensor& part, const Tensor& whole) {
  const DType wide = computed_as(x.dtype());
  const Tensor ratio = has_lasting_shape(part) && has_lasting_shape(whole)
                           ? tensor(static_cast<double>(part.size()) /
                                        std::max(static_cast<double>(whole.size()), 1.0),
                                    wide)
                           : cast(size_of(part) / maximum(size_of(whole), 1), wide);
  return cast(cast(x, wide) * ratio, x.dtype());
}

REEL_PRIMITIVE(sum_op) = reduction(Opcode::sum, "Sum", "sum", Keeps::shapes,
                                   [](Backward& b) { b.results[0] = spread(b, b.grad()); });

REEL_PRIMITIVE(mean_op) = reduction(Opcode::mean, "Mean", "mean", Keeps::shapes, [](Backward& b) {
  b.results[0] = spread(b, per_element(b.grad(), b.out(), b.in()));
});

REEL_PRIMITIVE(prod_op) = reduction(Opcode::prod, "Prod", "prod", Keeps::inputs, prod_gradient);
REEL_PRIMITIVE(max_op) = reduction(Opcode::max, "Max", "max", Keeps::everything,
                                   share_among_extremes, Precision::unify);
REEL_PRIMITIVE(min_op) = reduction(Opcode::min, "Min", "min", Keeps::everything,
                                   share_among_extremes, Precision::unify);

REEL_PRIMITIVE(argmax_op){
    .name = "ArgMax", .function = "argmax", .opcode = Opcode::argmax, .infer = infer_position};
REEL_PRIMITIVE(argmin_op){
    .name = "ArgMin", .function = "argmin", .opcode = Opcode::argmin, .infer = infer_position};

REEL_PRIMITIVE(sum_to_op){
    .name = "SumTo",
    .function = "sum_to",
    .opcode = Opcode::sum_to,
    .infer = infer_sum_to,
    .gradient = [](Backward& b) { b.results[0] = broadcast_to(b.grad(), shape_of(b.in())); },
    .keeps = Keeps::shapes,
    .view = [](Inputs in, Attributes, const Shape& output) -> std::optional<Placement> {
      if (output != in[0].shape()) return std::nullopt;
      return Placement{body(in[0]).strides};
    },
};

}  // namespace detail

using namespace detail;

Tensor sum(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce(sum_op, x, axes, keepdims);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce(mean_op, x, axes, keepdims);
}

Tensor max(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce(max_op, x, axes, keepdims);
}

Tensor min(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce(min_op, x, axes, keepdims);
}

Tensor prod(const Tensor& x, const Axes& axes, bool keepdims) {
  return reduce(prod_op, x, axes, keepdims);
}

Tensor all(const Tensor& x, const Axes& axes, bool keepdims) {
  return composed("all", [&] { return min(cast(x != 0, uint8), axes, keepdims) != 0; });
}

Tensor any(const Tensor& x, const Axes& axes, bool keepdims) {
  return composed("any", [&] { return max(cast(x != 0, uint8), axes, keepdims) != 0; });
}

Tensor argmax(const Tensor& x, int axis) { return apply(argmax_op, {x}, AxisAttributes{axis}); }
Tensor argmin(const Tensor& x, int axis) { return apply(argmin_op, {x}, AxisAttributes{axis}); }

Tensor sum_to(const Tensor& x, const Sizes& shape) { return apply(sum_to_op, {x, shape.tensor()}); }

Tensor sum_like(Tensor x, const Tensor& like) {
  if (has_lasting_shape(x) && has_lasting_shape(like) && body(x).shape == body(like).shape)
    return x;
  return sum_to(x, shape_of(like));
}

}  // namespace reel
