#include "ops/attention.hpp"

#include <reel/attention.hpp>

#include <cmath>

#include "ops/all.hpp"
#include "ops/precision.hpp"

namespace reel {
namespace detail {
namespace {

Tensor earlier_keys(const Tensor& query, const Tensor& key) {
  return arange(extent_of(key, -2)) <= expand_dims(arange(extent_of(query, -2)), 1);
}

Tensor attention_weights(Inputs in, Attributes attributes) {
  const auto [scale, causal] = attributes.as<AttentionAttributes>();
  const Tensor scores = matmul(in[0] * scale, in[1], {.transpose_b = true});
  return softmax(causal ? where(earlier_keys(in[0], in[1]), scores, -INFINITY) : scores);
}

// `in` starts with the query, key, value and dy.
Tensors gradients_through(const Tensor& weights, Inputs in, Attributes attributes) {
  const Tensor d_scores = through_softmax(weights, matmul(in[3], in[2], {.transpose_b = true})) *
                          attributes.as<AttentionAttributes>().scale;
  return {matmul(d_scores, in[1]), matmul(d_scores, in[0], {.transpose_a = true}),
          matmul(weights, in[3], {.transpose_a = true})};
}

Tensors attention_grad_in_ops(Inputs in, Attributes attributes) {
  return gradients_through(attention_weights(in, attributes), in, attributes);
}

// Whether they are batches of one fixed shape, of matrices that fit each other and are not empty.
bool suit_kernel(const Tensor& query, const Tensor& key, const Tensor& value) {
  const Shape batch = leading(query.shape(), -2);
  return query.size() > 0 && key.size() > 0 && value.size() > 0 &&
         leading(key.shape(), -2) == batch && leading(value.shape(), -2) == batch &&
         key.shape()[-1] == query.shape()[-1] && value.shape()[-2] == key.shape()[-2];
}

// A copy in a graph may have unknown extents, and then be fed an empty batch.
bool is_open_or_empty(Inputs in) {
  bool open = false;
  bool empty = true;
  for (std::size_t i = 0; i < 3; ++i) {
    known_rank(in[i], 2);
    open = open || !has_fixed_shape(in[i]);
    empty = empty && leading(in[i].shape(), -2).size() == 0;
  }
  return open || empty;
}

[[noreturn]] void fail_to_fit(Inputs in) {
  fail("{}, {} and {} do not fit each other", describe(in[0]), describe(in[1]), describe(in[2]));
}

// The same for FlashAttention, whose kernels hold a row in one warp. The mask must not add to the
// scores' shape.
bool suit_flash(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  const std::int64_t deepest = query.dtype() == float64 ? 128 : 256;
  if (query.rank() > 4 || !suit_kernel(query, key, value) ||
      std::max(query.shape()[-1], value.shape()[-1]) > deepest) {
    return false;
  }
  if (!mask.defined()) {
    return true;
  }
  bool fits = mask.dtype() == boolean && has_fixed_shape(mask) && mask.rank() <= query.rank();
  for (int axis = -1; fits && axis >= -mask.rank(); --axis) {
    const std::int64_t extent = mask.shape()[axis];
    fits = extent == 1 || extent == (axis == -1 ? key.shape()[-2] : query.shape()[axis]);
  }
  return fits;
}

Tensor mask_among(Inputs in, std::size_t position) {
  return in.size() > position ? in[position] : Tensor();
}

void check_flash(Inputs in, const Tensor& mask) {
  for (std::size_t i = 0; i < 3; ++i) {
    require(in[i], Accepts::floats);
    require_same_type(in[0], in[i]);
    if (known_rank(in[i]) != 4) {
      fail_to_fit(in);
    }
  }
  const bool is_open = is_open_or_empty(in) || (mask.defined() && !has_fixed_shape(mask));
  if (!is_open && !suit_flash(in[0], in[1], in[2], mask)) {
    fail_to_fit(in);
  }
}

// Between [batch, heads, positions, depth] and [batch, positions, heads, depth].
Tensor heads_and_positions_swapped(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }

Spec by_position(const Tensor& rows, const Tensor& columns) {
  const Shape& shape = rows.shape();
  return {rows.dtype(), {shape[0], shape[2], shape[1], columns.shape()[3]}};
}

Tensor as_computed(const Tensor& x) { return cast(x, computed_as(x.dtype())); }

// The scores in the type that they are computed in. Those of a query that sees no key are 0.
struct MaskedScores {
  MaskedScores(const Tensor& query, const Tensor& key, const Tensor& mask, Attributes attributes) {
    const auto [scale, causal] = attributes.as<AttentionAttributes>();
    scores = matmul(query * scale, key, {.transpose_b = true});
    if (causal) {
      scores = where(earlier_keys(query, key), scores, -INFINITY);
    }
    if (mask.defined()) {
      scores = where(mask, scores, -INFINITY);
    }
    const Tensor highest = max(stop_gradient(scores), -1, true);
    sees_any = highest != -INFINITY;
    largest = where(sees_any, highest, 0);
    scores = where(sees_any, scores, 0);
  }

