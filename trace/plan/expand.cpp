#include <utility>

#include "core/op_attributes.hpp"
#include "ops/named_primitives.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {
namespace {

// (x, scale) -> (mean, variance, the factor for x - mean)
constinit const Primitive batch_statistics_op{.name = "BatchStatistics", .function = "batch_norm"};

void expand_split(const Instruction& split, Program& program) {
  const int axis = checked_axis(split.attributes.as<SplitAttributes>().axis,
                                program.layout(split.inputs[0]).rank());
  SliceAttributes slice;
  slice.items.resize(axis);
  slice.items.push_back({.has_start = true, .has_stop = true});
  const KeptAttributes attributes(slice);
  std::int64_t start = 0;
  for (const int part : split.outputs) {
    Dims numbers(3 * slice.items.size(), 1);
    numbers[numbers.size() - 3] = start;
    numbers[numbers.size() - 2] = start += program.layout(part).shape[axis];
    program.instructions.push_back({&slice_op,
                                    attributes,
                                    {split.inputs[0], program.add_value(integers(numbers))},
                                    {part},
                                    split.node});
  }
}

void expand_batch_norm(const Instruction& norm, Program& program) {
  const auto like = [&](int value) {
    return program.add_value(symbol({float32, program.layout(value).shape}));
  };
  const auto add = [&](const Primitive& primitive, ValueList inputs, int output) {
    const KeptAttributes attributes =
        &primitive == &cast_op ? KeptAttributes(TypeAttributes{program.layout(output).dtype})
                               : KeptAttributes();
    program.instructions.push_back(
        {&primitive, attributes, std::move(inputs), {output}, norm.node});
    return output;
  };
  const int x = norm.inputs[0];
  const int y = norm.outputs[0];
  const int mean = norm.outputs[1];
  const int factor = like(mean);
  program.instructions.push_back({&batch_statistics_op,
                                  norm.attributes,
                                  {x, norm.inputs[1]},
                                  {mean, norm.outputs[2], factor},
                                  norm.node});
  const bool is_narrow = program.layout(x).dtype != float32;
  const int centred = add(subtract_op, {is_narrow ? add(cast_op, {x}, like(x)) : x, mean}, like(x));
  const int scaled = add(multiply_op, {centred, factor}, like(x));
  const int shifted = add(add_op, {scaled, norm.inputs[2]}, is_narrow ? like(x) : y);
  if (is_narrow) {
    add(cast_op, {shifted}, y);
  }
}

}  // namespace

void expand(Program& program) {
  std::vector<Instruction> given = std::exchange(program.instructions, {});
  program.instructions.reserve(given.size());
  for (Instruction& instruction : given) {
    if (instruction.primitive == &split_op && program.has_fixed_sizes(instruction)) {
      expand_split(instruction, program);
    } else if (instruction.primitive == &sum_op && program.has_fixed_sizes(instruction) &&
               instruction.inputs.size() == 2 && program.layout(instruction.inputs[1]).size == 0) {
      program.instructions.push_back(
          {&identity_op, {}, {instruction.inputs[0]}, instruction.outputs, instruction.node});
    } else if (instruction.primitive == &batch_norm_op && program.has_fixed_sizes(instruction) &&
               program.layout(instruction.inputs[1]).dtype == float32) {
      expand_batch_norm(instruction, program);
    } else {
      program.instructions.push_back(std::move(instruction));
    }
  }
}

}  // namespace reel::detail
