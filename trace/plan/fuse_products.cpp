#include <utility>

#include "ops/named_primitives.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

// (a, b, addend) -> a b + addend, for matrices. The sum is rounded as by an op of its own.
constinit const Primitive matmul_add_op{.name = "MatMulAdd", .function = "matmul"};

class ProductFuser {
 public:
  explicit ProductFuser(Program& program)
      : program_(program), uses_(program.use_counts()), makers_(program.values.size(), -1) {}

  // The products and reshapes that are replaced stay behind, unused.
  void run() {
    std::vector<Instruction> given = std::exchange(program_.instructions, {});
    program_.instructions.reserve(given.size());
    for (Instruction& instruction : given) {
      if (instruction.primitive == &add_op && program_.has_fixed_sizes(instruction) &&
          (fuse(instruction, 0) || fuse(instruction, 1))) {
        continue;
      }
      for (const int output : instruction.outputs) {
        makers_[output] = static_cast<int>(program_.instructions.size());
      }
      program_.instructions.push_back(std::move(instruction));
    }
  }

 private:
  // The instruction of this kind that gives `value`, if nothing else needs it.
  const Instruction* sole_source(int value, const Primitive& kind) const {
    if (uses_[value] != 1 || makers_[value] < 0) {
      return nullptr;
    }
    const Instruction& maker = program_.instructions[makers_[value]];
    return maker.primitive == &kind && program_.has_fixed_sizes(maker) ? &maker : nullptr;
  }

  void reshape(int value, int result, const Node* node) {
    program_.instructions.push_back(program_.reshaping(value, result, node));
  }

  bool fuse(const Instruction& add, std::size_t side) {
    const Instruction* view = sole_source(add.inputs[side], reshape_op);
    const Instruction* source =
        sole_source(view != nullptr ? view->inputs[0] : add.inputs[side], matmul_op);
    if (source == nullptr) {
      return false;
    }
    Instruction product = *source;
    const Body& matrix = program_.layout(product.outputs[0]);
    const Body& sum = program_.layout(add.outputs[0]);
    int addend = add.inputs[1 - side];
    const Body& other = program_.layout(addend);
    if ((matrix.dtype != float32 && matrix.dtype != float64) || matrix.rank() != 2 ||
        sum.size != matrix.size || other.rank() == 0 || other.shape[-1] != matrix.shape[1] ||
        (other.size != matrix.size && other.size != matrix.shape[1])) {
      return false;
    }

    const auto matrix_of = [&](std::int64_t size) {
      return program_.add_value(symbol({matrix.dtype, {size / matrix.shape[1], matrix.shape[1]}}));
    };
    if (other.rank() > 2) {
      const int given = std::exchange(addend, matrix_of(other.size));
      reshape(given, addend, add.node);
    }
    product.primitive = &matmul_add_op;
    product.inputs.push_back(addend);
    const int result = product.outputs[0] =
        sum.shape == matrix.shape ? add.outputs[0] : matrix_of(sum.size);
    program_.instructions.push_back(std::move(product));
    if (result != add.outputs[0]) {
      reshape(result, add.outputs[0], add.node);
    }
    return true;
  }

  Program& program_;
  std::vector<int> uses_;
  std::vector<int> makers_;  // by value, the position of its instruction
};

}  // namespace

void fuse_products(Program& program) { ProductFuser(program).run(); }

}  // namespace reel::detail
