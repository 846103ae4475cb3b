#include "ops/attention.hpp"

#include <reel/attention.hpp>

#include <algorithm>
#include <cmath>

#include "ops/extremes.hpp"
#include "ops/linalg.hpp"
#include "ops/precision.hpp"

namespace reel {
namespace detail {
namespace {

// Where both hold. An undefined mask holds everywhere.
Tensor both(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() ? a & b : a.defined() ? a : b;
}

// True where a query sees a key, or undefined if each sees all.
Tensor visible_keys(const Tensor& query, const Tensor& key, const Tensor& mask, bool causal) {
  if (!causal) {
    return mask;
  }
  return both(mask, arange(extent_of(key, -2)) <= expand_dims(arange(extent_of(query, -2)), 1));
}

Tensor masked_scores(Tensor scores, const Tensor& visible) {
  return visible.defined() ? where(visible, std::move(scores), -INFINITY) : scores;
}

// One attention, in which `y` is the product of `weights` and `value`, and its gradients. A NaN or
// an infinity reaches those only through a key that a query sees, if that query's result counts.
struct Attended {
  Tensor score_gradient(const Tensor& dy) const {
    Tensor d_weights = matmul(dy, value, {.transpose_b = true});
    if (!visible.defined()) {
      return through_softmax(weights, d_weights);
    }
    const Tensor common = sum(dy * y, -1, true);
    const Tensor counts = isfinite(common) | (sum(abs(dy), -1, true) != 0);
    return where(visible & counts, (std::move(d_weights) - common) * weights, 0);
  }

  Tensor query_gradient(const Tensor& d_scores) const {
    return sum_like(product(d_scores, key), query);
  }

  Tensor key_gradient(const Tensor& d_scores) const {
    return sum_like(product(d_scores, query, {.transpose_a = true}), key);
  }

  // As the transpose of dy' weights, since it is the zeros of `dy` that must count.
  Tensor value_gradient(const Tensor& dy) const {
    if (!visible.defined()) {
      return matmul(weights, dy, {.transpose_a = true});
    }
    return matrix_transpose(
        sum_like(matmul_no_nan(dy, weights, {.transpose_a = true}), matrix_transpose(value)));
  }

  Tensor product(const Tensor& a, const Tensor& b, const MatmulOptions& options = {}) const {
    return visible.defined() ? matmul_no_nan(a, b, options) : matmul(a, b, options);
  }

  // Of the query before it was scaled, the key and the value.
  Tensors gradients(const Tensor& dy, double scale) const {
    const Tensor d_scores = score_gradient(dy);
    return {query_gradient(d_scores) * scale, key_gradient(d_scores), value_gradient(dy)};
  }

