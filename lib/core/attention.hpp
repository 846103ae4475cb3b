// The arguments of the attention primitives, as their kernels see them on any device.
//
//   Attention:     (query, key, value, extras...) -> y, and for 16-bit floats the log sums
//   AttentionGrad: (query, key, value, extras..., dy, and for 16-bit floats y and the log sums)
//                  -> the gradients of the query, key and value, and perhaps of the bias
//
// The extras are the mask, the bias, the length and dropout's key, as far as the attributes name
// them. Gradients are given for each item of the batch, also where an input was repeated.
#pragma once

#include <cmath>
#include <optional>

#include "core/backend.hpp"
#include "core/element.hpp"
#include "core/op_attributes.hpp"

namespace reel::detail {

struct AttentionAttributes {
  // Where each extra is among the inputs, if it is there.
  static std::size_t mask_at() { return 3; }
  std::size_t bias_at() const { return mask_at() + (has_mask ? 1 : 0); }
  std::size_t length_at() const { return bias_at() + (has_bias ? 1 : 0); }
  std::size_t key_at() const { return length_at() + (has_length ? 1 : 0); }
  std::size_t dy_at() const { return key_at() + (dropout > 0 ? 1 : 0); }

  bool hides_keys() const {
    return !masked_score && (causal || has_mask || has_bias || has_length);
  }
  bool operator==(const AttentionAttributes&) const = default;

  std::optional<double> scale{};
  double dropout = 0;
  std::int64_t group = 1;  // query heads to each head of keys and values
  bool causal = false;
  bool has_mask = false;
  bool has_bias = false;
  bool has_length = false;
  // The results, and dy, are [batch, positions, heads, depth], as the products around attention
  // want them. That does not hold for the log sums, or for the bias's gradient.
  bool positions_first = false;
  bool gives_bias_gradient = false;
  // For attention that was spelled out, on the CPU: the mask only replaces scores by this one, and
  // the bias is only added. So a NaN spreads, and a row of nothing but -inf gives NaN.
  std::optional<double> masked_score{};
};

// Every array is repeated to one batch of at least two axes, and ends in its matrix.
struct AttentionArrays {
  AttentionArrays(const KernelCall& call, bool is_gradient)
      : how(call.attributes.as<AttentionAttributes>()),
        scale(how.scale.value_or(1 / std::sqrt(static_cast<double>(call.in(0).shape[-1])))) {
    const Array result = heads_first(call.out());
    queries = result.shape[-2];
    keys = call.in(1).shape[-2];
    batch_ = Shape(Dims(std::max(4 - result.rank(), 0), 1));
    for (int axis = 0; axis < result.rank() - 2; ++axis) batch_.push_back(result.shape[axis]);

    query = repeated(call.in(0), queries, call.in(0).shape[-1]);
    key = repeated_for_group(call.in(1));
    value = repeated_for_group(call.in(2));
    if (how.has_mask) mask = repeated(call.in(AttentionAttributes::mask_at()), queries, keys);
    if (how.has_bias) bias = repeated(call.in(how.bias_at()), queries, keys);
    if (how.has_length) length = &call.in(how.length_at());
    if (how.dropout > 0) random_key = &call.in(how.key_at());
    const auto results = is_gradient ? call.inputs.subspan(how.dy_at() + 1) : call.outputs;
    if (!results.empty()) y = whole(heads_first(*results[0]));
    if (results.size() > 1) log_sums = results[1];
    if (!is_gradient) return;
    dy = whole(heads_first(call.in(how.dy_at())));
    d_query = whole(result);
    d_key = whole(heads_first(call.out(1)));
    d_value = whole(heads_first(call.out(2)));
    if (how.gives_bias_gradient) d_bias = whole(call.out(3));
  }

  // If so, all results are zeros.
  bool is_empty() const { return query.size == 0 || value.size == 0; }

  AttentionAttributes how;
  double scale;
  std::int64_t queries;
  std::int64_t keys;
  Array query;
  Array key;
  Array value;
  std::optional<Array> mask;
  std::optional<Array> bias;
  const Array* length = nullptr;
  const Array* random_key = nullptr;
  Array y;
  const Array* log_sums = nullptr;  // as given, with an element for each query
  Array dy;
  Array d_query;
  Array d_key;
  Array d_value;
  std::optional<Array> d_bias;  // with as many rows and columns as the given bias

 private:
  Array heads_first(const Array& x) const {
    const Dims& strides = x.strides;
    return !how.positions_first ? x
                                : view_of(x, {x.shape[0], x.shape[2], x.shape[1], x.shape[3]},
                                          {{strides[0], strides[2], strides[1], strides[3]}});
  }

  Array whole(const Array& x) const { return repeated(x, x.shape[-2], x.shape[-1]); }

  // With groups, the heads become two axes: those of the keys, and those within a group.
  Array repeated(const Array& x, std::int64_t rows, std::int64_t columns) const {
    return in_groups(x, batch_[-1], rows, columns);
  }

  Array repeated_for_group(const Array& x) const {
    return in_groups(x, batch_[-1] / how.group, x.shape[-2], x.shape[-1]);
  }

  Array in_groups(const Array& x, std::int64_t heads, std::int64_t rows,
                  std::int64_t columns) const {
    Shape shape = batch_;
    shape.set(-1, heads);
    shape.push_back(rows);
    shape.push_back(columns);
    Dims strides = broadcast_strides(x, shape);
    if (how.group > 1) {
      const std::size_t axis = strides.size() - 3;
      const std::int64_t within = heads == batch_[-1] ? strides[axis] : 0;
      strides[axis] *= heads == batch_[-1] ? how.group : 1;
      strides.push_back(strides[axis + 2]);
      strides[axis + 2] = std::exchange(strides[axis + 1], within);
      shape.set(-3, batch_[-1] / how.group);
      shape.set(-2, how.group);
      shape.set(-1, rows);
      shape.push_back(columns);
    }
    return view_of(x, shape, {strides});
  }

  Shape batch_;
};

// Which keys a query sees, apart from the mask and the bias.
struct KeyRange {
  // With a `length`, the queries are the last of that many positions.
  constexpr KeyRange(std::int64_t queries, std::int64_t all_keys, bool is_causal,
                     const std::int64_t* length)
      : causal(is_causal) {
    // Any other length acts as one of these, which cannot overflow.
    const std::int64_t filled = length == nullptr ? all_keys
                                : *length < 0     ? 0
                                                  : lesser(*length, all_keys + queries);
    keys = lesser(filled, all_keys);
    first_position = length == nullptr ? 0 : filled - queries;
  }

  // It sees so many of the first.
  constexpr std::int64_t seen_by(std::int64_t query) const {
    const std::int64_t position = first_position + query;
    return !causal ? keys : position < 0 ? 0 : lesser(position + 1, keys);
  }

  static constexpr std::int64_t lesser(std::int64_t a, std::int64_t b) { return a < b ? a : b; }

  bool causal;
  std::int64_t keys = 0;
  std::int64_t first_position = 0;
};

}  // namespace reel::detail
