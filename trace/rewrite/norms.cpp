// Rules for norms. A spelled-out one is raised without its scale and offset, and then takes those
// in, so that one pattern serves every combination.
#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "core/placement.hpp"
#include "trace/rewrite/rules.hpp"

namespace reel::detail {
namespace {

// Over the last axis, which stays as one of extent 1.
Pattern row_mean(const Pattern& x) {
  return Pattern(mean_op, {x}).such_that([](const Rewriter& rewriter, int value) {
    const Instruction* mean = rewriter.maker(value, mean_op);
    if (mean == nullptr || rewriter.layout(mean->inputs[0]).rank() == 0) return false;
    Shape shape = rewriter.layout(mean->inputs[0]).shape;
    shape.set(-1, 1);
    return rewriter.layout(value).shape == shape;
  });
}

// x / sqrt(mean(x^2) + epsilon)
Pattern over_root_mean_square(const Pattern& x, const Pattern& epsilon) {
  const Pattern padded = row_mean(squared(x)) + epsilon;
  const Pattern root(sqrt_op, {padded});
  return (x * (Pattern(rsqrt_op, {padded}) | (1 / root))) | (x / root);
}

struct SpelledNorms {
  Pattern x;
  Pattern scale;
  Pattern offset;
  Pattern epsilon = Pattern::scalar();
  Pattern mean = row_mean(x);
  Pattern rms = over_root_mean_square(x, epsilon);
  Pattern layer = over_root_mean_square(x - mean, epsilon);
  // As TensorFlow's batch_normalization writes it.
  Pattern factor = Pattern(rsqrt_op, {row_mean(squared(x - mean)) + epsilon}) * scale;
  Pattern distributed = x * factor + (offset - mean * factor);
};

// Multiplying by 1 and adding -0 change nothing, not even the sign of a zero.
Tensor neutral(const Tensor& x, double number) {
  const Unobserved as_constant;
  return full({x.shape()[-1]}, number, x.dtype());
}

bool is_negative_zero(std::optional<double> x) { return x == 0 && std::signbit(*x); }

bool raise_layer_norm(Rewriter& rewriter, const Instruction& last) {
  const auto& form = immortal<SpelledNorms>();
  const int result = last.outputs[0];
  const bool is_distributed = last.primitive == &add_op;
  const auto match = Match::of(rewriter, is_distributed ? form.distributed : form.layer, result);
  if (!match || !is_wide_float(rewriter.layout(result).dtype)) return false;
  const Tensor x = (*match)[form.x];
  const Tensor scale = is_distributed ? (*match)[form.scale] : neutral(x, 1);
  const Tensor offset = is_distributed ? (*match)[form.offset] : neutral(x, -0.0);
  // An infinite scale would give NaN in the distributed form, and not in the other.
  const auto is_finite = [&] {
    const Unobserved as_constant;
    return scale.has_value() && all(isfinite(scale)).item<bool>();
  };
  return (!is_distributed || is_finite()) && is_per_column(body(scale), body(x)) &&
         is_per_column(body(offset), body(x)) &&
         rewriter.replace(result, apply(layer_norm_op, {x, flatten(scale, 0), flatten(offset, 0)},
                                        NormAttributes{match->number(form.epsilon)}));
}

bool raise_rms_norm(Rewriter& rewriter, const Instruction& last) {
  const auto& form = immortal<SpelledNorms>();
  const int result = last.outputs[0];
  const auto match = Match::of(rewriter, form.rms, result);
  if (!match || !is_wide_float(rewriter.layout(result).dtype)) return false;
  const Tensor x = (*match)[form.x];
  return rewriter.replace(
      result, apply(rms_norm_op, {x, neutral(x, 1)}, NormAttributes{match->number(form.epsilon)}));
}

struct NormWithTerm {
  Pattern term;
  Pattern norm = Pattern(layer_norm_op, {Pattern()}) | Pattern(rms_norm_op, {Pattern()});
  Pattern whole = (norm * term) | (norm + term);
};

bool move_into_norm(Rewriter& rewriter, const Instruction& last) {
  const auto& form = immortal<NormWithTerm>();
  const auto match = Match::of(rewriter, form.whole, last.outputs[0]);
  if (!match) return false;
  const Instruction& norm = match->maker(form.norm);
  const std::size_t place = last.primitive == &multiply_op ? 1 : 2;
  const bool is_free =
      place < norm.inputs.size() &&
      (norm.inputs.size() < 3 || is_negative_zero(rewriter.number(norm.inputs[2]))) &&
      (place == 2 || rewriter.number(norm.inputs[1]) == 1);
  Tensors in = rewriter.inputs_of(norm);
  const Tensor term = (*match)[form.term];
  if (!is_free || !is_per_column(body(term), body(in[0]))) return false;
  in[place] = flatten(term, 0);
  return rewriter.replace(last.outputs[0],
                          apply(*norm.primitive, InputList(in.begin(), in.end()), norm.attributes));
}

// (x, scale) -> (mean, variance, the factor for x - mean)
REEL_PRIMITIVE(batch_statistics_op){
    .name = "BatchStatistics", .function = "batch_norm", .opcode = Opcode::batch_statistics};

// Apart from its statistics it is elementwise, and so joins the activation after it.
bool split_batch_norm(Rewriter& rewriter, const Instruction& norm) {
  const Tensors in = rewriter.inputs_of(norm);
  if (in[1].dtype() != float32) return false;
  const Spec channels{float32, in[1].shape()};
  const Tensors statistics = rewriter.emit(batch_statistics_op, std::array{in[0], in[1]},
                                           norm.attributes, {channels, channels, channels});
  const Tensor y = (cast(in[0], float32) - statistics[0]) * statistics[2] + in[2];
  return rewriter.replace(norm, std::array{cast(y, in[0].dtype()), statistics[0], statistics[1]});
}

// conv(x, w) * k + c is conv(x, w * k) + c. In 16 bits, a frozen batch norm widens a convolution's
// result, scales and shifts it, and narrows it again; a GPU's epilogue can only shift it.
bool fold_batch_norm(Rewriter& rewriter, const Instruction& narrowing) {
  const Body& result = rewriter.layout(narrowing.outputs[0]);
  if (!is_gpu(result.device) || !is_half_type(result.dtype)) return false;
  std::vector<const Instruction*> steps;  // last first
  int value = narrowing.inputs[0];
  while (rewriter.uses(value) == 1) {
    const Instruction* step = rewriter.maker(value);
    if (step == nullptr || !is_one_of(*step->primitive, {&add_op, &subtract_op, &multiply_op}) ||
        !rewriter.program().is_constant(step->inputs[1]) ||
        rewriter.layout(step->inputs[1]).shape != Shape{result.shape[-1]}) {
      break;
    }
    steps.push_back(step);
    value = step->inputs[0];
  }
  const Instruction* widening = rewriter.sole_maker(value, cast_op);
  const Instruction* conv =
      widening != nullptr ? rewriter.sole_maker(widening->inputs[0], conv_op) : nullptr;
  if (conv == nullptr || steps.empty() || rewriter.layout(value).dtype != float32 ||
      !rewriter.program().is_constant(conv->inputs[1]) ||
      rewriter.layout(conv->outputs[0]).shape != result.shape) {
    return false;
  }

  Tensor filter = rewriter[conv->inputs[1]];
  Tensor shift;
  {
    const Unobserved as_constants;
    shift = zeros({result.shape[-1]});
    Tensor scale = ones({result.shape[-1]});
    for (const Instruction* step : steps | std::views::reverse) {
      const Tensor term = rewriter[step->inputs[1]];
      if (step->primitive == &multiply_op) scale *= term;
      shift = apply(*step->primitive, {shift, term});
    }
    filter = cast(cast(filter, float32) * scale, filter.dtype());
    shift = cast(shift, filter.dtype());
    // An infinity would spread differently.
    if (!(all(isfinite(filter)) & all(isfinite(shift))).item<bool>()) return false;
  }
  rewriter.act_for(*conv);
  return rewriter.replace(
      narrowing.outputs[0],
      apply(conv_op, {rewriter[conv->inputs[0]], filter}, conv->attributes) + shift);
}

}  // namespace

RewriteRules norm_rewrites() {
  using enum RewriteStage;
  return {
      {"raise layer norm", raise, {&multiply_op, &divide_op, &add_op}, raise_layer_norm},
      {"raise RMS norm", raise, {&multiply_op, &divide_op}, raise_rms_norm},
      {"move scale or offset into norm", raise, {&multiply_op, &add_op}, move_into_norm},
      {"split batch norm", decompose, {&batch_norm_op}, split_batch_norm},
      {"fold batch norm into filter", join, {&cast_op}, fold_batch_norm},
  };
}

}  // namespace reel::detail
