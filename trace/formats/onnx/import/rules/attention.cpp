// The layers of language models: attention, its recurrent forms, and products by experts.
#include <reel/convolution.hpp>

#include "trace/formats/onnx/import/rules/heads.hpp"

namespace reel::detail::onnx {
namespace {

Scoring scoring_of(const Op& op, const Tensor& query, const Tensor& key) {
  Scoring how{.cap = op.real("softcap", 0),
              .causal = op.flag("is_causal"),
              .before = op.integer("left_window_size", -1),
              .after = op.integer("right_window_size", -1)};
  if (std::min(how.before, how.after) < -1) fail<BadGraph>("the size of a window is below -1");
  if (op.find("scale") != nullptr) how.scale = op.real("scale");
  const std::int64_t stage = op.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail<BadGraph>("its qk_matmul_output_mode cannot be {}", stage);
  if (op.wants(3)) how.shown = static_cast<Scoring::Stage>(stage);
  if (op.has(3)) {
    const Tensor mask = op[3];
    if (known_rank(mask) > 4) fail("the mask cannot be {}", describe(mask));
    const bool broadcasts = op.opset() < 24 && mask.rank() > 0 && mask.shape()[-1] == 1;
    const auto whole = [&](const Tensor& given, Scalar hidden) {
      return broadcasts ? given : for_all_keys(given, extent_of(key, 2), hidden);
    };
    if (mask.dtype() == boolean) {
      how.mask = whole(mask, false);
    } else {
      how.bias = whole(cast(mask, query.dtype()), -INFINITY);
    }
  }
  if (op.has(4)) how.first = extent_of(op[4], 2);
  if (op.has(6)) {
    how.lengths = for_each_item(op[6]);
    how.first = how.lengths - extent_of(query, 2);
  }
  return how;
}

Values scaled_attention(const Op& op) {
  if (op.has(4) != op.has(5) || (op.has(4) && op.has(6))) {
    fail<BadGraph>("it takes both past keys and past values, or else lengths");
  }
  const bool is_merged = known_rank(op[0]) == 3;
  const auto with_heads = [&](int i, std::string_view count) {
    op.find(count);
    return is_merged ? split_heads(op[i], op.integer(count)) : with_rank(op[i], 4);
  };
  const auto present = [&](int i) {
    const Tensor fresh = with_heads(i, "kv_num_heads");
    return op.has(i + 3) ? concat({with_rank(op[i + 3], 4, "the past"), fresh}, 2) : fresh;
  };
  const Tensor query = with_heads(0, "q_num_heads");
  const Tensor key = present(1);
  const Tensor value = present(2);
  // No softmax of reel's is narrower than float32.
  const bool is_double = op.type("softmax_precision", float32).dtype == float64;
  const auto [y, scores] =
      attended(is_double ? cast(query, float64) : query, key, value, scoring_of(op, query, key));
  return {cast(is_merged ? merged_heads(y) : y, query.dtype()), key, value,
          scores.defined() ? cast(scores, query.dtype()) : scores};
}

Values turned(const Op& op) {
  const auto angles = [&](int i) { return op.has(3) ? gather(op[i], op[3]) : op[i]; };
  return rotary_embedding(op, op.integer("num_heads", 0), angles(1), angles(2));
}

// One position of LinearAttention. The row is the queries, the key, the value, and then the decay
// and the rate if the rule has them.
std::pair<Tensor, Tensor> state_and_output(Tensor state, const std::vector<Tensor>& row,
                                           bool decays, bool corrects) {
  if (decays) state = state * expand_dims(row[3], -1);
  Tensor value = expand_dims(row[2], -2);
  if (corrects) {
    value = expand_dims(row.back(), -1) * (value - matmul(expand_dims(row[1], -2), state));
  }
  state = state + expand_dims(row[1], -1) * value;
  return {state, matmul(row[0], state)};
}

Values linear_attention(const Op& op) {
  const int rule = op.choice("update_rule", "gated_delta gated delta linear");
  const bool decays = rule < 2;
  const bool corrects = rule % 2 == 0;
  if (decays != op.has(4) || corrects != op.has(5)) {
    fail<BadGraph>("its decay and beta do not fit its update_rule");
  }
  op.find("chunk_size");
  const std::int64_t key_heads = op.integer("kv_num_heads");
  const std::int64_t query_heads = op.integer("q_num_heads");
  const std::int64_t value_heads = op.integer("v_num_heads", 0);
  const std::int64_t heads = value_heads == 0 ? key_heads : value_heads;
  if (std::min({key_heads, query_heads, heads}) < 1 || query_heads % key_heads != 0 ||
      heads % key_heads != 0 || (value_heads != 0 && query_heads != key_heads)) {
    fail<BadGraph>("its numbers of heads do not fit each other");
  }
  // [positions, batch, heads, depth], with a head for each of the state's.
  const auto by_position = [&](int i, std::int64_t own) {
    require(op[i], Accepts::floats);
    const Tensor x = split_heads(as_computed(op[i]), own);
    return moved_axis(own < heads ? repeated_heads(x, tensor(heads)) : x, 2, 0);
  };
  const Tensor query = by_position(0, query_heads);
  const Tensor depth = extent_of(query, 3);
  const double scale = op.real("scale", 0);
  const Tensor scaled = scale == 0 ? query * rsqrt(cast(depth, query.dtype())) : query * scale;
  Flat rows{
      {split_axis(scaled, 2, heads), by_position(1, key_heads), by_position(2, heads)}, {}, {}};
  const Tensor sizes = joined({extent_of(query, 1), heads, depth, extent_of(rows.tensors[2], 3)});
  if (decays) rows.tensors.push_back(exp(by_position(4, heads)));
  if (corrects) {
    rows.tensors.push_back(expand_dims(moved_axis(as_computed(with_rank(op[5], 3)), 1, 0), -1));
  }

  const Tensor first = op.has(3) ? with_shape(cast(op[3], query.dtype()), sizes, "the past state")
                                 : zeros(sizes, query.dtype());
  const auto step = [&](const std::vector<Tensor>& state, const std::vector<Tensor>& row) {
    const auto [next, output] = state_and_output(state[0], row, decays, corrects);
    Flat outputs{{output}, {}, {}};
    if (op.wants(2)) outputs.tensors.push_back(next);
    return std::pair(Flat{{assumed(next, first.shape())}, {}, {}}, outputs);
  };
  const auto [last, stacks] = sweep_rows("the steps", step, rows, {{first}, {}, {}}, false);
  const auto batch_first = [&](const Tensor& x, const Tensor& item) {
    return moved_axis(reshape(x, joined({extents_of(query, 0, 2), item})), 0, 1);
  };
  const DType kept = op[op.has(3) ? 3 : 0].dtype();
  return {cast(batch_first(stacks[0], sizes(3) * std::max(heads, query_heads)), op[0].dtype()),
          cast(last[0], kept),
          op.wants(2) ? cast(batch_first(stacks[1], sizes(Slice{1, {}})), kept) : Tensor()};
}

Values causally_convolved(const Op& op) {
  const Tensor x = with_rank(op[0], 3);
  require_shape(op[1], {x.shape()[1], 1, unknown}, "the weights");
  const std::int64_t taps = small_integer(known_extent(with_rank(op[1], 3), 2));
  const std::int64_t dilation = small_integer(op.integer("dilation", 1));
  if (taps < 1 || dilation < 1) fail<BadGraph>("it has {} taps, {} apart", taps, dilation);
  const std::int64_t history = (taps - 1) * dilation;
  const Tensor sizes = joined({extents_of(x, 0, 2), history});
  const Tensor past =
      op.has(3) ? with_shape(op[3], sizes, "the past state") : filled(sizes, 0, x.dtype());
  const Tensor whole = concat({past, x}, 2);
  Tensor y = conv(channels_last(as_computed(whole)), transpose(as_computed(op[1]), {2, 1, 0}),
                  {.dilations = dilation});
  if (op.has(2)) y = y + as_computed(with_shape(op[2], extents_of(x, 1, 2), "the bias"));
  if (op.choice("activation", "none silu swish") != 0) y = silu(y);
  return {channels_first(cast(y, x.dtype())),
          whole(ellipsis, history == 0 ? Slice{0, 0} : Slice{-history, {}})};
}

// Each group multiplies only the rows that chose it.
Values grouped_product(const Op& op) {
  constexpr std::int64_t most_groups = 4096;  // since each has nodes of its own
  const Tensor x = with_rank(op[0], 2);
  const Tensor weights = with_rank(op[1], 3, "the weights");
  const Tensor choices = with_rank(op[2], 2, "the groups");
  const bool transposes = op.flag("transB");
  const std::int64_t groups = known_extent(weights, 0);
  if (groups < 1 || groups > most_groups) fail<Unimplemented>("it has {} groups", groups);
  const Tensor sizes = joined({extent_of(x, 0), extent_of(choices, 1)});
  const Tensor ids = flatten(with_shape(choices, sizes, "the groups"), 0);
  const std::vector<Tensor> places = partition(arange(size_of(ids)), ids, static_cast<int>(groups));
  std::vector<Tensor> parts = unstack(weights);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Tensor rows = gather(x, floor_divide(places[i], maximum(sizes(1), 1)));
    parts[i] = matmul(rows, parts[i], {.transpose_b = transposes});
  }
  const Tensor columns = extent_of(weights, transposes ? 1 : 2);
  const Tensor y = reshape(stitch(places, parts), joined({sizes, columns}));
  if (!op.has(3)) return y;
  return y + gather(with_shape(op[3], joined({groups, columns}), "the bias"), choices);
}

constexpr Rule attention_table[] = {
    {"Attention", scaled_attention, "0~ 1:4 2:4 0:4"},
    {"RotaryEmbedding", turned, "0~"},
    {"LinearAttention", linear_attention, "0:3 3|0:4 3|0:5"},
    {"CausalConvWithState", causally_convolved, "0:3"},
    {"GroupedMatMul", grouped_product, "0:3"},
};

}  // namespace

std::span<const Rule> attention_rules() { return attention_table; }

}  // namespace reel::detail::onnx