  Tensor weights() const { return where(sees_any, softmax(scores), 0); }
  Tensor log_sums() const {
    return sum(where(sees_any, largest + log(sum(exp(scores - largest), -1, true)), 0), -1);
  }

  Tensor scores;
  Tensor sees_any;
  Tensor largest;
};

Tensors flash_attention_in_ops(Inputs in, Attributes attributes) {
  const MaskedScores masked(as_computed(in[0]), as_computed(in[1]), mask_among(in, 3), attributes);
  const Tensor y = cast(matmul(masked.weights(), as_computed(in[2])), in[0].dtype());
  return {contiguous(heads_and_positions_swapped(y)), masked.log_sums()};
}

// It works y and the log sums out again, so a second derivative needs no path through them.
Tensors flash_attention_grad_in_ops(Inputs in, Attributes attributes) {
  const std::array wide{as_computed(in[0]), as_computed(in[1]), as_computed(in[2]),
                        as_computed(heads_and_positions_swapped(in[3]))};
  const MaskedScores masked(wide[0], wide[1], mask_among(in, 6), attributes);
  Tensors gradients =
      gradients_through(masked.weights(), InputList(wide.begin(), wide.end()), attributes);
  for (Tensor& gradient : gradients) {
    gradient = contiguous(heads_and_positions_swapped(cast(gradient, in[0].dtype())));
  }
  return gradients;
}

}  // namespace

// (query, key, value, dy) -> the gradients of the first three
REEL_PRIMITIVE(attention_grad_op){
    .name = "AttentionGrad",
    .function = "attention",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          for (std::size_t i = 0; i < 3; ++i) {
            out.push_back({in[i].dtype(), in[i].shape()});
          }
        },
    .keeps = Keeps::inputs,
    .decompose = attention_grad_in_ops,
};

// (query, key, value) -> y, for inputs that suit the kernel. No tape holds its scores.
REEL_PRIMITIVE(attention_op){
    .name = "Attention",
    .function = "attention",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          if (!is_open_or_empty(in) && !suit_kernel(in[0], in[1], in[2])) {
            fail_to_fit(in);
          }
          out.emplace_back(Spec{in[0].dtype(), in[0].shape()}).shape.set(-1, in[2].shape()[-1]);
        },
    .gradient =
        [](Backward& b) {
          b.results =
              apply_all({attention_grad_op, {b.in(0), b.in(1), b.in(2), b.grad()}, b.attributes});
        },
    .keeps = Keeps::inputs,
    .decompose = [](Inputs in, Attributes attributes) -> Tensors {
      return {matmul(attention_weights(in, attributes), in[2])};
    },
};

// (query, key, value, dy, y, log sums, and perhaps a mask) -> the gradients of the first three,
// with their positions before their heads
REEL_PRIMITIVE(flash_attention_grad_op){
    .name = "FlashAttentionGrad",
    .function = "attention",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          check_flash(in, mask_among(in, 6));
          out = {by_position(in[0], in[0]), by_position(in[1], in[1]), by_position(in[2], in[2])};
        },
    .keeps = Keeps::inputs,
    .decompose = flash_attention_grad_in_ops,
};

