// The gradient of relu(batch_norm(x)) makes two passes, and both read x. Working the ReLU's mask
// out again from x spares reading its result and writing the masked gradient: five passes, not
// seven.
#include <algorithm>
#include <array>
#include <utility>

#include "ops/named_primitives.hpp"
#include "trace/plan/links.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

class MaskRecomputer {
 public:
  explicit MaskRecomputer(Program& program)
      : program_(program),
        uses_(program.use_counts()),
        makers_(program.makers()),
        given_(std::exchange(program.instructions, {})) {}

  // The masked gradients stay behind, unused.
  void run() {
    for (Instruction instruction : given_) {
      if (instruction.primitive == &batch_norm_sums_op ||
          instruction.primitive == &batch_norm_input_grad_op) {
        recompute_mask(instruction);
      }
      program_.instructions.push_back(std::move(instruction));
    }
  }

 private:
  // A norm's own: two casts, three steps of arithmetic, and the ReLU.
  static constexpr int most_links = 6;

  void recompute_mask(Instruction& link) {
    const int x = link.inputs[0];
    const int dy = link.inputs[1];
    // Another user would need it in memory anyway.
    if (makers_[dy] < 0 || given_[makers_[dy]].primitive != &relu_grad_op || uses_[dy] != 2) {
      return;
    }
    Instruction masking = given_[makers_[dy]];
    if (follows_from(masking.inputs[1], x, most_links)) {
      masking.inputs[1] = copy_of(masking.inputs[1], x);
      link.inputs[1] = add_anew(std::move(masking));
    }
  }

  // By elementwise links whose other operands have a value for each channel.
  bool follows_from(int value, int x, int links) const {
    if (value == x || links == 0 || makers_[value] < 0) {
      return value == x;
    }
    const Instruction& maker = given_[makers_[value]];
    const auto is_by_channel = [&](int input) { return program_.layout(input).rank() <= 1; };
    const std::array kinds{&cast_op, &subtract_op, &multiply_op, &add_op, &relu_op};
    return std::ranges::count(kinds, maker.primitive) != 0 && program_.can_fuse(maker) &&
           std::all_of(maker.inputs.begin() + 1, maker.inputs.end(), is_by_channel) &&
           follows_from(maker.inputs[0], x, links - 1);
  }

  int copy_of(int value, int x) {
    if (value == x) {
      return x;
    }
    Instruction maker = given_[makers_[value]];
    maker.inputs[0] = copy_of(maker.inputs[0], x);
    return add_anew(std::move(maker));
  }

  int add_anew(Instruction instruction) {
    const Body& old = program_.layout(instruction.outputs[0]);
    instruction.outputs[0] = program_.add_symbol({old.dtype, old.shape}, instruction.outputs[0]);
    return program_.instructions.emplace_back(std::move(instruction)).outputs[0];
  }

  Program& program_;
  std::vector<int> uses_;
  std::vector<int> makers_;
  std::vector<Instruction> given_;
};

}  // namespace

void recompute_masks(Program& program) { MaskRecomputer(program).run(); }

}  // namespace reel::detail
