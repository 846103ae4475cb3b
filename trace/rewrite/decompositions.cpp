// Rules that turn an op into simpler ones, which then can be planned and fused.
#include "trace/rewrite/rules.hpp"

namespace reel::detail {
namespace {

// Patterns then need not look through it.
bool drop_identity(Rewriter& rewriter, const Instruction& identity) {
  return rewriter.replace(identity.outputs[0], rewriter[identity.inputs[0]]);
}

// Slices are views, which need no step.
bool split_into_slices(Rewriter& rewriter, const Instruction& split) {
  const Tensor whole = rewriter[split.inputs[0]];
  const int axis = checked_axis(split.attributes.as<SplitAttributes>().axis, whole.rank());
  std::vector<Index> indices(axis + 1, Slice{});
  Tensors parts;
  std::int64_t start = 0;
  for (const int part : split.outputs) {
    const std::int64_t stop = start + rewriter.layout(part).shape[axis];
    indices.back() = Slice{std::exchange(start, stop), stop};
    parts.push_back(whole(indices));
  }
  return rewriter.replace(split, parts);
}

bool decompose_without_kernel(Rewriter& rewriter, const Instruction& instruction) {
  const Primitive& primitive = *instruction.primitive;
  if (primitive.decompose == nullptr || primitive.run != nullptr ||
      kernel_for(primitive, rewriter.layout(instruction.outputs[0]).device) != nullptr ||
      rewriter.program().can_fuse(instruction)) {
    return false;
  }
  const Tensors in = rewriter.inputs_of(instruction);
  return rewriter.replace(
      instruction, primitive.decompose(InputList(in.begin(), in.end()), instruction.attributes));
}

}  // namespace

RewriteRules decomposition_rewrites() {
  using enum RewriteStage;
  return {
      {"drop identity", raise, {&identity_op}, drop_identity},
      {"split into slices", decompose, {&split_op}, split_into_slices},
      {"decompose op without kernel", decompose, {}, decompose_without_kernel},
  };
}

}  // namespace reel::detail
