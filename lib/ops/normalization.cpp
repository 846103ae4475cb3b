#include <reel/normalization.hpp>

#include <numeric>

#include <reel/convolution.hpp>

#include "ops/extremes.hpp"
#include "ops/precision.hpp"

namespace reel {
namespace detail {
namespace {

Axes all_but_channels(const Tensor& x) {
  std::vector<int> axes(x.rank() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// Checks that the inputs from `first` on have one value per channel of input 0. Beside a 16-bit
// input they may be float32.
Spec channel_spec(Inputs in, std::size_t first) {
  require(in[0], Accepts::floats);
  if (in[0].rank() < 1) {
    fail("needs a known rank and an axis of channels, got {}", describe(in[0]));
  }
  Shape channels{in[0].shape()[-1]};
  for (std::size_t i = first; i < in.size(); ++i) {
    if (in[i].dtype() != computed_as(in[0].dtype())) {
      require_same_type(in[0], in[i]);
    }
    require_same_type(in[first], in[i]);
    require_shape(in[i], channels, "the scale and the offset");
    channels = merged(channels, in[i].shape());
  }
  return {in[first].dtype(), channels};
}

Tensor standardized(const Tensor& x, const Axes& axes, double epsilon) {
  const Tensor centred = x - mean(x, axes, true);
  return centred * rsqrt(mean(square(centred), axes, true) + epsilon);
}

// In float32, if `values` has the 16-bit type of `x`.
Tensor computed_like(const Tensor& values, const Tensor& x) {
  return values.dtype() == x.dtype() ? as_computed(values) : values;
}

// `scale` or `offset`, checked against the last `axes` axes of `x`, in the type that is worked in.
Tensor per_feature(const Tensor& values, const Tensor& x, int axes) {
  if (values.dtype() != computed_as(x.dtype())) {
    require_same_type(x, values);
  }
  return cast(with_shape(values, extents_of(x, -axes), "the scale and the offset"),
              computed_as(x.dtype()));
}

Tensors batch_norm_in_ops(Inputs in, Attributes attributes) {
  const Axes axes = all_but_channels(in[0]);
  const Tensor x = cast(in[0], in[1].dtype());
  const Tensor centre = mean(x, axes);
  const Tensor variance = mean(square(x - centre), axes);
  const double epsilon = attributes.as<NormAttributes>().epsilon;
  return {batch_norm(in[0], in[1], in[2], centre, variance, epsilon), centre, variance};
}

Tensors batch_norm_grad_in_ops(Inputs in, Attributes attributes) {
  const Tensor x = cast(in[0], in[2].dtype());
  const Tensor dy = cast(in[1], in[2].dtype());
  const Axes axes = all_but_channels(x);
  const Tensor inverse = rsqrt(in[4] + attributes.as<NormAttributes>().epsilon);
  const Tensor normalized = (x - in[3]) * inverse;
  const Tensor d_scale = sum(dy * normalized, axes);
  const Tensor d_offset = sum(dy, axes);
  const Tensor common = per_element(d_offset + normalized * d_scale, d_offset, x);
  return {cast((dy - common) * (in[2] * inverse), in[0].dtype()), d_scale, d_offset};
}

Tensors layer_norm_in_ops(Inputs in, Attributes attributes) {
  return {standardized(in[0], -1, attributes.as<NormAttributes>().epsilon) * in[1] + in[2]};
}

Tensors layer_norm_grad_in_ops(Inputs in, Attributes attributes) {
  const Tensor& dy = in[1];
  const Tensor centred = in[0] - mean(in[0], -1, true);
  const Tensor inverse =
      rsqrt(mean(square(centred), -1, true) + attributes.as<NormAttributes>().epsilon);
  const Tensor normalized = centred * inverse;
  const Tensor scaled = dy * in[2];
  const Tensor common = mean(scaled, -1, true) + normalized * mean(scaled * normalized, -1, true);
  const Axes axes = all_but_channels(in[0]);
  return {(scaled - common) * inverse, sum(dy * normalized, axes), sum(dy, axes)};
}

Tensor inverse_root_mean_square(const Tensor& x, Attributes attributes) {
  return rsqrt(mean(square(x), -1, true) + attributes.as<NormAttributes>().epsilon);
}

Tensors rms_norm_grad_in_ops(Inputs in, Attributes attributes) {
  const Tensor inverse = inverse_root_mean_square(in[0], attributes);
  const Tensor normalized = in[0] * inverse;
  const Tensor scaled = in[1] * in[2];
  return {(scaled - normalized * mean(scaled * normalized, -1, true)) * inverse,
          sum(in[1] * normalized, all_but_channels(in[0]))};
}

// As [items, pixels, groups, the channels of a group].
Tensor in_groups(const Tensor& x, Attributes attributes) {
  return split_axis(merge_axes(x, 1, x.rank() - 2), 2, attributes.as<GroupNormAttributes>().groups);
}

Tensors group_norm_in_ops(Inputs in, Attributes attributes) {
  const double epsilon = attributes.as<GroupNormAttributes>().epsilon;
  const Tensor normalized = standardized(in_groups(in[0], attributes), {1, 3}, epsilon);
  return {reshape(normalized, shape_of(in[0])) * in[1] + in[2]};
}

Tensors group_norm_grad_in_ops(Inputs in, Attributes attributes) {
  const auto group_mean = [](const Tensor& x) { return mean(x, {1, 3}, true); };
  const Tensor x = in_groups(in[0], attributes);
  const Tensor centred = x - group_mean(x);
  const Tensor inverse =
      rsqrt(group_mean(square(centred)) + attributes.as<GroupNormAttributes>().epsilon);
  const Tensor normalized = centred * inverse;
  const Tensor scaled = in_groups(in[1] * in[2], attributes);
  const Tensor common = group_mean(scaled) + normalized * group_mean(scaled * normalized);
  const Axes axes = all_but_channels(in[0]);
  return {reshape((scaled - common) * inverse, shape_of(in[0])),
          sum(in[1] * reshape(normalized, shape_of(in[0])), axes), sum(in[1], axes)};
}

// (x, a value per channel...) -> y
void infer_norm(Inputs in, Attributes /*attributes*/, Specs& out) {
  channel_spec(in, 1);
  out.push_back({in[0].dtype(), in[0].shape()});
}

template <const Primitive& gradient>
void norm_gradient(Backward& b) {
  b.results = apply_all({gradient, {b.in(0), Input(b.grad(), true), b.in(1)}, b.attributes});
}

// (x, dy, a value per channel...) -> (dx, d scale, d offset)
void infer_norm_grad(Inputs in, Attributes /*attributes*/, Specs& out) {
  const Spec channels = channel_spec(in, 2);
  require_shape(in[1], in[0].shape(), "the gradient");
  out = {{in[0].dtype(), in[0].shape()}, channels, channels};
}

}  // namespace

// (x, dy, scale, mean, variance) -> (dx, d scale, d offset)
REEL_PRIMITIVE(batch_norm_grad_op){
    .name = "FusedBatchNormGrad",
    .function = "batch_norm",
    .opcode = Opcode::batch_norm_grad,
    .infer = infer_norm_grad,
    .overwrites = Overwrites::any_input,
    .decompose = batch_norm_grad_in_ops,
};

namespace {

void batch_norm_gradient(Backward& b) {
  const Tensor& x = b.in();
  if (b.grad(0).defined()) {
    b.results = apply_all({batch_norm_grad_op,
                           {x, Input(b.grad(0), true), b.in(1), b.out(1), b.out(2)},
                           b.attributes});
  }
  // The statistics have gradients of their own when they are used, as by a second derivative.
  Tensor direct = b.grad(1).defined() ? broadcast_to(b.grad(1), shape_of(x)) : Tensor();
  if (b.grad(2).defined()) {
    direct = add_present(direct, (cast(x, b.out(1).dtype()) - b.out(1)) * (b.grad(2) * 2));
  }
  if (direct.defined()) {
    b.results[0] = add_present(b.results[0], cast(per_element(direct, b.out(1), x), x.dtype()));
  }
}

}  // namespace

// (x, scale, offset) -> (y, mean, variance)
REEL_PRIMITIVE(batch_norm_op){
    .name = "FusedBatchNorm",
    .function = "batch_norm",
    .opcode = Opcode::batch_norm,
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          const Spec channels = channel_spec(in, 1);
          out = {{in[0].dtype(), in[0].shape()}, channels, channels};
        },
    .gradient = batch_norm_gradient,
    .keeps = Keeps::all_but_first_output,
    .decompose = batch_norm_in_ops,
    .precision = Precision::keep,
};

// (x, dy, scale) -> (dx, d scale, d offset)
REEL_PRIMITIVE(layer_norm_grad_op){
    .name = "LayerNormGrad",
    .function = "layer_norm",
    .opcode = Opcode::layer_norm_grad,
    .infer = infer_norm_grad,
    .keeps = Keeps::inputs,
    .overwrites = Overwrites::any_input,
    .decompose = layer_norm_grad_in_ops,
};

// (x, scale, offset) -> y, over the last axis
REEL_PRIMITIVE(layer_norm_op){
    .name = "LayerNorm",
    .function = "layer_norm",
    .opcode = Opcode::layer_norm,
    .infer = infer_norm,
    .gradient = norm_gradient<layer_norm_grad_op>,
    .keeps = Keeps::inputs,
    .decompose = layer_norm_in_ops,
};

// (x, dy, scale) -> (dx, d scale)
REEL_PRIMITIVE(rms_norm_grad_op){
    .name = "RmsNormGrad",
    .function = "rms_norm",
    .opcode = Opcode::rms_norm_grad,
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          infer_norm_grad(in, attributes, out);
          out.resize(2);
        },
    .keeps = Keeps::inputs,
    .overwrites = Overwrites::any_input,
    .decompose = rms_norm_grad_in_ops,
};

// (x, scale) -> y, over the last axis
REEL_PRIMITIVE(rms_norm_op){
    .name = "RmsNorm",
    .function = "rms_norm",
    .opcode = Opcode::rms_norm,
    .infer = infer_norm,
    .gradient = norm_gradient<rms_norm_grad_op>,
    .keeps = Keeps::inputs,
    .decompose = [](Inputs in, Attributes attributes) -> Tensors {
      return {in[0] * inverse_root_mean_square(in[0], attributes) * in[1]};
    },
};

// (x, dy, scale) -> (dx, d scale, d offset)
REEL_PRIMITIVE(group_norm_grad_op){
    .name = "GroupNormGrad",
    .function = "group_norm",
    .opcode = Opcode::group_norm_grad,
    .infer = infer_norm_grad,
    .keeps = Keeps::inputs,
    .overwrites = Overwrites::any_input,
    .decompose = group_norm_grad_in_ops,
};

// (x, scale, offset) -> y
REEL_PRIMITIVE(group_norm_op){
    .name = "GroupNorm",
    .function = "group_norm",
    .opcode = Opcode::group_norm,
    .infer =
        [](Inputs in, Attributes attributes, Specs& out) {
          const std::int64_t groups = attributes.as<GroupNormAttributes>().groups;
          const std::int64_t channels = in[0].shape()[known_rank(in[0], 2) - 1];
          if (groups < 1 || (channels != unknown && channels % groups != 0)) {
            fail("the last extent of {} is not a multiple of {}", describe(in[0]), groups);
          }
          infer_norm(in, attributes, out);
        },
    .gradient = norm_gradient<group_norm_grad_op>,
    .keeps = Keeps::inputs,
    .decompose = group_norm_in_ops,
};

}  // namespace detail

BatchNormResult batch_norm(const Tensor& x, const Tensor& scale, const Tensor& offset,
                           double epsilon) {
  using namespace detail;
  // The gradient reads the variance, which 16 bits may not hold.
  const auto wide = [&](const Tensor& values) { return widened(computed_like(values, x)); };
  const Tensors out =
      apply_all({batch_norm_op, {x, wide(scale), wide(offset)}, NormAttributes{epsilon}});
  const DType statistics = widened_type(scale.dtype());
  return {out[0], cast(out[1], statistics), cast(out[2], statistics)};
}

Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& offset, const Tensor& mean,
                  const Tensor& variance, double epsilon) {
  using namespace detail;
  const auto normalized = [&](const Tensor& wide) {
    const auto like = [&](const Tensor& values) { return computed_like(values, x); };
    return (wide - like(mean)) * (like(scale) * rsqrt(like(variance) + epsilon)) + like(offset);
  };
  return is_half_type(x.dtype()) ? in_floats("batch_norm", x, normalized) : normalized(x);
}

Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& offset, double epsilon) {
  using namespace detail;
  return in_floats("layer_norm", x, [&](const Tensor& wide) {
    const int count = known_rank(scale, 1);
    const Tensor gain = per_feature(scale, x, count);
    const Tensor shift = per_feature(offset, x, count);
    if (count == 1 && x.rank() >= 1) {
      return apply(layer_norm_op, {wide, gain, shift}, NormAttributes{epsilon});
    }
    return standardized(wide, arange(-count, 0), epsilon) * gain + shift;
  });
}

