// ONNX Runtime's attention ops.
#include "trace/formats/onnx/import/rules/heads.hpp"
#include "trace/formats/onnx/import/rules/quantized.hpp"

namespace reel::detail::onnx {
namespace {

std::optional<double> scale_of(const Op& op) {
  const double scale = op.real("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

void refuse_flags(const Op& op, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (op.flag(name)) fail<Unimplemented>("it has {}", name);
  }
}

// The keys that are not padding. A vector has the ends for a batch, and perhaps then the starts.
Tensor real_keys(const Tensor& mask, const Tensor& key) {
  require(mask, Accepts::integers);
  const int rank = known_rank(mask, 1);
  if (rank > 3) fail<Unimplemented>("its mask is {}", describe(mask));
  if (rank > 1) return expand_dims(mask > 0, rank == 2 ? Axes({1, 2}) : Axes(1));
  const Tensor items = arange(extent_of(key, 0));
  const Tensor has_starts = size_of(mask) == 2 * size_of(items);
  const Tensor starts =
      where(has_starts, gather(mask, items + where(has_starts, size_of(items), 0)), 0);
  const Tensor keys = arange(extent_of(key, 2));
  return (keys >= for_each_item(starts)) & (keys < for_each_item(gather(mask, items)));
}

// For the ops whose padding has a finite bias, so that an item of only padding has an output too.
Scoring padded_scoring(const Op& op, const Tensor& key, const Tensor& mask, const Tensor& bias) {
  const DType wide = computed_as(key.dtype());
  Scoring how{.scale = scale_of(op), .causal = op.flag("unidirectional")};
  if (bias.defined()) how.bias = cast(with_rank(bias, 4, "the bias"), wide);
  if (mask.defined()) {
    const Tensor hidden = tensor(op.real("mask_filter_value", -10000), wide);
    how.bias = add_present(how.bias, where(real_keys(mask, key), 0, hidden));
  }
  return how;
}

// `all` has the queries, keys and values side by side, and `past` the keys on top of the values.
Values self_attention(const Op& op, const Tensor& all, const Tensor& mask, const Tensor& past,
                      const Tensor& bias) {
  refuse_flags(op, {"do_rotary", "past_present_share_buffer"});
  const Dims widths = op.integers("qkv_hidden_sizes", Dims());
  if (!widths.empty() && (widths.size() != 3 || std::ranges::min(widths) < 1)) {
    fail<BadGraph>("its qkv_hidden_sizes cannot be {}", as_written(Shape(widths)));
  }
  std::vector<Tensor> parts =
      widths.empty() ? split(all, 3, 2) : split_sizes(all, Shape(widths), 2);
  for (Tensor& part : parts) part = split_heads(part, op.integer("num_heads"));
  if (past.defined()) {
    const Tensor both = assumed(past, {2, unknown, unknown, unknown, unknown});
    for (const int i : {1, 2}) parts[i] = concat({both(i - 1), parts[i]}, 2);
  }
  Scoring how = padded_scoring(op, parts[1], mask, bias);
  if (past.defined()) how.first = extent_of(parts[1], 2) - extent_of(parts[0], 2);
  return {merged_heads(attended(parts[0], parts[1], parts[2], how).output),
          op.wants(1) ? stack({parts[1], parts[2]}) : Tensor()};
}

Values projected_attention(const Op& op) {
  const Tensor all = matmul(with_rank(op[0], 3), with_rank(op[1], 2, "the weights"));
  return self_attention(op, add_present(all, op.optional(2)), op.optional(3), op.optional(4),
                        op.optional(5));
}

Values quantized_attention(const Op& op) {
  const Tensor all = scaled_product(per_tensor({with_rank(op[0], 3), op[3], op.optional(6)}),
                                    {with_rank(op[1], 2, "the weights"), op[4], op.optional(7)});
  return self_attention(op, cast(all, op[2].dtype()) + op[2], op.optional(5), op.optional(8), {});
}

// The queries, keys and values of a MultiHeadAttention, with their heads and their bias.
std::vector<Tensor> heads_given(const Op& op) {
  const std::int64_t heads = op.integer("num_heads");
  std::vector<Tensor> parts;
  // The last input that is given may pack the later ones: [batch, positions, heads, parts, depth].
  for (int i = 0; parts.size() < 3; ++i) {
    if (known_rank(op[i]) == 5) {
      require_shape(op[i], {unknown, unknown, heads, 3 - i, unknown}, "a packed input");
      for (int part = 0; part < 3 - i; ++part) {
        parts.push_back(moved_axis(op[i](ellipsis, part, Slice{}), 2, 1));
      }
    } else {
      parts.push_back(i > 0 && op[i].rank() == 4 ? op[i] : split_heads(op[i], heads));
    }
  }
  if (!op.has(3)) return parts;
  const auto width = [&](int i) { return extent_of(parts[i], 3) * heads; };
  const std::vector<Tensor> biases = split_sizes(op[3], joined({width(0), width(1), width(2)}));
  // Keys and values that come with heads are from a cache, and have theirs already.
  for (int i = 0; i < (op.has(1) && op[1].rank() == 4 ? 1 : 3); ++i) {
    parts[i] = parts[i] + expand_dims(split_axis(biases[i], 0, heads), 1);
  }
  return parts;
}

Values multi_head_attention(const Op& op) {
  if (op.has(8) || op.has(9)) fail<Unimplemented>("its past shares a buffer with its present");
  std::vector<Tensor> parts = heads_given(op);
  const bool has_past = op.has(6) || op.has(7);
  for (int i = 1; i < 3 && has_past; ++i) {
    parts[i] = concat({with_rank(op[i + 5], 4, "the past"), parts[i]}, 2);
  }
  Scoring how = padded_scoring(op, parts[1], op.optional(4), op.optional(5));
  if (has_past) how.first = extent_of(op[6], 2);
  if (op.wants(3)) how.shown = Scoring::Stage::biased;
  const auto [y, scores] = attended(parts[0], parts[1], parts[2], how);
  return {merged_heads(y), parts[1], parts[2], scores};
}

// A cache of so many `slots`, in which each item has the `fresh` rows from its own `start` on, its
// past before them, and zeros after them.
Tensor updated_cache(const Tensor& past, const Tensor& fresh, const Tensor& start,
                     const Tensor& slots) {
  const Tensor blank =
      filled(joined({extents_of(fresh, 0, 2), 1, extent_of(fresh, 3)}), 0, fresh.dtype());
  const Tensor all = past.defined() ? concat({past, fresh, blank}, 2) : concat({fresh, blank}, 2);
  const Tensor last = extent_of(all, 2) - 1;
  const Tensor kept = last - extent_of(fresh, 2);
  const Tensor first =
      checked(squeeze(start, 3), start <= kept, "a length is past the end of the cache");
  const Tensor slot = arange(slots);
  const Tensor sources = where(slot < first, slot, minimum(slot - first + kept, last));
  const Tensor heads =
      reshape(arange(prod(extents_of(all, 0, 2))), joined({extents_of(all, 0, 2), 1}));
  return gather(merge_axes(all, 0, 3), heads * (last + 1) + sources);
}

// The queries, keys and values of a GroupQueryAttention, whose first query is at `first`.
std::vector<Tensor> grouped_heads(const Op& op, const Tensor& first) {
  const std::int64_t heads = small_integer(op.integer("num_heads"));
  const std::int64_t shared = small_integer(op.integer("kv_num_heads"));
  if (heads < 1 || shared < 1 || heads % shared != 0) {
    fail<BadGraph>("{} heads cannot share {}", heads, shared);
  }
  std::vector<Tensor> parts =
      op.has(1) ? std::vector{split_heads(op[0], heads), split_heads(op[1], shared),
                              split_heads(op[2], shared)}
                : split_sizes(split_heads(op[0], heads + 2 * shared), {heads, shared, shared}, 1);
  for (int i = 0; i < 2 && (op.has(14) || op.has(15)); ++i) {
    const double epsilon =
        op.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", op.real("qk_norm_epsilon", 1e-6));
    parts[i] = rms_norm(parts[i], op[14 + i], epsilon);
  }
  if (!op.flag("do_rotary")) return parts;
  const Tensor count = extent_of(parts[0], 2);
  Tensor positions = reshape(first, {-1, 1}) + arange(count);
  if (op.has(9)) {
    // Of those for a first prompt only the first counts.
    const Tensor given = cast(with_rank(op[9], 2, "the positions"), int64);
    const Tensor is_prompt = cast(as_scalar(op[6]), int64) == count;
    positions = op.has(16) ? given : where(is_prompt, given(0, 0) + arange(count), given);
  }
  for (const int i : {0, 1}) {
    parts[i] = rotated(parts[i], gather(op[7], positions), gather(op[8], positions),
                       op.flag("rotary_interleaved"));
  }
  return parts;
}

Values grouped_attention(const Op& op) {
  refuse_flags(op, {"sliding_window_cache"});
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) op.choice(name, "NONE");
  if (op.wants(3)) fail<Unimplemented>("its scores are an output");
  if (op.has(3) != op.has(4)) fail<BadGraph>("it takes both past keys and past values");
  const std::int64_t window = op.integer("local_window_size", -1);
  if (window == 0 || window < -1) fail<BadGraph>("its local_window_size cannot be {}", window);
  Scoring how{.scale = scale_of(op),
              .cap = op.real("softcap", 0),
              .lengths = for_each_item(op[5]) + 1,
              .causal = op.flag("causal", true),
              .before = window < 0 ? -1 : window - 1};
  // A first prompt may have padding at its end.
  const auto start_of = [&](const Tensor& rows) {
    return maximum(how.lengths - (op.has(16) ? for_each_item(op[16]) : rows), 0);
  };
  how.first = start_of(extent_of(with_rank(op[0], 3), 1));
  std::vector<Tensor> parts = grouped_heads(op, how.first);

  Tensor slots = cast(as_scalar(op[6]), int64);
  if (op.has(3)) slots = maximum(slots, extent_of(with_rank(op[3], 4, "the past"), 2));
  slots = checked(slots, how.lengths <= slots, "a length is past the total");
  for (const int i : {1, 2}) {
    parts[i] = updated_cache(op.optional(i + 2), parts[i], start_of(extent_of(parts[i], 2)), slots);
  }
  if (op.has(10)) how.bias = for_all_keys(with_rank(op[10], 4, "the bias"), slots, 0);
  if (op.has(11)) {
    how.sink = with_trailing_axes(with_shape(op[11], extents_of(parts[0], 1, 2), "the sinks"), 2);
  } else if (op.integer("smooth_softmax", 0) == 1) {
    how.sink = tensor(0.F);
  }
  return {merged_heads(attended(parts[0], parts[1], parts[2], how).output), parts[1], parts[2]};
}

Values turned_from_tables(const Op& op) {
  if (op.real("scale", 1) != 1) fail<Unimplemented>("it has a scale");
  const bool is_merged = known_rank(op[0], 3) == 3;
  // One number is the first of a run of positions.
  const Tensor positions =
      known_rank(op[1]) == 2
          ? op[1]
          : expand_dims(cast(as_scalar(op[1]), int64) + arange(extent_of(op[0], -2)), 0);
  const std::int64_t pairs = op.integer("rotary_embedding_dim", 0) / 2;
  const auto angles = [&](int i) {
    const Tensor table = with_rank(op[i], 2, "a cache");
    return gather(pairs > 0 ? table(Slice{}, Slice{0, pairs}) : table, positions);
  };
  std::int64_t heads = op.integer("num_heads", 0);
  if (heads == 0 && is_merged) {
    const std::int64_t width = known_extent(with_rank(op[2], 2, "a cache"), 1);
    heads = known_extent(op[0], 2) / 2 / std::max<std::int64_t>(width, 1);
  }
  return rotary_embedding(op, heads, angles(2), angles(3));
}

constexpr Rule fused_attention_table[] = {
    {"Attention", projected_attention, "0:3 0:5"},
    {"QAttention", quantized_attention, "2:3 2:5"},
    {"MultiHeadAttention", multi_head_attention, "0:3 0:4"},
    {"GroupQueryAttention", grouped_attention, "0:3 3|0:4 4|0:4 0:4"},
    {"RotaryEmbedding", turned_from_tables, "0~"},
};

}  // namespace

std::span<const Rule> fused_attention_rules() { return fused_attention_table; }

}  // namespace reel::detail::onnx