// (query, key, value, and perhaps a mask) -> (y, log sums). y is [batch, queries, heads, width],
// which is how the next product wants it. The log of the sum of each query's exponentials is 0 if
// it sees no key; it is only for the gradient, and none flows through it.
REEL_PRIMITIVE(flash_attention_op){
    .name = "FlashAttention",
    .function = "attention",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          check_flash(in, mask_among(in, 3));
          out = {by_position(in[0], in[2]),
                 {computed_as(in[0].dtype()), leading(in[0].shape(), -1)}};
        },
    .gradient =
        [](Backward& b) {
          if (!b.grad().defined()) {
            return;
          }
          InputList in{b.in(0), b.in(1), b.in(2), b.grad(), b.out(0), b.out(1)};
          if (b.inputs.size() > 3) {
            in.emplace_back(b.in(3));
          }
          const Tensors gradients = apply_all({flash_attention_grad_op, in, b.attributes});
          for (std::size_t i = 0; i < 3; ++i) {
            b.give(i, [&] { return heads_and_positions_swapped(gradients[i]); });
          }
        },
    .decompose = flash_attention_in_ops,
};

Tensor flash_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                       const Tensor& mask, AttentionAttributes how) {
  InputList in{query, key, value};
  if (mask.defined()) {
    in.emplace_back(mask);
  }
  return heads_and_positions_swapped(apply_all({flash_attention_op, in, how})[0]);
}

namespace {

AttentionAttributes attributes_for(const Tensor& query, const AttentionOptions& options) {
  const double usual = 1 / std::sqrt(static_cast<double>(query.shape()[-1]));
  return {options.scale.value_or(usual), options.causal};
}

Tensor attend_by_flash(const Tensor& query, const Tensor& key, const Tensor& value,
                       const AttentionOptions& options) {
  if (query.rank() == 4) {
    return flash_attention(query, key, value, options.mask, attributes_for(query, options));
  }
  return squeeze(
      attend_by_flash(expand_dims(query, 0), expand_dims(key, 0), expand_dims(value, 0), options),
      0);
}

// The result has the type that the inputs are computed in.
Tensor attend_widely(const Tensor& query, const Tensor& key, const Tensor& value,
                     const AttentionOptions& options) {
  const Tensor wide = as_computed(query);
  const bool sees_all = !options.mask.defined() && !options.bias.defined();
  if (sees_all && suit_kernel(query, key, value)) {
    return apply(attention_op, {wide, as_computed(key), as_computed(value)},
                 attributes_for(query, options));
  }
  const Tensor scale = options.scale ? tensor(*options.scale, wide.dtype())
                                     : rsqrt(cast(extent_of(query, -1), wide.dtype()));
  Tensor scores = matmul(wide * scale, as_computed(key), {.transpose_b = true});
  if (options.bias.defined()) {
    scores = std::move(scores) + cast(options.bias, wide.dtype());
  }
  if (options.causal) {
    scores = where(earlier_keys(query, key), std::move(scores), -INFINITY);
  }
  if (options.mask.defined()) {
    if (options.mask.dtype() != boolean) {
      fail("the mask must be bool, got {}", describe(options.mask));
    }
    scores = where(options.mask, std::move(scores), -INFINITY);
  }
  if (sees_all) {
    return matmul(softmax(scores), as_computed(value));
  }
  // A row of only -inf would make NaN, in the gradient too.
  const Tensor sees_any = max(stop_gradient(scores), -1, true) != -INFINITY;
  return where(sees_any, matmul(softmax(where(sees_any, std::move(scores), 0)), as_computed(value)),
               0);
}

}  // namespace
}  // namespace detail

using namespace detail;

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  return composed("attention", [&] {
    require(query, Accepts::floats);
    const std::array in{narrowed(query), narrowed(key), narrowed(value)};
    for (const Tensor& matrices : in) {
      require_same_type(in[0], matrices);
      known_rank(matrices, 2);
    }
    if (options.bias.defined() && !may_mix(in[0].dtype(), options.bias.dtype())) {
      require_same_type(in[0], options.bias);
    }
    // Or the scope would narrow the scores too.
    const FullPrecision decided;
    if (item_size(in[0].dtype()) == 2 && !options.bias.defined() &&
        suit_flash(in[0], in[1], in[2], options.mask)) {
      return attend_by_flash(in[0], in[1], in[2], options);
    }
    return cast(attend_widely(in[0], in[1], in[2], options), in[0].dtype());
  });
}

}  // namespace reel