Tensor rms_norm(const Tensor& x, const Tensor& scale, double epsilon) {
  using namespace detail;
  return in_floats("rms_norm", x, [&](const Tensor& wide) {
    known_rank(x, 1);
    return apply(rms_norm_op, {wide, per_feature(scale, x, 1)}, NormAttributes{epsilon});
  });
}

Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& scale, const Tensor& offset,
                  double epsilon) {
  using namespace detail;
  return in_floats("group_norm", x, [&](const Tensor& wide) {
    known_rank(x, 2);
    return apply(group_norm_op, {wide, per_feature(scale, x, 1), per_feature(offset, x, 1)},
                 GroupNormAttributes{epsilon, groups});
  });
}

Tensor local_response_norm(const Tensor& x, const LocalResponseOptions& options) {
  using namespace detail;
  return in_floats("local_response_norm", x, [&](const Tensor& wide) {
    if (options.radius < 0 || options.radius > INT32_MAX / 2) {
      fail("the radius cannot be {}", options.radius);
    }
    const Tensor lines = expand_dims(merge_axes(square(wide), 0, known_rank(x, 1) - 1), -1);
    const Tensor sums =
        conv(lines, ones({2 * options.radius + 1, 1, 1}, wide.dtype()), {.padding = Padding::same});
    return wide * pow(reshape(sums, shape_of(x)) * options.alpha + options.bias, -options.beta);
  });
}

}  // namespace reel
