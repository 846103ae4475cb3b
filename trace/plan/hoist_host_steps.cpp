#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ops/transaction.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

// A GPU's steps are held back until the host needs one.
class HostHoister {
 public:
  explicit HostHoister(Program& program)
      : program_(program), uses_(program.use_counts()), is_pending_(program.values.size()) {}

  void run() {
    for (Instruction& instruction : std::exchange(program_.instructions, {})) {
      if (can_wait(instruction)) {
        hold(std::move(instruction));
        continue;
      }
      if (must_follow(instruction)) {
        end_segment();
      }
      program_.instructions.push_back(std::move(instruction));
    }
    end_segment();
  }

 private:
  bool is_unused(const Instruction& instruction) const {
    return std::ranges::all_of(instruction.outputs, [&](int output) { return uses_[output] == 0; });
  }

  bool needs_segment(const Instruction& instruction) const {
    return std::ranges::any_of(instruction.inputs, [&](int input) {
      return is_pending_[input] || written_.contains(program_.layout(input).slot.get());
    });
  }

  bool can_wait(const Instruction& instruction) const {
    const Primitive& primitive = *instruction.primitive;
    return program_.is_on_gpu(instruction) && program_.has_fixed_sizes(instruction) &&
           (primitive.run == nullptr ||
            (formula_of(primitive) != nullptr && is_unused(instruction)) ||
            (&primitive == &read_variable_op && needs_segment(instruction)));
  }

  bool must_follow(const Instruction& instruction) const {
    const Primitive& primitive = *instruction.primitive;
    // An update that came before the uses of a snapshot would have to copy its variable.
    if (needs_segment(instruction) ||
        (program_.is_on_gpu(instruction) && primitive.effect == Effect::writes)) {
      return true;
    }
    // Effects keep their order, but for a count that later steps need, as of random draws. A
    // transaction may begin early, so that the whole of a training step is one segment.
    const bool counts = formula_of(primitive) != nullptr && !is_unused(instruction);
    return !written_.empty() && always_runs(primitive.effect) && !counts &&
           &primitive != &begin_transaction_op;
  }

  void hold(Instruction instruction) {
    for (const int output : instruction.outputs) {
      is_pending_[output] = true;
    }
    for (const int input : instruction.inputs) {
      if (const Slot* slot = program_.layout(input).slot.get()) {
        written_.insert(slot);
      }
    }
    segment_.push_back(std::move(instruction));
  }

  void end_segment() {
    for (Instruction& instruction : std::exchange(segment_, {})) {
      for (const int output : instruction.outputs) {
        is_pending_[output] = false;
      }
      program_.instructions.push_back(std::move(instruction));
    }
    written_ = {};
  }

  Program& program_;
  std::vector<int> uses_;
  std::vector<bool> is_pending_;  // by value
  std::vector<Instruction> segment_;
  std::unordered_set<const Slot*> written_;  // by the segment
};

}  // namespace

void hoist_host_steps(Program& program) { HostHoister(program).run(); }

}  // namespace reel::detail
