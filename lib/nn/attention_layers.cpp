#include <reel/attention_layers.hpp>

#include <numeric>

#include "base/settings.hpp"
#include "nn/channels.hpp"

namespace reel::nn {

using namespace detail;

namespace {

// What shapes the block is not left to an OptionScope.
Dense projection(std::int64_t units, const char* name, const Activation& activation = {}) {
  return Dense(units, {.activation = activation, .use_bias = true, .name = name});
}

std::int64_t width_in_heads(const Tensor& x, std::int64_t heads) {
  const std::int64_t width = channels_of(x, "attention");
  if (x.rank() < 2 || width % heads != 0) {
    fail("attention: needs [..., positions, a multiple of {}], got {}", heads, describe(x));
  }
  return width;
}

// Between [..., positions, heads, depth] and [..., heads, positions, depth].
Tensor heads_swapped(const Tensor& x) {
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[x.rank() - 2], order[x.rank() - 3]);
  return transpose(x, order);
}

}  // namespace

Tensor Attention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                             AttentionOptions options) {
  const Building building(*this, name_, "attention", Builds::on_first_call);
  if (building) scale_ = get_variable("scale", {}, {query.dtype(), init::ones()});
  options.scale = options.scale.value_or(1);
  return attention(query * scale_, key, value, options);
}

MultiHeadAttention::MultiHeadAttention(std::int64_t heads, std::string name)
    : heads_(positive_count(heads, "MultiHeadAttention: the heads")), name_(std::move(name)) {}

Tensor MultiHeadAttention::operator()(const Tensor& x, const AttentionInputs& inputs) {
  const std::int64_t width = width_in_heads(x, heads_);
  const Building building(*this, name_, "multi_head_attention", Builds::on_first_call);
  if (building) {
    projections_.clear();
    for (const char* name : {"query", "key", "value", "output"}) {
      projections_.push_back(projection(width, name));
    }
  }
  const auto in_heads = [&](int which, const Tensor& source) {
    return heads_swapped(split_axis(projections_[which](source), source.rank() - 1, heads_));
  };
  Tensor memory = inputs.memory.defined() ? inputs.memory : x;
  // Padding that no query sees may hold a NaN, which would reach the projections' gradients.
  if (inputs.memory.defined() && inputs.mask.defined() && inputs.cache == nullptr) {
    const Tensor seen = known_rank(inputs.mask) > 1 ? any(inputs.mask, -2) : inputs.mask;
    memory = where(expand_dims(seen, -1), memory, 0);
  }
  const Tensor queries = in_heads(0, x);
  const Tensor keys = in_heads(1, memory);
  const Tensor values = in_heads(2, memory);

  AttentionOptions options{.causal = inputs.causal};
  if (inputs.mask.defined()) {
    options.mask = known_rank(inputs.mask) > 2 ? expand_dims(inputs.mask, -3) : inputs.mask;
  }
  const Tensor attended =
      heads_swapped(inputs.cache != nullptr ? inputs.cache->attend(queries, keys, values, options)
                                            : attention(queries, keys, values, options));
  return projections_[3](merge_axes(attended, attended.rank() - 2, 2));
}

TransformerBlock::TransformerBlock(std::int64_t heads, std::int64_t hidden,
                                   const TransformerOptions& options)
    : heads_(heads),
      options_(options),
      attention_norm_({.epsilon = options.epsilon, .first_axis = -1, .name = "attention_norm"}),
      attention_(heads, "attention"),
      dense_norm_({.epsilon = options.epsilon, .first_axis = -1, .name = "dense_norm"}),
      expand_(projection(hidden, "expand", options.activation)),
      dropout_(options.dropout) {}

Tensor TransformerBlock::operator()(const Tensor& x, const Training& training,
                                    const AttentionInputs& inputs) {
  const std::int64_t width = width_in_heads(x, heads_);
  const Building building(*this, options_.name, "transformer_block", Builds::on_first_call);
  Dense& contract = contract_ ? *contract_ : contract_.emplace(projection(width, "contract"));
  const auto residual = [&](const Tensor& y, LayerNorm& norm, const auto& half) {
    const Tensor total = y + dropout_(half(options_.norm_first ? norm(y) : y), training);
    return options_.norm_first ? total : norm(total);
  };
  const Tensor attended =
      residual(x, attention_norm_, [&](const Tensor& y) { return attention_(y, inputs); });
  return residual(attended, dense_norm_, [&](const Tensor& y) { return contract(expand_(y)); });
}

}  // namespace reel::nn