  Tensor query;  // scaled
  Tensor key;
  Tensor value;
  Tensor visible;
  Tensor weights{};
  Tensor y{};
};

// `in` starts with the query, key and value.
Attended attended_in_ops(Inputs in, Attributes attributes) {
  const auto [scale, causal] = attributes.as<AttentionAttributes>();
  Attended all{in[0] * scale, in[1], in[2], visible_keys(in[0], in[1], {}, causal)};
  all.weights =
      softmax(masked_scores(matmul(all.query, all.key, {.transpose_b = true}), all.visible));
  all.y = all.product(all.weights, all.value);
  return all;
}

Tensors attention_grad_in_ops(Inputs in, Attributes attributes) {
  return attended_in_ops(in, attributes)
      .gradients(in[3], attributes.as<AttentionAttributes>().scale);
}

void weighted_values_gradient(Backward& b) {
  const Attended all{b.in(2), b.in(3), b.in(1), b.in(4), b.in(0), b.out()};
  b.give(1, [&] { return all.value_gradient(b.grad()); });
  if (!b.wanted[0]) {
    return;
  }
  Tensor d_scores = all.score_gradient(b.grad());
  if (b.inputs.size() > 5) {
    b.give(5, [&] { return sum_like(d_scores, b.in(5)); });
  }
  // A mask or a bias may have repeated a single query.
  d_scores = sum_to(d_scores, joined({extents_of(d_scores, 0, -2), extent_of(all.query, -2),
                                      extent_of(all.key, -2)}));
  b.give(2, [&] { return all.query_gradient(d_scores); });
  b.give(3, [&] { return all.key_gradient(d_scores); });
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

// FlashAttention in the type that it is computed in. `in` starts with the query, key and value.
struct MaskedAttention {
  MaskedAttention(Inputs in, const Tensor& mask, AttentionAttributes how)
      : all{as_computed(in[0]) * how.scale, as_computed(in[1]), as_computed(in[2]),
            visible_keys(in[0], in[1], mask, how.causal)},
        scores(masked_scores(matmul(all.query, all.key, {.transpose_b = true}), all.visible)) {
    const Tensor highest = max(stop_gradient(scores), -1, true);
    sees_any = highest != -INFINITY;
    largest = where(sees_any, highest, 0);
    scores = where(sees_any, scores, 0);
    all.weights = where(sees_any, softmax(scores), 0);
    all.y = all.product(all.weights, all.value);
  }

  Tensor log_sums() const {
    return sum(where(sees_any, largest + log(sum(exp(scores - largest), -1, true)), 0), -1);
  }

  Attended all;
  Tensor scores;  // 0 for a query that sees no key
  Tensor sees_any;
  Tensor largest;
};

Tensors flash_attention_in_ops(Inputs in, Attributes attributes) {
  const MaskedAttention masked(in, mask_among(in, 3), attributes.as<AttentionAttributes>());
  const Tensor y = cast(masked.all.y, in[0].dtype());
  return {contiguous(heads_and_positions_swapped(y)), masked.log_sums()};
}

// It works y and the log sums out again, so a second derivative needs no path through them.
Tensors flash_attention_grad_in_ops(Inputs in, Attributes attributes) {
  const auto how = attributes.as<AttentionAttributes>();
  Tensors gradients =
      MaskedAttention(in, mask_among(in, 6), how)
          .all.gradients(as_computed(heads_and_positions_swapped(in[3])), how.scale);
  for (Tensor& gradient : gradients) {
    gradient = contiguous(heads_and_positions_swapped(cast(gradient, in[0].dtype())));
  }
  return gradients;
}

}  // namespace

// (weights, value, scaled query, key, what is visible, and perhaps a bias) -> `matmul_no_nan` of
// the first two. Its gradient goes past the weights to what they came from, so that no hidden NaN
// is multiplied on the way.
REEL_PRIMITIVE(weighted_values_op){
    .name = "WeightedValues",
    .function = "attention",
    .infer = [](Inputs in, Attributes attributes,
                Specs& out) { matmul_no_nan_op.infer(in, attributes, out); },
    .gradient = weighted_values_gradient,
    .decompose = [](Inputs in, Attributes) -> Tensors { return {matmul_no_nan(in[0], in[1])}; },
};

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
      return {attended_in_ops(in, attributes).y};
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
  if (sees_all && std::ranges::all_of(std::array{query, key, value}, has_lasting_shape) &&
      suit_kernel(query, key, value)) {
    return apply(attention_op, {wide, as_computed(key), as_computed(value)},
                 attributes_for(query, options));
  }
  const Tensor scale = options.scale ? tensor(*options.scale, wide.dtype())
                                     : rsqrt(cast(extent_of(query, -1), wide.dtype()));
  if (options.mask.defined() && options.mask.dtype() != boolean) {
    fail("the mask must be bool, got {}", describe(options.mask));
  }
  Attended all{wide * scale, as_computed(key), as_computed(value),
               visible_keys(query, key, options.mask, options.causal)};
  Tensor scores = matmul(all.query, all.key, {.transpose_b = true});
  const Tensor bias = options.bias.defined() ? cast(options.bias, wide.dtype()) : Tensor();
  if (bias.defined()) {
    scores = std::move(scores) + bias;
    all.visible = both(all.visible, bias != -INFINITY);
  }
  if (!all.visible.defined()) {
    return matmul(softmax(scores), all.value);
  }
  // A row of only -inf would make NaN, so a query that sees no key gets scores of 0.
  const Tensor sees_any =
      any(all.visible.rank() < 1 ? all.visible & tensor({true}) : all.visible, -1, true);
  const Tensor hidden = where(sees_any, -INFINITY, tensor(0, wide.dtype()));
  const Tensor weights = softmax(where(all.visible, std::move(scores), hidden));
  InputList in{weights, all.value, all.query, all.key, all.visible};
  if (bias.defined()) {
    in.emplace_back(bias);
  }
  return where(sees_any, apply(weighted_values_op, in, MatmulAttributes{false, false}), 0);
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
        std::ranges::all_of(in, has_lasting_shape) &&
        suit_flash(in[0], in[1], in[2], options.mask)) {
      return attend_by_flash(in[0], in[1], in[2], options);
    }
    return cast(attend_widely(in[0], in[1], in[2], options), in[0].dtype());
  });
}

}  // namespace reel
