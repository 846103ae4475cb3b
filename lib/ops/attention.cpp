// Attention is one primitive, whatever its shapes, mask and type. See core/attention.hpp for its
// inputs.
#include "ops/attention.hpp"

#include <reel/statistics.hpp>

#include "core/attention.hpp"
#include "ops/draws.hpp"
#include "ops/extremes.hpp"
#include "ops/linalg.hpp"
#include "ops/precision.hpp"

namespace reel::detail {
namespace {

// Where both hold. An undefined mask holds everywhere.
Tensor both(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() ? a & b : a.defined() ? a : b;
}

// Adding it repeats a tensor to the batch of `x`.
Tensor zero_for_each_matrix(const Tensor& x) { return sum(filled_like(x, 0), {-2, -1}, true); }

// To or from the layout of the results.
Tensor laid_out(const Tensor& x, const AttentionAttributes& how) {
  return how.positions_first ? transpose(x, {0, 2, 1, 3}) : x;
}

// Undefined if each query has all of them.
Tensor keys_in_range(const Tensor& scores, bool causal, const Tensor& length) {
  if (!causal && !length.defined()) return {};
  const Tensor keys = arange(extent_of(scores, -1));
  if (!causal) return keys < length;
  const Tensor count = extent_of(scores, -2);
  const Tensor positions = length.defined() ? arange(count) + (length - count) : arange(count);
  return keys <= expand_dims(positions, 1);
}

// Attention in ordinary ops, in the type that it is computed in. A NaN or an infinity reaches a
// result only through a key that a query sees, and a gradient only if that result has one.
class AttentionInOps {
 public:
  AttentionInOps(Inputs in, const AttentionAttributes& how)
      : how_(how),
        dtype_(computed_as(in[0].dtype())),
        scale_(scale_of_scores(in[0], how)),
        query_(as_computed(in[0]) * scale_),
        key_(for_each_query_head(in[1], how)),
        value_(for_each_query_head(in[2], how)),
        scores_(matmul(query_, key_, {.transpose_b = true})) {
    if (how.has_bias) {
      bias_ = in[how.bias_at()];
      scores_ = scores_ + bias_;
    }
    if (how.has_mask) {
      // This gives them their whole shape.
      scores_ = where(in[AttentionAttributes::mask_at()], scores_, 0);
    }
    visible_ = visible_keys(in, how, scores_);
    if (visible_.defined()) {
      // A row of only -inf would make NaN, so a query that sees no key gets scores of 0.
      sees_any_ = any(visible_.rank() < 1 ? visible_ & tensor({true}) : visible_, -1, true);
      scores_ = where(visible_, scores_, where(sees_any_, -INFINITY, tensor(0, dtype_)));
    }
    weights_ = if_it_sees_any(softmax(scores_));
    if (how.dropout > 0) {
      const Tensor all = weights_ + zero_for_each_matrix(value_);
      kept_ = draw(Distribution::uniform, in[how.key_at()], shape_of(all), float32) >= how.dropout;
    }
    y_ = product(dropped(weights_), value_);
  }

  const Tensor& y() const { return y_; }

  Tensor log_sums() const {
    const Tensor sums = if_it_sees_any(logsumexp(scores_, -1, true));
    return sum(broadcast_to(sums, shape_of(sum(y_, -1, true))), -1);
  }

  Tensors gradients(const Tensor& dy) const {
    const Tensor common = sum(dy * y_, -1, true);
    Tensor d_scores = (dropped(matmul(dy, value_, {.transpose_b = true})) - common) * weights_;
    Tensor weights = dropped(weights_);
    if (visible_.defined()) {
      const Tensor counts = visible_ & (isfinite(common) | (sum(abs(dy), -1, true) != 0));
      d_scores = where(counts, std::move(d_scores), 0);
      weights = where(counts, std::move(weights), 0);
    }
    const Tensor queries = query_ * filled_like(common, 1);
    Tensors all{product(d_scores, key_) * scale_, product(d_scores, queries, {.transpose_a = true}),
                product(weights, dy, {.transpose_a = true})};
    if (how_.gives_bias_gradient) {
      all.push_back(sum_like(d_scores, zero_for_each_matrix(dy) + filled_like(bias_, 0)));
    }
    return all;
  }

 private:
  Tensor if_it_sees_any(const Tensor& x) const {
    return sees_any_.defined() ? where(sees_any_, x, 0) : x;
  }

  Tensor dropped(const Tensor& x) const {
    return kept_.defined() ? where(kept_, x * (1 / (1 - how_.dropout)), 0) : x;
  }

  Tensor product(const Tensor& a, const Tensor& b, const MatmulOptions& options = {}) const {
    return visible_.defined() ? matmul_no_nan(a, b, options) : matmul(a, b, options);
  }

