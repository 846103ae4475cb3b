// Rules for pairs of ops that only backward passes have.
#include <array>

#include "trace/rewrite/rules.hpp"

namespace reel::detail {
namespace {

// For r = relu(x), the gradient that max-pooling sends to a cell is dropped if r is 0 there. That
// cell holds its window's maximum, so the pooled values tell the same, in a fraction of the work.
bool mask_before_unpooling(Rewriter& rewriter, const Instruction& masking) {
  const int r = masking.inputs[1];
  const Instruction* unpool = rewriter.sole_maker(masking.inputs[0], max_pool_grad_op);
  if (unpool == nullptr || unpool->inputs[0] != r) return false;
  for (const Instruction* pool : rewriter.users(r)) {
    if (pool->primitive == &max_pool_op && pool->attributes == unpool->attributes &&
        rewriter.is_earlier(*pool)) {
      const Tensor masked =
          apply(relu_grad_op, {rewriter[unpool->inputs[1]], rewriter[pool->outputs[0]]});
      rewriter.act_for(*unpool);
      return rewriter.replace(masking.outputs[0],
                              apply(max_pool_grad_op, {rewriter[r], masked}, pool->attributes));
    }
  }
  return false;
}

// (logits, labels, a scale for each row or for all) -> (the scaled gradient, losses)
REEL_PRIMITIVE(scaled_cross_entropy_op){.name = "ScaledCrossEntropy",
                                        .function = "sparse_softmax_cross_entropy",
                                        .opcode = Opcode::scaled_cross_entropy,
                                        .overwrites = Overwrites::matching_input};

// Has a GPU's cross entropy scale its gradient as it writes that, over the logits.
bool scale_cross_entropy(Rewriter& rewriter, const Instruction& loss) {
  const int gradient = loss.outputs[1];
  const Instruction* product = rewriter.sole_user(gradient, multiply_op);
  if (product == nullptr || product->inputs[1] != gradient || !rewriter.program().is_on_gpu(loss)) {
    return false;
  }
  const int scales = product->inputs[0];
  Shape by_row = rewriter.layout(gradient).shape;
  const bool keeps_shape = rewriter.layout(product->outputs[0]).shape == by_row;
  by_row.set(-1, 1);
  // The scales must be known by then, as those of a mean are.
  if (!keeps_shape || !rewriter.is_available(scales) ||
      (rewriter.layout(scales).shape != by_row && rewriter.layout(scales).size != 1)) {
    return false;
  }
  Tensors in = rewriter.inputs_of(loss);
  in.push_back(rewriter[scales]);
  const Tensors results = rewriter.emit(scaled_cross_entropy_op, in, loss.attributes,
                                        rewriter.specs_of({gradient, loss.outputs[0]}));
  return rewriter.replace(product->outputs[0], results[0]) &&
         rewriter.replace(loss.outputs[0], results[1]);
}

}  // namespace

RewriteRules gradient_rewrites() {
  using enum RewriteStage;
  return {
      {"mask before unpooling", fuse, {&relu_grad_op}, mask_before_unpooling},
      {"scale cross entropy",
       fuse,
       {&sparse_cross_entropy_op, &mixed_cross_entropy_op},
       scale_cross_entropy},
  };
}

}  // namespace reel::detail
