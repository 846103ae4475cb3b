#include "trace/plan/placer.hpp"

#include <utility>

#include "core/apply.hpp"
#include "core/op_attributes.hpp"
#include "core/placement.hpp"
#include "core/slot.hpp"
#include "core/weight_cache.hpp"
#include "ops/named_primitives.hpp"
#include "ops/state.hpp"
#include "state/device_name.hpp"

namespace reel::detail {
namespace {

// For a handle, that of its variable's value.
Device device_now(const Tensor& value) {
  Slot* slot = body(value).slot.get();
  if (slot == nullptr) {
    return value.device();
  }
  const std::lock_guard lock(slot->mutex);
  return slot->value.defined() ? slot->value.device() : cpu();
}

// Plans share a large one.
Tensor copy_of_constant(const Tensor& constant, Device device) {
  const auto move = [&] { return moved_to(constant, device); };
  return constant.size() < smallest_cached_variable
             ? move()
             : alias(
                   derived_from(std::array{weight_view(constant)}, DeviceAttributes{device}, move));
}

}  // namespace

Placer::Placer(Program& program, const Request& request)
    : program_(program), most_gpus_(request.most_gpus), usual_(request.device) {
  for (const Tensor& value : program.values) {
    if (const Device device = device_now(value); is_gpu(device)) {
      has_gpu_ = true;
      usual_ = usual_.value_or(device);
    }
  }
  for (Instruction& instruction : program.instructions) {
    instruction.scope = scope_of(*instruction.node);
    has_gpu_ = has_gpu_ || is_gpu(instruction.scope.value_or(cpu())) ||
               instruction.primitive == &transfer_op;
  }
  if (!has_gpu_) return;
  for (Instruction& instruction : std::exchange(program_.instructions, {})) {
    place(instruction);
    std::ranges::move(std::exchange(transfers_, {}), std::back_inserter(program_.instructions));
    program_.instructions.push_back(std::move(instruction));
  }
}

std::vector<Instruction> Placer::place_new(Instruction& instruction) {
  if (!has_gpu_) return {};
  // Earlier copies may have been dropped, or come after this instruction.
  transferred_.clear();
  place(instruction);
  return std::exchange(transfers_, {});
}

std::vector<Instruction> Placer::bring_to(Device device, int& value, const Node* node) {
  if (!has_gpu_) return {};
  transferred_.clear();
  value = copy_on(device, value, node);
  return std::exchange(transfers_, {});
}

void Placer::place(Instruction& instruction) {
  const bool is_host_code = instruction.primitive->run != nullptr;
  const Device device = is_host_code ? device_of_host_code(instruction) : place_kernel(instruction);
  for (const int output : instruction.outputs) {
    Body& result = body(program_.values[output]);
    result.device = is_host_code ? likely_device(instruction, result, device) : device;
  }
  bring_operands_of_update(instruction);
}

std::optional<Device> Placer::scope_of(const Node& node) {
  if (node.device.empty()) {
    return usual_;
  }
  const auto [known, is_new] = scopes_.try_emplace(node.device, usual_);
  if (is_new) {
    DeviceName name;
    name.merge(node.device);
    if (name.device() && name.is_among(INT_MAX, most_gpus_)) {
      known->second = name.device();
    }
  }
  return known->second;
}

// That of the tensor which it passes on, or of the variable.
Device Placer::device_of_host_code(const Instruction& instruction) const {
  if (instruction.primitive == &transfer_op) {
    return instruction.attributes.as<DeviceAttributes>().device;
  }
  return device_now(program_.values[instruction.inputs[0]]);
}

// A run moves the result if it turns out to be elsewhere.
Device Placer::likely_device(const Instruction& instruction, const Body& result,
                             Device first) const {
  if (instruction.primitive == &transfer_op) {
    return first;
  }
  if (is_gpu(first) && result.dtype == program_.layout(instruction.inputs[0]).dtype) {
    return first;
  }
  return follows_scope(result.dtype, result.shape) ? instruction.scope.value_or(cpu()) : cpu();
}

Device Placer::place_kernel(Instruction& instruction) {
  const Primitive& primitive = *instruction.primitive;
  // The other inputs of a view say which elements.
  const std::size_t operands = primitive.view != nullptr ? 1 : instruction.inputs.size();
  InputList inputs;
  for (std::size_t i = 0; i < operands; ++i) {
    inputs.emplace_back(program_.values[instruction.inputs[i]]);
  }
  Specs outputs;
  for (const int output : instruction.outputs) {
    outputs.push_back({program_.layout(output).dtype, program_.layout(output).shape});
  }
  const Device device = device_for(inputs, outputs, instruction.scope);
  instruction.scope = device;
  const Kernel* kernel = kernel_for(primitive, device);
  for (std::size_t i = 0; i < instruction.inputs.size(); ++i) {
    const bool on_host = i >= operands || (kernel != nullptr && needs_on_host(*kernel, i));
    instruction.inputs[i] =
        copy_on(on_host ? cpu() : device, instruction.inputs[i], instruction.node);
  }
  return device;
}

// A number that came with a launch would be fixed in a captured graph.
void Placer::bring_operands_of_update(Instruction& instruction) {
  const UpdateFormula* formula = formula_of(*instruction.primitive);
  if (formula == nullptr || !program_.has_fixed_sizes(instruction)) {
    return;
  }
  const Device device = program_.layout(instruction.outputs[0]).device;
  for (std::size_t i = formula->states; is_gpu(device) && i < instruction.inputs.size(); ++i) {
    if (!needs_on_host(*kernel_for(formula->step, device), i)) {
      instruction.inputs[i] = copy_on(device, instruction.inputs[i], instruction.node);
    }
  }
}

int Placer::copy_on(Device device, int value, const Node* node) {
  const Tensor source = program_.values[value];
  if (source.device() == device) {
    return value;
  }
  const auto [copy, is_new] =
      (source.has_value() ? constants_ : transferred_).try_emplace({value, key_of(device)});
  if (!is_new) {
    return copy->second;
  }
  if (source.has_value()) {
    copy->second = program_.add_value(copy_of_constant(source, device));
    if (is_gpu(device)) program_.originals.emplace(copy->second, value);
    return copy->second;
  }
  copy->second = program_.add_value(symbol({source.dtype(), source.shape()}));
  body(program_.values.back()).device = device;
  transfers_.push_back(
      {&transfer_op, KeptAttributes(DeviceAttributes{device}), {value}, {copy->second}, node});
  return copy->second;
}

}  // namespace reel::detail
