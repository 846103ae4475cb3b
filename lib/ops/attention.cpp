#include <reel/attention.hpp>

#include <cmath>

#include "ops/all.hpp"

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

Tensors attention_grad_in_ops(Inputs in, Attributes attributes) {
  const Tensor weights = attention_weights(in, attributes);
  const Tensor d_scores = through_softmax(weights, matmul(in[3], in[2], {.transpose_b = true})) *
                          attributes.as<AttentionAttributes>().scale;
  return {matmul(d_scores, in[1]), matmul(d_scores, in[0], {.transpose_a = true}),
          matmul(weights, in[3], {.transpose_a = true})};
}

// Whether they are batches of one fixed shape, of matrices that fit each other and are not empty.
bool suit_kernel(const Tensor& query, const Tensor& key, const Tensor& value) {
  const Shape batch = leading(query.shape(), -2);
  return query.size() > 0 && key.size() > 0 && value.size() > 0 &&
         leading(key.shape(), -2) == batch && leading(value.shape(), -2) == batch &&
         key.shape()[-1] == query.shape()[-1] && value.shape()[-2] == key.shape()[-2];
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
          // A copy in a graph may have unknown extents, and then be fed an empty batch.
          bool open = false;
          bool empty = true;
          for (std::size_t i = 0; i < 3; ++i) {
            known_rank(in[i], 2);
            open = open || !has_fixed_shape(in[i]);
            empty = empty && leading(in[i].shape(), -2).size() == 0;
          }
          if (!open && !empty && !suit_kernel(in[0], in[1], in[2])) {
            fail("{}, {} and {} do not fit each other", describe(in[0]), describe(in[1]),
                 describe(in[2]));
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

}  // namespace detail

using namespace detail;

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  return in_floats("attention", query, [&](const Tensor& wide) {
    const auto widened = [&](const Tensor& x) {
      require_same_type(query, x);
      return cast(x, wide.dtype());
    };
    for (const Tensor& matrices : {query, key, value}) {
      known_rank(matrices, 2);
    }
    const bool sees_all = !options.mask.defined() && !options.bias.defined();
    if (sees_all && suit_kernel(query, key, value)) {
      const double usual = 1 / std::sqrt(static_cast<double>(query.shape()[-1]));
      return apply(attention_op, {wide, widened(key), widened(value)},
                   AttentionAttributes{options.scale.value_or(usual), options.causal});
    }
    const Tensor scale = options.scale ? tensor(*options.scale, wide.dtype())
                                       : rsqrt(cast(extent_of(query, -1), wide.dtype()));
    Tensor scores = matmul(wide * scale, widened(key), {.transpose_b = true});
    if (options.bias.defined()) {
      scores = std::move(scores) + widened(options.bias);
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
      return matmul(softmax(scores), widened(value));
    }
    // A row of only -inf would make NaN, in the gradient too.
    const Tensor sees_any = max(stop_gradient(scores), -1, true) != -INFINITY;
    return where(sees_any, matmul(softmax(where(sees_any, std::move(scores), 0)), widened(value)),
                 0);
  });
}

}  // namespace reel
