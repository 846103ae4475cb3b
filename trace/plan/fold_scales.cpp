// conv(x, w) * k + c is conv(x, w * k) + c. For inference in 16 bits, where a frozen batch norm
// widens the convolution's result, scales and shifts it, and narrows it again.
#include <optional>
#include <utility>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

// A value that is a convolution's result times `scale`, plus `shift`.
struct ScaledConvolution {
  Instruction convolution;
  Tensor scale;
  Tensor shift;
};

class ScaleFolder {
 public:
  explicit ScaleFolder(Program& program) : program_(program), uses_(program.use_counts()) {}

  // What is replaced stays behind, unused.
  void run() {
    for (Instruction& instruction : std::exchange(program_.instructions, {})) {
      if (!program_.is_on_gpu(instruction) || !program_.has_fixed_sizes(instruction) ||
          !follow(instruction)) {
        program_.instructions.push_back(std::move(instruction));
      }
    }
  }

 private:
  bool is_constant_per_channel(int value, const Body& result) const {
    const Body& term = program_.layout(value);
    return program_.is_constant(value) && term.rank() == 1 && term.size == result.shape[-1];
  }

  // True if it has been replaced.
  bool follow(const Instruction& instruction) {
    const Primitive* primitive = instruction.primitive;
    const int output = instruction.outputs[0];
    const Body& result = program_.layout(output);
    if (primitive == &conv_op && is_half_type(result.dtype) &&
        program_.is_constant(instruction.inputs[1])) {
      scaled_.emplace(output, ScaledConvolution{instruction, ones({result.shape[-1]}),
                                                zeros({result.shape[-1]})});
      return false;
    }
    const auto found = scaled_.find(instruction.inputs[0]);
    if (found == scaled_.end() || uses_[found->first] != 1 ||
        program_.layout(found->first).shape != result.shape) {
      return false;
    }
    ScaledConvolution next = found->second;
    if (result.dtype != float32) {
      return primitive == &cast_op && replace(next, output);
    }
    if (primitive != &cast_op) {
      if ((primitive != &add_op && primitive != &subtract_op && primitive != &multiply_op) ||
          !is_constant_per_channel(instruction.inputs[1], result)) {
        return false;
      }
      const Tensor& term = program_.values[instruction.inputs[1]];
      if (primitive == &multiply_op) {
        next.scale *= term;
      }
      next.shift = apply(*primitive, {next.shift, term});
    }
    scaled_.emplace(output, std::move(next));
    return false;
  }

  bool replace(ScaledConvolution scaled, int output) {
    Instruction& convolution = scaled.convolution;
    const Tensor filter = program_.values[convolution.inputs[1]];
    if (filter.dtype() != program_.layout(output).dtype) {
      return false;
    }
    const Tensor folded = cast(cast(filter, float32) * scaled.scale, filter.dtype());
    const Tensor bias = cast(scaled.shift, filter.dtype()).to(filter.device());
    // An infinity would spread differently.
    if (!(all(isfinite(folded)) & all(isfinite(bias))).item<bool>()) {
      return false;
    }
    convolution.inputs[1] = program_.add_value(folded);
    const int plain = convolution.outputs[0] =
        program_.add_symbol({filter.dtype(), program_.layout(output).shape}, output);
    program_.instructions.push_back(convolution);
    program_.instructions.push_back(
        {&add_op, {}, {plain, program_.add_value(bias)}, {output}, convolution.node});
    return true;
  }

  Program& program_;
  std::vector<int> uses_;
  std::map<int, ScaledConvolution> scaled_;  // by value
};

}  // namespace

void fold_scales(Program& program) { ScaleFolder(program).run(); }

}  // namespace reel::detail
