// Rules for a GPU's updates of variables.
#include <array>

#include "ops/state.hpp"
#include "trace/rewrite/rules.hpp"

namespace reel::detail {
namespace {

// Adam's kernel reads a 16-bit gradient as it is.
bool absorb_cast(Rewriter& rewriter, const Instruction& adam) {
  constexpr std::size_t gradient = 3;
  const Instruction* cast = rewriter.maker(adam.inputs[gradient], cast_op);
  if (cast == nullptr || !rewriter.program().is_on_gpu(adam) ||
      rewriter.layout(cast->inputs[0]).dtype != bfloat16 ||
      rewriter.layout(cast->outputs[0]).dtype != float32) {
    return false;
  }
  rewriter.set_input(adam, gradient, rewriter[cast->inputs[0]]);
  return true;
}

// Takes a variable's new value from a read, and not from the update of a part of it. Both can then
// stay inside a segment, as a decoder's cache needs.
bool read_after_update(Rewriter& rewriter, const Instruction& update) {
  const UpdateFormula* formula =
      update.primitive->effect == Effect::writes ? formula_of(*update.primitive) : nullptr;
  // Others may be counters, whose callers must each get a value of their own.
  if (formula == nullptr ||
      (&formula->step != &scatter_replace_op && &formula->step != &slice_update_op) ||
      !rewriter.program().is_on_gpu(update) || rewriter.uses(update.outputs[0]) == 0) {
    return false;
  }
  const Tensors in = rewriter.inputs_of(update);
  const Specs result = rewriter.specs_of(update.outputs);
  rewriter.emit(*update.primitive, in, update.attributes, result);
  return rewriter.replace(update, rewriter.emit(read_variable_op, std::array{in[0]}, {}, result));
}

}  // namespace

RewriteRules update_rewrites() {
  using enum RewriteStage;
  return {
      {"absorb cast into Adam", fuse, {&apply_adam_op}, absorb_cast},
      {"read after update", fuse, {}, read_after_update},
  };
}

}  // namespace reel::detail
