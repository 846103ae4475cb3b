#include <reel/cross_entropy.hpp>

#include "ops/extremes.hpp"
#include "ops/precision.hpp"

namespace reel {
namespace detail {
namespace {

void infer_cross_entropy(Inputs in, Attributes /*attributes*/, Specs& out) {
  require(in[0], Accepts::floats);
  require(in[1], Accepts::integers);
  if (in[0].rank() == 0) {
    fail("the logits need an axis of classes, got {}", describe(in[0]));
  }
  const Shape items = leading(in[0].shape(), -1);
  require_shape(in[1], items, "the labels");
  out.push_back({in[0].dtype(), merged(items, in[1].shape())});
  out.push_back({in[0].dtype(), in[0].shape()});
}

void cross_entropy_gradient(Backward& b) {
  if (b.grad(0).defined()) {
    b.results[0] = expand_dims(cast(b.grad(0), b.in().dtype()), -1) * b.out(1);
  }
  if (b.grad(1).defined()) {
    b.results[0] = add_present(b.results[0], through_softmax(softmax(b.in()), b.grad(1)));
  }
}

}  // namespace

// (logits, labels) -> (losses, their gradient at the logits)
REEL_PRIMITIVE(sparse_cross_entropy_op){
    .name = "SparseSoftmaxCrossEntropyWithLogits",
    .function = "sparse_softmax_cross_entropy",
    .opcode = Opcode::sparse_cross_entropy,
    .infer = infer_cross_entropy,
    .gradient = cross_entropy_gradient,
    .decompose = [](Inputs in, Attributes) -> Tensors {
      const Tensor chosen = expand_dims(cast(in[1], int64), -1) == arange(extent_of(in[0], -1));
      return {-sum(where(chosen, log_softmax(in[0]), 0), -1),
              softmax(in[0]) - cast(chosen, in[0].dtype())};
    },
};

// The same with float32 losses for 16-bit logits, which are too many to be widened first.
REEL_PRIMITIVE(mixed_cross_entropy_op){
    .name = "MixedCrossEntropy",
    .function = "sparse_softmax_cross_entropy",
    .opcode = Opcode::mixed_cross_entropy,
    .infer =
        [](Inputs in, Attributes none, Specs& out) {
          infer_cross_entropy(in, none, out);
          out[0].dtype = float32;
        },
    .gradient = cross_entropy_gradient,
    .decompose = [](Inputs in, Attributes) -> Tensors {
      const Tensors wide = apply_all({sparse_cross_entropy_op, {cast(in[0], float32), in[1]}});
      return {wide[0], cast(wide[1], in[0].dtype())};
    },
};

}  // namespace detail

Tensor sparse_softmax_cross_entropy(const Tensor& logits, const Tensor& labels) {
  using namespace detail;
  return apply_all(
      {may_mix(logits.dtype(), float32) ? mixed_cross_entropy_op : sparse_cross_entropy_op,
       {logits, labels}})[0];
}

namespace {

// Labels that would broadcast are nearly always a mistake.
Tensor labels_like(const Tensor& logits, const Tensor& labels) {
  detail::require_same_type(logits, labels);
  detail::require_shape(labels, logits.shape(), "the labels");
  return cast(labels, detail::computed_as(labels.dtype()));
}

}  // namespace

Tensor softmax_cross_entropy(const Tensor& logits, const Tensor& labels) {
  return detail::in_floats("softmax_cross_entropy", detail::widened(logits), [&](const Tensor& x) {
    const Tensor weights = labels_like(logits, labels);
    return -sum(detail::times_unless_zero(weights, log_softmax(x)), -1);
  });
}

Tensor sigmoid_cross_entropy(const Tensor& logits, const Tensor& labels) {
  return detail::in_floats("sigmoid_cross_entropy", detail::widened(logits), [&](const Tensor& x) {
    const Tensor weights = labels_like(logits, labels);
    // Each side of 0 has its own smooth form, in which an infinite logit meets only one factor.
    const Tensor is_high = x >= 0;
    return softplus(where(is_high, -x, x)) +
           detail::times_unless_zero(cast(is_high, x.dtype()) - weights, x);
  });
}

}  // namespace reel
