#include <algorithm>
#include <utility>

#include "core/op_attributes.hpp"
#include "ops/named_primitives.hpp"
#include "trace/plan/links.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

bool sums_columns(const Instruction& sum, const Program& program) {
  if (sum.inputs.size() != 2 || !program.is_constant(sum.inputs[1])) {
    return false;
  }
  const int rank = program.layout(sum.inputs[0]).rank();
  const auto summed = sum.primitive == &sum_op
                          ? axis_flags(integers_of(program.layout(sum.inputs[1])), rank)
                          : axes_summed_to(rank, program.layout(sum.outputs[0]).shape);
  return rank > 1 && !summed.back() && std::ranges::count(summed, true) == rank - 1;
}

// The links that do its work, if any.
std::vector<Instruction> as_links(const Instruction& whole, const Program& program) {
  const ValueList& in = whole.inputs;
  const ValueList& out = whole.outputs;
  if (!program.is_on_gpu(whole) || !program.has_fixed_sizes(whole)) {
    return {};
  }
  if ((whole.primitive == &sum_op || whole.primitive == &sum_to_op) &&
      sums_columns(whole, program)) {
    return {{&column_sum_op, {}, {in[0]}, out, whole.node}};
  }
  if (whole.primitive == &batch_norm_grad_op && program.layout(out[1]).dtype == float32) {
    return {{&batch_norm_sums_op,
             whole.attributes,
             {in[0], in[1], in[3], in[4]},
             {out[1], out[2]},
             whole.node},
            {&batch_norm_input_grad_op,
             whole.attributes,
             {in[0], in[1], in[2], in[3], in[4], out[1], out[2]},
             {out[0]},
             whole.node}};
  }
  return {};
}

}  // namespace

void expose_column_sums(Program& program) {
  for (Instruction& instruction : std::exchange(program.instructions, {})) {
    const std::vector<Instruction> links = as_links(instruction, program);
    if (!links.empty() && program.can_fuse(links[0])) {
      program.instructions.insert(program.instructions.end(), links.begin(), links.end());
    } else {
      program.instructions.push_back(std::move(instruction));
    }
  }
}

}  // namespace reel::detail
