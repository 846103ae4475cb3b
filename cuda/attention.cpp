// Attention as products and a softmax. The scores live only as long as the kernel.
#include "kernels.hpp"

namespace reel::detail::gpu {
namespace {

Temporary scores_of(const Array& queries, const Array& keys) {
  Shape shape = queries.shape;
  shape.set(-1, keys.shape[-2]);
  Temporary scores(queries.dtype, shape);
  multiply(queries, keys, {false, true}, scores);
  return scores;
}

void attention(const KernelCall& call) {
  const Temporary weights = scores_of(call.in(0), call.in(1));
  weigh_scores(weights, call.attributes.as<AttentionAttributes>());
  multiply(weights, call.in(2), {}, call.out());
}

void attention_grad(const KernelCall& call) {
  const auto how = call.attributes.as<AttentionAttributes>();
  const Temporary weights = scores_of(call.in(0), call.in(1));
  weigh_scores(weights, how);
  const Temporary d_scores = scores_of(call.in(3), call.in(2));
  unweigh_scores(weights, d_scores, how.scale);
  multiply(d_scores, call.in(1), {}, call.out(0));
  multiply(d_scores, call.in(0), {true, false}, call.out(1));
  multiply(weights, call.in(3), {true, false}, call.out(2));
}

constexpr Kernel attention_table[] = {
    {"Attention", attention},
    {"AttentionGrad", attention_grad},
};

}  // namespace

std::span<const Kernel> attention_kernels() { return attention_table; }

}  // namespace reel::detail::gpu
