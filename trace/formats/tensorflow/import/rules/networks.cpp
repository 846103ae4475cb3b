// Convolution, pooling, normalization and losses.
#include <reel/convolution.hpp>
#include <reel/cross_entropy.hpp>
#include <reel/normalization.hpp>

#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

int spatial_axes(const Op& op) { return op.node().op().find("3D") == std::string::npos ? 2 : 3; }

// Of a list with a number for each axis of the images, those for the spatial ones. By default,
// ones.
Shape per_spatial_axis(const Op& op, const Dims& given) {
  const int axes = spatial_axes(op);
  if (given.empty()) return Shape(Dims(axes, 1));
  if (std::ssize(given) != axes + 2) {
    fail("its strides, window and dilations need {} numbers each, got {}", axes + 2, given.size());
  }
  const Dims list = Layout(op).in(given);
  if (list[0] != 1 || list.back() != 1) {
    fail<Unimplemented>("its windows move over the batch or the channels");
  }
  for (const std::int64_t size : list) PerAxis(size).expand(1);
  return Shape(std::span(list.begin() + 1, axes));
}

WindowAttributes windows_of(const Op& op, const Dims& window, const Dims& strides,
                            const Dims& dilations) {
  const int axes = spatial_axes(op);
  WindowAttributes windows{per_spatial_axis(op, window),
                           per_spatial_axis(op, strides),
                           per_spatial_axis(op, dilations),
                           op.text("padding") == "SAME",
                           Shape(Dims(axes)),
                           Shape(Dims(axes))};
  if (op.text("padding") != "EXPLICIT") return windows;
  const Dims cells = Layout(op).in(op.integers("explicit_paddings"), 2);
  if (std::ssize(cells) != 2 * (axes + 2) || std::ranges::min(cells) < 0 ||
      std::ranges::max(cells) > INT32_MAX) {
    fail("its padding needs two numbers from 0 to {} for each axis", INT32_MAX);
  }
  for (int axis = 0; axis < axes; ++axis) {
    windows.pad_before.set(axis, cells[2 * axis + 2]);
    windows.pad_after.set(axis, cells[2 * axis + 3]);
  }
  return windows;
}

// A depthwise filter is that of a convolution with a group for each channel.
class Convolution {
 public:
  explicit Convolution(const Op& op)
      : layout_(op),
        rank_(spatial_axes(op) + 2),
        is_depthwise_(op.node().op().starts_with("Depthwise")),
        windows_(windows_of(op, {}, op.integers("strides"), op.integers("dilations"))) {}

  Tensor forward(const Tensor& x, const Tensor& filter) const {
    const Tensor images = images_of(x);
    return layout_.out(apply(conv_op, {images, grouped(filter, extent_of(images, -1))}, windows_));
  }

  // Two sizes are only the spatial ones.
  Tensor input_gradient(const Tensor& given, const Tensor& filter, const Tensor& dy) const {
    const Tensor upstream = images_of(dy);
    const Tensor sizes = given.size() == 2
                             ? joined({extent_of(upstream, 0), given, extent_of(filter, -2)})
                             : layout_.sizes_in(assumed(given, {rank_}));
    return layout_.out(
        apply(conv_input_grad_op, {upstream, grouped(filter, sizes(-1)), sizes}, windows_));
  }

  Tensor filter_gradient(const Tensor& x, const Tensor& given, const Tensor& dy) const {
    const Tensor sizes = assumed(given, {rank_});
    const Tensor own =
        is_depthwise_ ? joined({sizes(Slice{.stop = -2}), 1, sizes(-2) * sizes(-1)}) : sizes;
    const Tensor gradient =
        apply(conv_filter_grad_op, {images_of(x), images_of(dy), own}, windows_);
    return is_depthwise_ ? reshape(gradient, sizes) : gradient;
  }

 private:
  Tensor images_of(const Tensor& x) const { return layout_.in(with_rank(x, rank_)); }

  Tensor grouped(const Tensor& given, const Tensor& channels) const {
    Tensor filter = with_rank(given, rank_, "the filter");
    if (!is_depthwise_) return filter;
    filter = with_shape(
        filter, joined({extents_of(filter, 0, -2), channels, extent_of(filter, -1)}), "the filter");
    return expand_dims(merge_axes(filter, rank_ - 2, 2), -2);
  }

