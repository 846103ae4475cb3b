// Norms, activations and attention, in the forms that ONNX Runtime has kernels for or fuses.
#include <cmath>

#include "core/attention.hpp"
#include "ops/attention.hpp"
#include "ops/extremes.hpp"
#include "trace/formats/onnx/export/rules.hpp"

namespace reel::detail::onnx::exporting {
namespace {

bool is_same(const Tensor& a, const Tensor& b) { return body(a).id == body(b).id; }

std::optional<double> number_in(const Tensor& x) {
  return x.has_value() && x.rank() == 0 ? std::optional(x.item<double>()) : std::nullopt;
}

// The axis of `x` along which `values` has one for each channel, if it has no other.
std::optional<int> axis_of_channels(const Tensor& values, const Tensor& x) {
  if (!builder().written(values).is_weight || !has_fixed_shape(values) ||
      values.rank() > x.rank()) {
    return std::nullopt;
  }
  for (int axis = -values.rank(); axis < 0; ++axis) {
    if (values.shape()[axis] == values.size() && x.shape()[axis] == values.size())
      return x.rank() + axis;
  }
  return std::nullopt;
}

// (x - mean) * factor + offset, as a frozen batch norm is recorded. The factor is usually scale *
// rsqrt(variance + epsilon), and else takes the place of the scale.
Tensor as_batch_norm(const Site& sum) {
  const Node* product = maker_of(sum[0], multiply_op);
  const Node* centred = product == nullptr ? nullptr : maker_of(product->inputs[0], subtract_op);
  if (centred == nullptr) return {};
  const Tensor& x = centred->inputs[0];
  const Tensor& factor = product->inputs[1];
  const std::optional<int> axis = axis_of_channels(factor, x);
  if (!axis || axis_of_channels(centred->inputs[1], x) != axis ||
      axis_of_channels(sum[1], x) != axis)
    return {};
  const Layout layout(x);
  if (layout.axis(*axis) != 1) return {};

  const Node* scaled = maker_of(factor, multiply_op);
  const Node* root = scaled == nullptr ? nullptr : maker_of(scaled->inputs[1], rsqrt_op);
  const Node* guarded = root == nullptr ? nullptr : maker_of(root->inputs[0], add_op);
  const std::optional<double> epsilon =
      guarded == nullptr ? std::nullopt : number_in(guarded->inputs[1]);
  const bool has_parts = epsilon && scaled->inputs[0].shape() == factor.shape() &&
                         guarded->inputs[0].shape() == factor.shape();
  const auto flat = [&](const Tensor& values) { return reshape(values, {factor.size()}); };
  return layout.from_base(
      emit("BatchNormalization",
           {layout.base, flat(has_parts ? scaled->inputs[0] : factor), flat(sum[1]),
            flat(centred->inputs[1]), has_parts ? flat(guarded->inputs[0]) : ones({factor.size()})},
           layout.to_base(sum.out()), {{"epsilon", has_parts ? *epsilon : 0.}}));
}

// where(x > 0, x, x * slope)
Tensor as_leaky_relu(const Site& choice) {
  const Node* test = maker_of(choice[0], greater_op);
  const Node* leak = maker_of(choice[2], multiply_op);
  if (test == nullptr || leak == nullptr || !is_same(test->inputs[0], choice[1]) ||
      !is_same(leak->inputs[0], choice[1]) || number_in(test->inputs[1]) != 0.) {
    return {};
  }
  const std::optional<double> slope = number_in(leak->inputs[1]);
  if (!slope) return {};
  const Layout layout(choice[1]);
  return layout.from_base(
      emit("LeakyRelu", {layout.base}, spec_of(layout.base), {{"alpha", *slope}}));
}

Tensor clipped(const Tensor& x, double low, double high) {
  if (!(low <= high)) return {};
  const Layout layout(x);
  return layout.from_base(
      emit("Clip", {layout.base, tensor(low), tensor(high)}, spec_of(layout.base)));
}

// where(relu(x) >= top, top, relu(x))
Tensor as_capped_relu(const Site& choice) {
  const Node* test = maker_of(choice[0], greater_equal_op);
  const Node* positive = maker_of(choice[2], relu_op);
  const std::optional<double> top = number_in(choice[1]);
  if (test == nullptr || positive == nullptr || !top || !is_same(test->inputs[0], choice[2]) ||
      number_in(test->inputs[1]) != top) {
    return {};
  }
  return clipped(positive->inputs[0], 0, *top);
}

// minimum(maximum(x, low), high)
Tensor as_clip(const Site& lowered) {
  const Node* raised = maker_of(lowered[0], maximum_op);
  const std::optional<double> low = raised == nullptr ? std::nullopt : number_in(raised->inputs[1]);
  const std::optional<double> high = number_in(lowered[1]);
  return low && high ? clipped(raised->inputs[0], *low, *high) : Tensor();
}

Tensor along_last_axis(std::string_view op, const Site& x) {
  const Layout layout(x[0]);
  return layout.from_base(
      emit(op, {layout.base}, layout.to_base(x.out()), {{"axis", layout.axis(-1)}}));
}

// ONNX's norms keep their statistics and their epsilon in float32.
WriteRule in_float32(Tensor (*write)(const Site&)) {
  return [write](const Site& x) {
    return x[0].dtype() == float32 ? Tensors{write(x)} : x.decomposed();
  };
}

Tensor layer_normalized(const Site& x) {
  return emit("LayerNormalization", x.in, x.out(), {{"epsilon", x.as<NormAttributes>().epsilon}});
}

// ONNX Runtime knows the formula when it is spelled so.
Tensor rms_normalized(const Site& x) {
  return x[0] / sqrt(mean(pow(x[0], 2), -1, true) + x.as<NormAttributes>().epsilon) * x[1];
}

// With channels first, each group is one run of memory, as a channel is to InstanceNormalization.
Tensor group_normalized(const Site& x) {
  const auto [epsilon, groups] = x.as<GroupNormAttributes>();
  const Tensor first = settled(with_channels_first(x[0]));
  const Tensor grouped = split_axis(merge_axes(first, 1, first.rank() - 1), 1, groups);
  const Tensor normalized =
      emit("InstanceNormalization", {grouped, ones({groups}), zeros({groups})}, spec_of(grouped),
           {{"epsilon", epsilon}});
  return with_channels_last(reshape(normalized, shape_of(first))) * x[1] + x[2];
}

Tensors activated(const Site& x, const char* approximation) {
  if (x.out().dtype == float64 && &x.primitive == &gelu_tanh_op) return x.decomposed();
  return {emit("Gelu", x.in, x.out(), {{"approximate", approximation}})};
}

// The decomposition takes a third product to keep what is hidden out of the results. Here a value
// that is not finite becomes zeros, and spoils its key instead, which the mask can hide.
Tensors attended(const Site& x) {
  const auto& how = x.as<AttentionAttributes>();
  Tensors results = x.decomposed();
  // A mask may repeat a single query, and the causal rule would have to count those repeats.
  const bool may_repeat = how.causal && how.has_mask && x[0].shape()[-2] == 1;
  if (how.dropout > 0 || !how.hides_keys() || may_repeat) return results;
  const Tensor query = as_computed(x[0]);
  const Tensor value = for_each_query_head(x[2], how);
  const Tensor spoiled = sum(value - value, -1, true);
  Tensor scores = matmul(query, for_each_query_head(x[1], how) + spoiled, {.transpose_b = true}) *
                  scale_of_scores(query, how);
  if (how.has_bias) scores = scores + x[how.bias_at()];
  const Tensor visible = visible_keys(x.inputs(), how, scores);
  Tensor y = matmul(softmax(where(visible, scores, -INFINITY)), where(isnan(spoiled), 0, value));
  // With only the causal rule, every query sees the first key.
  if (how.has_mask || how.has_bias || how.has_length) {
    y = where(any(visible.rank() < 1 ? visible(newaxis) : visible, -1, true), y, 0);
  }
  results[0] = cast(how.positions_first ? transpose(y, {0, 2, 1, 3}) : y, x[0].dtype());
  return results;
}

}  // namespace

Tensor fused_form(const Site& site) {
  if (site.out().dtype != float32) return {};
  if (&site.primitive == &add_op) return as_batch_norm(site);
  if (&site.primitive == &minimum_op) return as_clip(site);
  if (&site.primitive != &select_op) return {};
  const Tensor leaky = as_leaky_relu(site);
  return leaky.defined() ? leaky : as_capped_relu(site);
}

ExportRules layer_exports() {
  return {
      {softmax_op, [](const Site& x) { return along_last_axis("Softmax", x); }},
      {log_softmax_op, [](const Site& x) { return along_last_axis("LogSoftmax", x); }},
      {gelu_op, [](const Site& x) { return activated(x, "none"); }},
      {gelu_tanh_op, [](const Site& x) { return activated(x, "tanh"); }},
      {layer_norm_op, in_float32(layer_normalized)},
      {rms_norm_op, in_float32(rms_normalized)},
      {group_norm_op, in_float32(group_normalized)},
      {attention_op, attended},
  };
}

}  // namespace reel::detail::onnx::exporting
