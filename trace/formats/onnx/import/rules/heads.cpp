#include "trace/formats/onnx/import/rules/heads.hpp"

#include <reel/attention.hpp>

namespace reel::detail::onnx {
namespace {

// Where a query may see a key, or undefined for everywhere.
Tensor visible_keys(const Tensor& query, const Tensor& key, const Scoring& how, bool causal) {
  Tensor visible = how.mask;
  const auto only = [&](const Tensor& part) {
    visible = visible.defined() ? visible & part : part;
  };
  const auto keys = [&] { return arange(extent_of(key, 2)); };
  if (how.lengths.defined()) only(keys() < how.lengths);
  if (!causal && how.before < 0 && how.after < 0) return visible;
  const Tensor ahead = keys() - add_present(expand_dims(arange(extent_of(query, 2)), 1), how.first);
  if (causal || how.after >= 0) only(ahead <= (causal ? 0 : how.after));
  if (how.before >= 0) only(ahead >= -how.before);
  return visible;
}

// A query that sees no key has weights of zero.
Tensor weights_of(const Tensor& scores, const Tensor& sink) {
  if (sink.defined()) {
    const Tensor column =
        broadcast_to(cast(sink, scores.dtype()), joined({extents_of(scores, 0, -1), 1}));
    return softmax(concat({column, scores}, -1))(ellipsis, Slice{1, {}});
  }
  const Tensor sees_any = any(scores != -INFINITY, -1, true);
  return where(sees_any, softmax(where(sees_any, scores, 0)), 0);
}

Attended spelled_out(const Tensor& query, const Tensor& key, const Tensor& value,
                     const Scoring& how) {
  const DType wide = computed_as(query.dtype());
  const auto for_each_query = [&](const Tensor& x) {
    return repeated_heads(cast(x, wide), extent_of(query, 1));
  };
  const Tensor scale =
      how.scale ? tensor(*how.scale, wide) : rsqrt(cast(extent_of(query, 3), wide));
  const Tensor products =
      matmul(as_computed(query) * scale, for_each_query(key), {.transpose_b = true});
  const Tensor capped = how.cap > 0 ? how.cap * tanh(products / how.cap) : products;
  Tensor biased = how.bias.defined() ? capped + cast(how.bias, wide) : capped;
  if (const Tensor visible = visible_keys(query, key, how, how.causal); visible.defined()) {
    biased = where(visible, biased, -INFINITY);
  }
  const Tensor weights = weights_of(biased, how.sink);
  const Tensor stages[] = {products, capped, biased, weights};
  return {cast(matmul(weights, for_each_query(value)), query.dtype()),
          how.shown ? cast(stages[static_cast<int>(*how.shown)], query.dtype()) : Tensor()};
}

}  // namespace

Tensor split_heads(const Tensor& x, std::int64_t heads) {
  return moved_axis(split_axis(with_rank(x, 3), 2, small_integer(heads)), 2, 1);
}

Tensor merged_heads(const Tensor& x) { return merge_axes(moved_axis(x, 1, 2), 2, 2); }

Tensor repeated_heads(const Tensor& x, const Tensor& heads) {
  const Tensor own = extent_of(x, 1);
  if (own.has_value() && heads.has_value() && (own == heads).item<bool>()) return x;
  const Tensor divisor = maximum(own, 1);
  const Tensor run = checked(floor_divide(heads, divisor), mod(heads, divisor) == 0,
                             "the numbers of heads are not multiples of each other");
  return gather(x, floor_divide(arange(heads), maximum(run, 1)), 1);
}

Tensor for_each_item(const Tensor& numbers) {
  require(numbers, Accepts::integers);
  return reshape(cast(numbers, int64), joined({size_of(numbers), 1, 1, 1}));
}

Tensor for_all_keys(const Tensor& x, const Tensor& keys, Scalar value) {
  if (known_rank(x) == 0) return x;
  const Tensor missing = keys - extent_of(x, -1);
  if (missing.has_value() && missing.item<std::int64_t>() == 0) return x;
  return concat({x, filled(joined({extents_of(x, 0, -1), missing}), value, x.dtype())}, -1);
}

Attended attended(const Tensor& query, const Tensor& key, const Tensor& value, const Scoring& how) {
  require(query, Accepts::floats);
  if (how.cap > 0 || how.shown || how.sink.defined()) return spelled_out(query, key, value, how);
  // The kernel shares keys among heads only if it knows their numbers.
  const bool knows_heads = lasting_shape(query)[1] != unknown && lasting_shape(key)[1] != unknown &&
                           lasting_shape(value)[1] != unknown;
  const auto prepared = [&](const Tensor& x) {
    return cast(knows_heads ? x : repeated_heads(x, extent_of(query, 1)), query.dtype());
  };
  // It skips the keys that `causal` hides, but has one offset for the whole batch.
  const bool skips = how.causal && (!how.first.defined() || how.first.rank() == 0);
  const AttentionOptions options{
      .mask = visible_keys(query, key, how, how.causal && !skips),
      .bias = how.bias.defined() ? cast(how.bias, query.dtype()) : Tensor(),
      .causal = skips,
      .scale = how.scale,
      .length = skips && how.first.defined() ? how.first + extent_of(query, 2) : Tensor()};
  return {attention(query, prepared(key), prepared(value), options), {}};
}

Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved) {
  require(x, Accepts::floats);
  const auto for_all_heads = [&](const Tensor& given) {
    const Tensor whole = with_shape(with_rank(given, 3), shape_of(cosines), "the sines");
    return expand_dims(cast(whole, computed_as(x.dtype())), 1);
  };
  // The kernel counts on pairs that fit.
  known_extent(x, 3);
  return apply(rotary_op, {x, for_all_heads(cosines), for_all_heads(sines)},
               RotaryAttributes{interleaved});
}

Tensor rotary_embedding(const Op& op, std::int64_t heads, const Tensor& cosines,
                        const Tensor& sines) {
  const bool is_merged = known_rank(op[0]) == 3;
  const Tensor x = is_merged ? split_heads(op[0], heads) : with_rank(op[0], 4);
  const std::int64_t given = op.integer("rotary_embedding_dim", 0);
  const std::int64_t turned = given == 0 ? known_extent(x, 3) : given;
  if (turned < 0 || turned % 2 != 0) fail<BadGraph>("it cannot turn {} elements in pairs", turned);
  const Shape pairs{unknown, unknown, turned / 2};
  require_shape(cosines, pairs, "the cosines");
  const Tensor y =
      rotated(x, assumed(cosines, pairs), assumed(sines, pairs), op.flag("interleaved"));
  return is_merged ? merged_heads(y) : y;
}

}  // namespace reel::detail::onnx
