// Rules for attention and rotary positions.
#include "core/attention.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "core/placement.hpp"
#include "trace/rewrite/rules.hpp"

namespace reel::detail {
namespace {

struct SpelledAttention {
  Pattern query;
  Pattern key;
  Pattern value;
  Pattern bias;
  Pattern mask;
  Pattern inverse_mask;
  Pattern factor = Pattern::scalar();
  Pattern divisor = Pattern::scalar();
  Pattern masked_score = Pattern::scalar();
  Pattern scores{matmul_op, {query, key}};
  Pattern scaled = (scores * factor) | (scores / divisor) | scores;
  Pattern biased = (scaled + bias) | scaled;
  Pattern masked = Pattern(select_op, {mask, biased, masked_score}) |
                   Pattern(select_op, {inverse_mask, masked_score, biased}) | biased;
  Pattern whole{matmul_op, {Pattern(softmax_op, {masked}), value}};
};

bool raise_attention(Rewriter& rewriter, const Instruction& last) {
  const auto& form = immortal<SpelledAttention>();
  const auto match = Match::of(rewriter, form.whole, last.outputs[0]);
  if (!match) return false;
  const Body& scores = rewriter.layout(match->value(form.scores));
  const auto& first = match->maker(form.scores).attributes.as<MatmulAttributes>();
  const double scale = match->has(form.factor)    ? match->number(form.factor)
                       : match->has(form.divisor) ? 1 / match->number(form.divisor)
                                                  : 1;
  const int rank = rewriter.layout(last.outputs[0]).rank();
  AttentionAttributes how{.scale = scale,
                          .has_mask = match->has(form.masked_score),
                          .has_bias = match->has(form.bias),
                          .positions_first = rank == 4};
  if (how.has_mask || how.has_bias) {
    how.masked_score = how.has_mask ? match->number(form.masked_score) : 0;
  }
  // The kernel scales the queries and not the scores, so a larger factor could overflow sooner.
  const bool is_safe_scale = scale >= std::numeric_limits<float>::min() && scale <= 1;
  // With fewer, a softmax over all rows at once is faster. So are products with packed weights.
  constexpr std::int64_t fewest_keys = 32;
  if (scores.shape[-1] < fewest_keys || !is_wide_float(scores.dtype) || scores.rank() < 3 ||
      !is_safe_scale || first.transpose_a ||
      last.attributes.as<MatmulAttributes>() != MatmulAttributes{} ||
      rewriter.layout(last.inputs[0]).shape != scores.shape ||
      rewriter.is_weight(match->value(form.key)) || (how.masked_score && is_gpu(scores.device))) {
    return false;
  }
  const Tensor key = (*match)[form.key];
  Tensors in{(*match)[form.query], first.transpose_b ? key : matrix_transpose(key),
             (*match)[form.value]};
  if (how.has_mask) {
    in.push_back(match->has(form.mask) ? (*match)[form.mask] : ~(*match)[form.inverse_mask]);
  }
  if (how.has_bias) in.push_back((*match)[form.bias]);
  const Tensor y = apply(attention_op, InputList(in.begin(), in.end()), how);
  return rewriter.replace(last.outputs[0],
                          how.positions_first ? contiguous(transpose(y, {0, 2, 1, 3})) : y);
}

// The value of which `part` is half number `which` along the last axis.
std::optional<int> whole_of(const Rewriter& rewriter, int part, int which) {
  const Instruction* cut = rewriter.maker(part);
  if (cut == nullptr || rewriter.layout(part).rank() == 0) return std::nullopt;
  const Body& whole = rewriter.layout(cut->inputs[0]);
  Shape doubled = rewriter.layout(part).shape;
  doubled.set(-1, 2 * doubled[-1]);
  bool is_half = whole.shape == doubled;
  if (is_half && cut->primitive == &slice_op && rewriter.integers_in(cut->inputs[1])) {
    const Array dense = view_of(whole, doubled, {dense_strides(doubled)});
    const Placement at = resolve_slice(dense, cut->attributes.as<SliceAttributes>(),
                                       &rewriter.layout(cut->inputs[1]))
                             .placement;
    is_half = at.offset == which * doubled[-1] / 2 && at.strides == dense.strides;
  } else {
    is_half = is_half && cut->primitive == &split_op && cut->outputs.size() == 2 &&
              cut->outputs[which] == part;
  }
  return is_half ? std::optional(cut->inputs[0]) : std::nullopt;
}

// Whether the second half of each row is known to repeat the first.
bool has_equal_halves(Rewriter& rewriter, int value) {
  const std::int64_t width = rewriter.layout(value).shape[-1];
  while (rewriter.layout(value).rank() > 0 && rewriter.layout(value).shape[-1] == width) {
    if (rewriter.program().is_constant(value)) {
      const Unobserved as_constants;
      const std::vector<Tensor> halves = split(rewriter[value], 2, -1);
      // The reciprocals tell 0 from -0.
      return all((halves[0] == halves[1]) & (1 / halves[0] == 1 / halves[1])).item<bool>();
    }
    const Instruction* maker = rewriter.maker(value);
    if (maker == nullptr) return false;
    const ValueList& in = maker->inputs;
    if (maker->primitive == &concat_op) {
      return in.size() == 2 && in[0] == in[1] && rewriter.layout(in[0]).shape[-1] != width;
    }
    const auto is_scalar = [&](int input) { return rewriter.layout(input).size == 1; };
    const bool keeps_rows =
        maker->primitive == &reshape_op || maker->primitive == &expand_dims_op ||
        maker->primitive == &squeeze_op ||
        (maker->primitive->is_elementwise && std::all_of(in.begin() + 1, in.end(), is_scalar));
    if (!keeps_rows) return false;
    value = in[0];
  }
  return false;
}

struct SpelledRotary {
  Pattern x;
  Pattern a;
  Pattern b;
  Pattern cos;
  Pattern sin;
  Pattern by_halves{concat_op, {a * cos - b * sin, b* cos + a* sin}};
  Pattern swapped{concat_op, {Pattern(negative_op, {b}), a}};
  Pattern by_rows = x * cos + swapped * sin;
};

bool raise_rotary(Rewriter& rewriter, const Instruction& last) {
  const auto& form = immortal<SpelledRotary>();
  const Body& result = rewriter.layout(last.outputs[0]);
  const bool by_rows = last.primitive == &add_op;
  const auto match = Match::of(rewriter, by_rows ? form.by_rows : form.by_halves, last.outputs[0]);
  if (!match || !is_wide_float(result.dtype) || kernel_for(rotary_op, result.device) == nullptr) {
    return false;
  }
  const Instruction& concat = by_rows ? match->maker(form.swapped) : last;
  const std::optional<int> x = whole_of(rewriter, match->value(form.a), 0);
  if (!x || x != whole_of(rewriter, match->value(form.b), 1) || concat.inputs.size() != 2 ||
      rewriter.layout(*x).shape != result.shape ||
      rewriter.layout(concat.outputs[0]).shape != result.shape) {
    return false;
  }
  const std::int64_t pairs = result.shape[-1] / 2;
  const Tensor cos = (*match)[form.cos];
  const Tensor sin = (*match)[form.sin];
  if (cos.rank() == 0 || cos.shape() != sin.shape() ||
      cos.shape()[-1] != pairs * (by_rows ? 2 : 1) ||
      (by_rows &&
       !(match->value(form.x) == x && has_equal_halves(rewriter, match->value(form.cos)) &&
         has_equal_halves(rewriter, match->value(form.sin))))) {
    return false;
  }
  const Slice half{0, pairs};
  return rewriter.replace(last.outputs[0],
                          apply(rotary_op, {rewriter[*x], cos(ellipsis, half), sin(ellipsis, half)},
                                RotaryAttributes{false}));
}

// AttentionGrad's inputs -> its results side by side, as [batch, positions, 3 * heads * depth]
REEL_PRIMITIVE(packed_attention_grad_op){.name = "PackedAttentionGrad",
                                         .function = "attention",
                                         .opcode = Opcode::packed_attention_grad};

// The gradient of a projection that gave the queries, keys and values needs no concatenation.
bool pack_attention_gradients(Rewriter& rewriter, const Instruction& concat) {
  if (concat.inputs.size() != 3 || !rewriter.program().is_on_gpu(concat)) return false;
  ValueList gradients;
  for (const int input : concat.inputs) {
    const Instruction* heads_joined = rewriter.sole_maker(input, reshape_op);
    if (heads_joined == nullptr || rewriter.uses(heads_joined->inputs[0]) != 1) return false;
    gradients.push_back(heads_joined->inputs[0]);
  }
  const Instruction* maker = rewriter.maker(gradients[0], attention_grad_op);
  if (maker == nullptr || maker->outputs != gradients ||
      !maker->attributes.as<AttentionAttributes>().positions_first) {
    return false;
  }
  const Shape& each = rewriter.layout(gradients[0]).shape;
  const Shape part{each[0], each[1], each[2] * each[3]};
  bool fits = rewriter.layout(concat.outputs[0]).shape == Shape{part[0], part[1], 3 * part[2]} &&
              rewriter.layout(maker->inputs[0]).shape == Shape{each[0], each[2], each[1], each[3]};
  for (std::size_t i = 0; i < 3; ++i) {
    fits = fits && rewriter.layout(gradients[i]).shape == each &&
           rewriter.layout(concat.inputs[i]).shape == part;
  }
  rewriter.act_for(*maker);
  return fits && rewriter.replace(
                     concat, rewriter.emit(packed_attention_grad_op, rewriter.inputs_of(*maker),
                                           maker->attributes, rewriter.specs_of(concat.outputs)));
}

}  // namespace

RewriteRules attention_rewrites() {
  using enum RewriteStage;
  return {
      {"raise attention", raise, {&matmul_op}, raise_attention},
      {"raise rotary positions", raise, {&add_op, &concat_op}, raise_rotary},
      {"pack attention gradients", fuse, {&concat_op}, pack_attention_gradients},
  };
}

}  // namespace reel::detail
