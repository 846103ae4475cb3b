#include "ops/named_primitives.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

// (logits, labels, a scale for each row or for all) -> (the scaled gradient, losses)
constinit const Primitive scaled_cross_entropy_op{.name = "ScaledCrossEntropy",
                                                  .function = "sparse_softmax_cross_entropy",
                                                  .overwrites = Overwrites::matching_input};

}  // namespace

void scale_cross_entropy(Program& program) {
  const std::vector<int> uses = program.use_counts();
  const std::vector<int> makers = program.makers();
  for (Instruction& product : program.instructions) {
    if (product.primitive != &multiply_op || !program.is_on_gpu(product) ||
        !program.has_fixed_sizes(product)) {
      continue;
    }
    const int scales = product.inputs[0];
    const int gradient = product.inputs[1];
    // The scales must be known by then, as those of a mean are.
    if (uses[gradient] != 1 || makers[scales] >= makers[gradient]) {
      continue;
    }
    Instruction& loss = program.instructions[makers[gradient]];
    Shape by_row = program.layout(gradient).shape;
    if ((loss.primitive != &sparse_cross_entropy_op && loss.primitive != &mixed_cross_entropy_op) ||
        loss.outputs[1] != gradient || program.layout(product.outputs[0]).shape != by_row) {
      continue;
    }
    by_row.set(-1, 1);
    if (program.layout(scales).shape == by_row || program.layout(scales).size == 1) {
      loss.primitive = &scaled_cross_entropy_op;
      loss.inputs.push_back(scales);
      loss.outputs = {gradient, loss.outputs[0]};
      product = {&identity_op, {}, {gradient}, product.outputs, product.node};
    }
  }
}

}  // namespace reel::detail
