#include "core/op_attributes.hpp"
#include "ops/named_primitives.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

// FlashAttentionGrad's inputs -> its results side by side, as [batch, positions, 3 * heads * depth]
constinit const Primitive packed_attention_grad_op{.name = "PackedAttentionGrad",
                                                   .function = "attention"};

class GradientPacker {
 public:
  explicit GradientPacker(Program& program)
      : program_(program), uses_(program.use_counts()), makers_(program.makers()) {}

  void run() {
    for (Instruction& concat : program_.instructions) {
      if (concat.primitive == &concat_op && concat.inputs.size() == 3 &&
          program_.is_on_gpu(concat) && program_.has_fixed_sizes(concat)) {
        pack(concat);
      }
    }
  }

 private:
  const Instruction* sole_maker(int value, const Primitive& primitive) const {
    const bool is_sole = uses_[value] == 1 && makers_[value] >= 0 &&
                         program_.instructions[makers_[value]].primitive == &primitive;
    return is_sole ? &program_.instructions[makers_[value]] : nullptr;
  }

  const Instruction* sole_swap_of_heads(int value) const {
    const Instruction* swap = sole_maker(value, transpose_op);
    const bool swaps = swap != nullptr && swap->inputs.size() == 2 &&
                       program_.is_constant(swap->inputs[1]) &&
                       integers_of(program_.layout(swap->inputs[1])) == Dims{0, 2, 1, 3};
    return swaps ? swap : nullptr;
  }

  // Before the joining of its heads, and before two transposes that cancel.
  int origin_of(int value) const {
    const Instruction* join = sole_maker(value, reshape_op);
    const Instruction* outer = join != nullptr ? sole_swap_of_heads(join->inputs[0]) : nullptr;
    const Instruction* inner = outer != nullptr ? sole_swap_of_heads(outer->inputs[0]) : nullptr;
    return inner != nullptr ? inner->inputs[0] : value;
  }

  // What is replaced stays behind, unused.
  void pack(Instruction& concat) {
    const Instruction* maker = sole_maker(origin_of(concat.inputs[0]), flash_attention_grad_op);
    if (maker == nullptr) {
      return;
    }
    const Body& first = program_.layout(maker->outputs[0]);
    const Body& whole = program_.layout(concat.outputs[0]);
    const Shape part{first.shape[0], first.shape[1], first.shape[2] * first.shape[3]};
    bool fits = whole.shape == Shape{part[0], part[1], 3 * part[2]} && whole.device == first.device;
    for (std::size_t i = 0; i < 3; ++i) {
      const int gradient = maker->outputs[i];
      fits = fits && origin_of(concat.inputs[i]) == gradient && uses_[gradient] == 1 &&
             program_.layout(gradient).shape == first.shape &&
             program_.layout(concat.inputs[i]).shape == part;
    }
    if (fits) {
      concat = {&packed_attention_grad_op,
                maker->attributes,
                maker->inputs,
                concat.outputs,
                maker->node,
                maker->scope};
    }
  }

  Program& program_;
  std::vector<int> uses_;
  std::vector<int> makers_;
};

}  // namespace

void pack_attention_gradients(Program& program) { GradientPacker(program).run(); }

}  // namespace reel::detail