  const AttentionAttributes& how_;
  DType dtype_;
  Tensor scale_;
  Tensor query_;  // scaled
  Tensor key_;
  Tensor value_;
  Tensor scores_;
  Tensor bias_;
  Tensor visible_;
  Tensor sees_any_;
  Tensor weights_;
  Tensor kept_;
  Tensor y_;
};

Tensors attention_in_ops(Inputs in, Attributes attributes) {
  const auto& how = attributes.as<AttentionAttributes>();
  const AttentionInOps all(in, how);
  Tensors results{contiguous(laid_out(cast(all.y(), in[0].dtype()), how))};
  if (is_half_type(in[0].dtype())) results.push_back(all.log_sums());
  return results;
}

// It works y and the log sums out again, so a second derivative needs no path through them.
Tensors attention_grad_in_ops(Inputs in, Attributes attributes) {
  const auto& how = attributes.as<AttentionAttributes>();
  Tensors results = AttentionInOps(in, how).gradients(as_computed(laid_out(in[how.dy_at()], how)));
  for (std::size_t i = 0; i < 3; ++i) {
    results[i] = contiguous(laid_out(cast(results[i], in[0].dtype()), how));
  }
  return results;
}

// [batch..., queries, keys], as far as that is known.
Shape scores_shape(Inputs in, const AttentionAttributes& how) {
  for (std::size_t i = 0; i < 3; ++i) {
    require(in[i], Accepts::floats);
    require_same_type(in[0], in[i]);
    known_rank(in[i], 2);
  }
  const Shape query{in[0].shape()[-1], in[2].shape()[-2]};
  const Shape key{in[1].shape()[-1], in[1].shape()[-2]};
  if (!query.compatible_with(key) || query[0] == 0) {
    fail("the queries {}, keys {} and values {} do not fit each other", describe(in[0]),
         describe(in[1]), describe(in[2]));
  }
  const std::int64_t keys = merged(query, key)[1];
  Shape shape = leading(in[0].shape(), -2);
  for (std::size_t i = 1; i < 3; ++i) {
    Shape batch = leading(in[i].shape(), -2);
    if (how.group > 1 && batch[-1] != unknown) batch.set(-1, batch[-1] * how.group);
    shape = broadcast_shapes(shape, batch);
  }
  shape.push_back(in[0].shape()[-2]);
  shape.push_back(keys);
  for (std::size_t i = AttentionAttributes::mask_at(); i < how.length_at(); ++i) {
    shape = broadcast_shapes(shape, in[i].shape());
  }
  if (keys == 1 && shape[-1] != 1 && shape[-1] != unknown) {
    fail("the mask or the bias is for {} keys, but there is one", shape[-1]);
  }
  shape.set(-1, keys);
  if (how.has_length) require_shape(in[how.length_at()], {}, "the length");
  return shape;
}

// A batch like that of `scores`, of other matrices.
Shape with_matrices(Shape scores, std::int64_t rows, std::int64_t columns) {
  scores.set(-2, rows);
  scores.set(-1, columns);
  return scores;
}

Spec result_spec(Inputs in, const AttentionAttributes& how, const Shape& shape) {
  return {in[0].dtype(),
          how.positions_first ? Shape{shape[0], shape[2], shape[1], shape[3]} : shape};
}

void infer_attention(Inputs in, Attributes attributes, Specs& out) {
  const auto& how = attributes.as<AttentionAttributes>();
  const Shape scores = scores_shape(in, how);
  out.push_back(result_spec(in, how, with_matrices(scores, scores[-2], in[2].shape()[-1])));
  if (is_half_type(in[0].dtype())) out.push_back({float32, leading(scores, -1)});
}

void infer_attention_grad(Inputs in, Attributes attributes, Specs& out) {
  const auto& how = attributes.as<AttentionAttributes>();
  const Shape scores = scores_shape(in, how);
  for (std::size_t i = 0; i < 3; ++i) {
    const Shape shape = with_matrices(scores, scores[i == 0 ? -2 : -1], in[i].shape()[-1]);
    out.push_back(result_spec(in, how, shape));
  }
  if (how.gives_bias_gradient) {
    const Tensor& bias = in[how.bias_at()];
    const Shape own = broadcast_shapes(bias.shape(), {1, 1});
    out.push_back({bias.dtype(), with_matrices(scores, own[-2], own[-1])});
  }
}

// Adds up the gradients of the query heads that share a key or a value.
Tensor summed_over_groups(const Tensor& gradient, const Tensor& input, std::int64_t group) {
  const Tensor sizes = joined({shape_of(gradient)(Slice{0, -3}), extent_of(input, -3), group,
                               extent_of(input, -2), extent_of(input, -1)});
  return sum(reshape(gradient, sizes), -3);
}

}  // namespace

Tensor scale_of_scores(const Tensor& query, const AttentionAttributes& how) {
  const DType dtype = computed_as(query.dtype());
  return how.scale ? tensor(*how.scale, dtype) : rsqrt(cast(extent_of(query, -1), dtype));
}

Tensor for_each_query_head(const Tensor& x, const AttentionAttributes& how) {
  if (how.group == 1) return as_computed(x);
  const Tensor heads = floor_divide(arange(extent_of(x, -3) * how.group), how.group);
  return gather(as_computed(x), heads, -3);
}

Tensor visible_keys(Inputs in, const AttentionAttributes& how, const Tensor& scores) {
  Tensor visible = how.has_bias ? in[how.bias_at()] != -INFINITY : Tensor();
  if (how.has_mask) visible = both(visible, in[AttentionAttributes::mask_at()]);
  const Tensor length = how.has_length ? in[how.length_at()] : Tensor();
  return both(visible, keys_in_range(scores, how.causal, length));
}

REEL_PRIMITIVE(attention_grad_op){
    .name = "AttentionGrad",
    .function = "attention",
    .opcode = Opcode::attention_grad,
    .infer = infer_attention_grad,
    .keeps = Keeps::inputs,
    .decompose = attention_grad_in_ops,
};

namespace {

void attention_gradient(Backward& b) {
  if (!b.grad().defined()) return;
  AttentionAttributes how = b.attributes.as<AttentionAttributes>();
  how.gives_bias_gradient = how.has_bias && b.wanted[how.bias_at()];
  InputList in(b.inputs.begin(), b.inputs.end());
  in.emplace_back(b.grad());
  if (b.outputs.size() > 1) {
    for (const Tensor& output : b.outputs) in.emplace_back(output);
  }
  const Tensors each = apply_all({attention_grad_op, in, how});
  for (std::size_t i = 0; i < 3; ++i) {
    b.give(i, [&] {
      const Tensor by_head = laid_out(each[i], how);
      return sum_like(
          i > 0 && how.group > 1 ? summed_over_groups(by_head, b.in(i), how.group) : by_head,
          b.in(i));
    });
  }
  if (how.gives_bias_gradient) b.results[how.bias_at()] = sum_like(each[3], b.in(how.bias_at()));
}

// The number of query heads that share a head of keys, if that is not mere broadcasting.
std::int64_t group_size(const Tensor& query, const Tensor& key, const Tensor& value) {
  if (query.rank() < 3 || key.rank() < 3 || value.rank() < 3) return 1;
  const std::int64_t heads = lasting_shape(query)[-3];
  const std::int64_t shared = lasting_shape(key)[-3];
  const bool groups =
      shared > 1 && heads > shared && heads % shared == 0 && value.shape()[-3] == shared;
  return groups ? heads / shared : 1;
}

}  // namespace

// The log of the sum of a query's exponentials is 0 if it sees no key. It is only for the gradient,
// and none flows through it.
REEL_PRIMITIVE(attention_op){
    .name = "Attention",
    .function = "attention",
    .opcode = Opcode::attention,
    .infer = infer_attention,
    .gradient = attention_gradient,
    .decompose = attention_in_ops,
};

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
              const AttentionOptions& options, const Tensor& random_key) {
  require(query, Accepts::floats);
  SmallVector<Tensor, 7> in{narrowed(query), narrowed(key), narrowed(value)};
  const DType dtype = in[0].dtype();
  AttentionAttributes how{.scale = options.scale,
                          .dropout = options.dropout,
                          .group = group_size(query, key, value),
                          .causal = options.causal,
                          .has_mask = options.mask.defined(),
                          .has_bias = options.bias.defined(),
                          .has_length = options.length.defined()};
  if (how.has_mask) {
    if (options.mask.dtype() != boolean) {
      fail("the mask must be bool, got {}", describe(options.mask));
    }
    in.push_back(options.mask);
  }
  if (how.has_bias && !may_mix(dtype, options.bias.dtype())) require_same_type(in[0], options.bias);
  // Or the scope would narrow the bias.
  const FullPrecision decided;
  if (how.has_bias) in.push_back(cast(options.bias, computed_as(dtype)));
  if (how.has_length) {
    require(options.length, Accepts::integers);
    in.push_back(cast(options.length, int64));
  }
  if (how.dropout > 0) in.push_back(random_key);
  const InputList inputs(in.begin(), in.end());
  how.positions_first = scores_shape(inputs, how).rank() == 4;
  return laid_out(apply_all({attention_op, inputs, how})[0], how);
}

}  // namespace reel::detail
