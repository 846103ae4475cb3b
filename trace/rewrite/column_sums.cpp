// Rules that let a GPU's chains take sums over all axes but the last, as the gradients of biases
// and batch norms are. These primitives have no kernels, and exist only as links of chains.
#include <algorithm>
#include <array>

#include "trace/rewrite/rules.hpp"

namespace reel::detail {
namespace {

// x -> its sum over all axes but the last
REEL_PRIMITIVE(column_sum_op){.name = "ColumnSum", .function = "sum", .opcode = Opcode::column_sum};
// (x, dy, mean, variance) -> (d scale, d offset)
REEL_PRIMITIVE(batch_norm_sums_op){
    .name = "BatchNormSums", .function = "batch_norm", .opcode = Opcode::batch_norm_sums};
// (x, dy, scale, mean, variance, d scale, d offset) -> dx
REEL_PRIMITIVE(batch_norm_input_grad_op){.name = "BatchNormInputGrad",
                                         .function = "batch_norm",
                                         .opcode = Opcode::batch_norm_input_grad};

bool link_column_sum(Rewriter& rewriter, const Instruction& sum) {
  const Program& program = rewriter.program();
  if (!program.is_on_gpu(sum) || sum.inputs.size() != 2) return false;
  const std::optional<Dims> axes = rewriter.integers_in(sum.inputs[1]);
  if (!axes) return false;
  const int rank = rewriter.layout(sum.inputs[0]).rank();
  const auto summed = sum.primitive == &sum_op
                          ? axis_flags(*axes, rank)
                          : axes_summed_to(rank, rewriter.layout(sum.outputs[0]).shape);
  return rank > 1 && !summed.back() && std::ranges::count(summed, true) == rank - 1 &&
         program.can_fuse({&column_sum_op, {}, {sum.inputs[0]}, sum.outputs, sum.node}) &&
         rewriter.replace(sum, rewriter.emit(column_sum_op, std::array{rewriter[sum.inputs[0]]}, {},
                                             rewriter.specs_of(sum.outputs)));
}

bool link_batch_norm_gradient(Rewriter& rewriter, const Instruction& whole) {
  const ValueList& in = whole.inputs;
  const ValueList& out = whole.outputs;
  const Instruction summing{
      &batch_norm_sums_op, {}, {in[0], in[1], in[3], in[4]}, {out[1], out[2]}, whole.node};
  if (!rewriter.program().is_on_gpu(whole) || rewriter.layout(out[1]).dtype != float32 ||
      !rewriter.program().can_fuse(summing)) {
    return false;
  }
  const Tensors sums = rewriter.emit(batch_norm_sums_op, rewriter.inputs_of(summing),
                                     whole.attributes, rewriter.specs_of(summing.outputs));
  Tensors all = rewriter.inputs_of(whole);
  std::ranges::copy(sums, std::back_inserter(all));
  const Tensors dx =
      rewriter.emit(batch_norm_input_grad_op, all, whole.attributes, rewriter.specs_of({out[0]}));
  return rewriter.replace(whole, std::array{dx[0], sums[0], sums[1]});
}

// The gradient of relu(batch_norm(x)) makes two passes, and both read x. Working the ReLU's mask
// out again from x spares reading its result and writing the masked gradient: five passes, not
// seven.
bool recompute_mask(Rewriter& rewriter, const Instruction& link) {
  const int x = link.inputs[0];
  const int dy = link.inputs[1];
  const Instruction* masking = rewriter.maker(dy, relu_grad_op);
  const auto is_such_link = [](const Instruction* user) {
    return user->primitive == &batch_norm_sums_op || user->primitive == &batch_norm_input_grad_op;
  };
  // Another user would need dy in memory anyway. A mask with one use has been worked out again.
  if (masking == nullptr || rewriter.uses(masking->inputs[1]) == 1 || rewriter.is_fetched(dy) ||
      !std::ranges::all_of(rewriter.users(dy), is_such_link)) {
    return false;
  }
  // A norm's own: two casts, three steps of arithmetic, and the ReLU.
  constexpr std::size_t most_steps = 6;
  const auto is_by_channel = [&](int input) { return rewriter.layout(input).rank() <= 1; };
  std::vector<const Instruction*> steps;
  for (int value = masking->inputs[1]; value != x; value = steps.front()->inputs[0]) {
    const Instruction* step = rewriter.maker(value);
    if (step == nullptr || steps.size() == most_steps ||
        !is_one_of(*step->primitive, {&cast_op, &subtract_op, &multiply_op, &add_op, &relu_op}) ||
        !rewriter.program().can_fuse(*step) ||
        !std::all_of(step->inputs.begin() + 1, step->inputs.end(), is_by_channel)) {
      return false;
    }
    steps.insert(steps.begin(), step);
  }
  if (steps.empty()) return false;
  Tensor y = rewriter[x];
  for (const Instruction* step : steps) {
    Tensors in = rewriter.inputs_of(*step);
    in[0] = y;
    y = apply(*step->primitive, InputList(in.begin(), in.end()), step->attributes);
  }
  rewriter.set_input(link, 1, apply(relu_grad_op, {rewriter[masking->inputs[0]], y}));
  return true;
}

}  // namespace

RewriteRules column_sum_rewrites() {
  using enum RewriteStage;
  return {
      {"link column sum", fuse, {&sum_op, &sum_to_op}, link_column_sum},
      {"link batch norm gradient", fuse, {&batch_norm_grad_op}, link_batch_norm_gradient},
      {"recompute ReLU mask",
       fuse,
       {&batch_norm_sums_op, &batch_norm_input_grad_op},
       recompute_mask},
  };
}

}  // namespace reel::detail
