#include <algorithm>
#include <optional>
#include <utility>

#include "core/op_attributes.hpp"
#include "ops/named_primitives.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

// The plain op's two inputs, and then the terms of the epilogue.
constinit const Primitive fused_matmul_op{.name = "FusedMatMul", .function = "matmul"};
constinit const Primitive fused_conv_op{.name = "FusedConv", .function = "conv"};

// A product or convolution with what it has taken in so far.
struct Producer {
  Instruction plain;
  Epilogue epilogue;
  Spec result;
};

// An op that can join a producer is replaced by the longer producer. The shorter stays, unused.
class EpilogueFuser {
 public:
  explicit EpilogueFuser(Program& program) : program_(program), uses_(program.use_counts()) {}

  void run() {
    for (Instruction& instruction : std::exchange(program_.instructions, {})) {
      if (!program_.is_on_gpu(instruction) || !program_.has_fixed_sizes(instruction) ||
          !absorb(instruction)) {
        program_.instructions.push_back(std::move(instruction));
      }
    }
  }

 private:
  using Activation = Epilogue::Activation;

  // The producer of `value`, if nothing else needs that.
  std::optional<Producer> sole_producer(int value) const {
    const auto found = producers_.find(value);
    return found == producers_.end() || uses_[value] != 1 ? std::nullopt
                                                          : std::optional(found->second);
  }

  bool absorb(const Instruction& instruction) {
    const Primitive* primitive = instruction.primitive;
    const int output = instruction.outputs[0];
    const Body& result = program_.layout(output);
    // The libraries have few fused kernels for wider types, and their GELU is good only for these.
    if (!is_half_type(result.dtype)) {
      return false;
    }
    if ((primitive == &matmul_op && result.rank() == 2) || primitive == &conv_op) {
      producers_.emplace(output, Producer{instruction, {}, {result.dtype, result.shape}});
      return false;
    }
    if (primitive == &add_op) {
      return add_term(instruction, 0) || add_term(instruction, 1);
    }
    std::optional<Producer> producer = sole_producer(instruction.inputs[0]);
    if (!producer || producer->epilogue.activation != Activation::none) {
      return false;
    }
    if (primitive == &reshape_op && result.rank() > 0 &&
        result.shape[-1] == producer->result.shape[-1]) {
      producers_.emplace(output, *producer);
      return false;
    }
    if (primitive != &relu_op &&
        (primitive != &gelu_tanh_op || producer->plain.primitive != &matmul_op)) {
      return false;
    }
    producer->epilogue.activation =
        primitive == &relu_op ? Activation::relu : Activation::gelu_tanh;
    emit(*producer, output);
    return true;
  }

  bool add_term(const Instruction& add, std::size_t side) {
    std::optional<Producer> producer = sole_producer(add.inputs[side]);
    const Shape& shape = program_.layout(add.outputs[0]).shape;
    if (!producer || producer->epilogue.activation != Activation::none ||
        producer->epilogue.has_addend || program_.layout(add.inputs[side]).shape != shape) {
      return false;
    }
    const Body& term = program_.layout(add.inputs[1 - side]);
    if (term.shape == shape) {
      producer->epilogue.has_addend = true;
    } else if (term.rank() > 0 && term.size == shape[-1] && term.shape[-1] == shape[-1] &&
               !producer->epilogue.has_bias) {
      producer->epilogue.has_bias = true;
    } else {
      return false;
    }
    producer->plain.inputs.push_back(add.inputs[1 - side]);
    emit(*producer, add.outputs[0]);
    return true;
  }

  void emit(const Producer& producer, int output) {
    Instruction fused = producer.plain;
    if (fused.primitive == &matmul_op) {
      fused.primitive = &fused_matmul_op;
      fused.attributes = KeptAttributes(WithEpilogue<MatmulAttributes>{
          fused.attributes.as<MatmulAttributes>(), producer.epilogue});
    } else {
      fused.primitive = &fused_conv_op;
      fused.attributes = KeptAttributes(WithEpilogue<WindowAttributes>{
          fused.attributes.as<WindowAttributes>(), producer.epilogue});
    }
    const bool is_reshaped = program_.layout(output).shape != producer.result.shape;
    fused.outputs = {is_reshaped ? program_.add_symbol(producer.result, output) : output};
    program_.instructions.push_back(fused);
    if (is_reshaped) {
      program_.instructions.push_back(program_.reshaping(fused.outputs[0], output, fused.node));
    }
    producers_.emplace(output, producer);
  }

  Program& program_;
  std::vector<int> uses_;
  std::map<int, Producer> producers_;  // by the value that each gives
};

}  // namespace

void fuse_epilogues(Program& program) { EpilogueFuser(program).run(); }

}  // namespace reel::detail