  Layout layout_;
  int rank_;
  bool is_depthwise_;
  WindowAttributes windows_;
};

Tensor pooled(const Op& op, const Primitive& primitive, std::vector<Tensor> inputs,
              const Tensor& sizes = {}) {
  const Layout layout(op);
  const bool as_inputs = op.node().op().ends_with("V2");
  const WindowAttributes windows =
      windows_of(op, as_inputs ? op.constants(-2) : op.integers("ksize"),
                 as_inputs ? op.constants(-1) : op.integers("strides"), {});
  const int rank = spatial_axes(op) + 2;
  for (Tensor& input : inputs) input = layout.in(with_rank(input, rank));
  if (sizes.defined()) inputs.push_back(layout.sizes_in(assumed(sizes, {rank})));
  return layout.out(apply(primitive, InputList(inputs.begin(), inputs.end()), windows));
}

Values with_bias(const Op& op) {
  const int rank = known_rank(op[0], 2);
  const int axis = op.text("data_format", "NHWC") == "NCHW" ? 1 : rank - 1;
  return op[0] + with_trailing_axes(with_shape(op[1], joined({extent_of(op[0], axis)}), "the bias"),
                                    rank - axis - 1);
}

// In the type of the statistics, with its channels last.
Tensor normalized_input(const Op& op, int i) {
  const auto rank = static_cast<int>(op.text("data_format", "NHWC").size());
  return cast(Layout(op).in(with_rank(op[i], rank)), op[2].dtype());
}

Tensor per_channel(const Tensor& values, const Tensor& x) {
  return with_shape(values, extents_of(x, -1), "each list by channel");
}

// After the result come the statistics to keep, and then those that the gradient takes.
Values fused_batch_norm(const Op& op) {
  const Tensor x = normalized_input(op, 0);
  const double epsilon = op.real("epsilon", 1e-4F);
  BatchNormResult found;
  Tensor kept_mean = op[3];
  Tensor kept_variance = op[4];
  if (op.flag("is_training", true)) {
    found = batch_norm(x, op[1], op[2], epsilon);
    const Tensor count = cast(prod(extents_of(x, 0, -1)), x.dtype());
    const double share = op.real("exponential_avg_factor", 1);
    const auto blended = [&](const Tensor& old, const Tensor& now) {
      return share == 1 ? now : old * (1 - share) + now * share;
    };
    kept_mean = blended(kept_mean, found.mean);
    kept_variance = blended(kept_variance, found.variance * (count / maximum(count - 1, 1)));
  } else {
    found = {batch_norm(x, per_channel(op[1], x), per_channel(op[2], x), per_channel(op[3], x),
                        per_channel(op[4], x), epsilon),
             op[3], op[4]};
  }
  Values values{Layout(op).out(cast(found.output, op[0].dtype())), kept_mean, kept_variance,
                found.mean, found.variance};
  if (op.is("FusedBatchNormV3")) values.emplace_back(tensor(0, x.dtype()));
  return values;
}

Values fused_batch_norm_gradient(const Op& op) {
  const Tensor dy = normalized_input(op, 0);
  const Tensor x = normalized_input(op, 1);
  const double epsilon = op.real("epsilon", 1e-4F);
  Tensors gradients;
  if (op.flag("is_training", true)) {
    gradients =
        apply_all({batch_norm_grad_op, {x, dy, op[2], op[3], op[4]}, NormAttributes{epsilon}});
  } else {
    const Tensor inverse = rsqrt(op[4] + epsilon);
    const Tensor others = arange(x.rank() - 1);
    gradients = {dy * (op[2] * inverse), sum(dy * (x - op[3]), others) * inverse, sum(dy, others)};
  }
  const Tensor unused = zeros({0}, x.dtype());
  return {Layout(op).out(cast(gradients[0], op[1].dtype())), gradients[1], gradients[2], unused,
          unused};
}

Tensor globally_normalized(const Op& op, const Tensor& x, const Tensor& mean,
                           const Tensor& variance, const Tensor& offset, const Tensor& scale) {
  return batch_norm(x, op.flag("scale_after_normalization") ? scale : filled_like(scale, 1), offset,
                    mean, variance, op.real("variance_epsilon"));
}

Values global_normalization_gradient(const Op& op) {
  const std::vector<Tensor> inputs{op[0], op[1], op[2], filled_like(op[1], 0), op[3]};
  return grad([&](const std::vector<Tensor>& in) {
    return globally_normalized(op, in[0], in[1], in[2], in[3], in[4]) * op[4];
  })(inputs);
}

Tensor locally_normalized(const Op& op, const Tensor& x) {
  return local_response_norm(with_rank(x, 4), {op.integer("depth_radius", 5), op.real("bias", 1),
                                               op.real("alpha", 1), op.real("beta", 0.5F)});
}

// Logits and labels broadcast.
Values dense_cross_entropy(const Op& op) {
  Tensor logits = op[0];
  Tensor labels = op[1];
  if (!has_fixed_shape(logits) || logits.shape() != labels.shape()) {
    const Tensor sizes = shape_of(with_rank(logits + labels, 2));
    logits = broadcast_to(logits, sizes);
    labels = broadcast_to(labels, sizes);
  }
  return {softmax_cross_entropy(with_rank(logits, 2), labels), softmax(logits) - labels};
}

constexpr Rule network_table[] = {
    {"Conv2D Conv3D DepthwiseConv2dNative",
     [](const Op& op) { return Convolution(op).forward(op[0], op[1]); }},
    {"Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
     [](const Op& op) { return Convolution(op).input_gradient(sizes_at(op, 0), op[1], op[2]); }},
    {"Conv3DBackpropInput",
     [](const Op& op) { return Convolution(op).input_gradient(shape_of(op[0]), op[1], op[2]); }},
    {"Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter",
     [](const Op& op) { return Convolution(op).filter_gradient(op[0], sizes_at(op, 1), op[2]); }},
    {"Conv3DBackpropFilter",
     [](const Op& op) { return Convolution(op).filter_gradient(op[0], shape_of(op[1]), op[2]); }},
    {"MaxPool MaxPoolV2 MaxPool3D", [](const Op& op) { return pooled(op, max_pool_op, {op[0]}); }},
    {"AvgPool AvgPool3D", [](const Op& op) { return pooled(op, avg_pool_op, {op[0]}); }},
    {"MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad",
     [](const Op& op) { return pooled(op, max_pool_grad_op, {op[0], op[2]}); }},
    {"MaxPoolGradGrad MaxPoolGradGradV2 MaxPool3DGradGrad",
     [](const Op& op) { return pooled(op, max_pool_pick_op, {op[0], op[2]}); }},
    {"AvgPoolGrad AvgPool3DGrad",
     [](const Op& op) { return pooled(op, avg_pool_grad_op, {op[1]}, sizes_at(op, 0)); }},
    {"ExtractImagePatches",
     [](const Op& op) {
       return apply(
           patches_op, {with_rank(op[0], 4)},
           windows_of(op, op.integers("ksizes"), op.integers("strides"), op.integers("rates")));
     }},
    {"BiasAdd BiasAddV1", with_bias},
    {"BiasAddGrad",
     [](const Op& op) {
       return sum(merge_axes(Layout(op).in(op[0]), 0, known_rank(op[0], 2) - 1), 0);
     }},
    {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", fused_batch_norm},
    {"FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3", fused_batch_norm_gradient},
    {"BatchNormWithGlobalNormalization",
     [](const Op& op) { return globally_normalized(op, op[0], op[1], op[2], op[3], op[4]); }},
    {"BatchNormWithGlobalNormalizationGrad", global_normalization_gradient},
    {"LRN", [](const Op& op) { return locally_normalized(op, op[0]); }},
    {"LRNGrad",
     [](const Op& op) {
       return pulled_back([&](const Tensor& x) { return locally_normalized(op, x); }, op[1], op[0]);
     }},
    {"Softmax", [](const Op& op) { return softmax(op[0]); }},
    {"LogSoftmax", [](const Op& op) { return log_softmax(op[0]); }},
    {"SoftmaxCrossEntropyWithLogits", dense_cross_entropy},
    {"SparseSoftmaxCrossEntropyWithLogits",
     [](const Op& op) {
       const Tensors out = apply_all({sparse_cross_entropy_op, {with_rank(op[0], 2), op[1]}});
       return Values{out[0], out[1]};
     }},
};

}  // namespace

std::span<const Rule> network_rules() { return network_table; }

}  // namespace reel::detail
