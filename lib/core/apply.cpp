#include "core/apply.hpp"

#include <algorithm>

#include <reel/runtime.hpp>

#include "base/float_mode.hpp"
#include "core/element.hpp"
#include "core/meter.hpp"
#include "core/nan_check.hpp"
#include "core/placement.hpp"
#include "core/rows.hpp"
#include "core/strings.hpp"
#include "core/weight_cache.hpp"

namespace reel::detail {

[[gnu::tls_model("initial-exec")]] constinit thread_local Listeners listeners;

namespace {

constinit const ListedPrimitive* first_listed = nullptr;

bool can_overwrite(const Input& input, const Spec& output, const Device& device) {
  const Body& candidate = *Access::body(*input.tensor);
  return input.expiring && candidate.dtype == output.dtype && candidate.shape == output.shape &&
         candidate.device == device && claim_buffer(candidate);
}

// A tensor for output `index`, in the buffer of a dying input where that is allowed.
Tensor make_output(const Call& call, const Spec& spec, std::size_t index, Overwrites overwrites,
                   const Device& device) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (can_overwrite(call.inputs.begin()[i], spec, device) &&
        may_overwrite(overwrites, index, i)) {
      return overwriting(body(call.inputs[i]));
    }
  }
  return allocate(spec, device);
}

[[gnu::noinline]] Tensor moved_strings(const Kernel& kernel, const Call& call, const Shape& shape) {
  std::vector<Array> inputs;
  SmallVector<const Array*, 12> arrays;
  for (const Input& input : call.inputs) {
    inputs.push_back(as_numbers(body(*input.tensor)));
  }
  for (const Array& input : inputs) {
    arrays.push_back(&input);
  }
  const Tensor pointers = allocate({uint64, shape});
  const Array* output = &body(pointers);
  if (output->size != 0) {
    kernel.run({arrays, {&output, 1}, call.attributes, kernel.context, nullptr});
  }
  return own_strings(*output);
}

void run_kernel(const Kernel& kernel, const Call& call, const Specs& specs, Overwrites overwrites,
                const Device& device, Tensors& outputs) {
  if (is_opaque(specs[0].dtype) && specs[0].dtype != DType::variant) [[unlikely]] {
    if (specs[0].dtype != DType::string) {
      fail_opaque(specs[0].dtype);
    }
    return outputs.push_back(moved_strings(kernel, call, specs[0].shape));
  }
  SmallVector<const Array*, 12> arrays;
  for (const Input& input : call.inputs) {
    arrays.push_back(Access::body(*input.tensor));
  }
  bool any_elements = false;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const Tensor& output = outputs.emplace_back(make_output(call, specs[i], i, overwrites, device));
    arrays.push_back(Access::body(output));
    any_elements |= arrays.back()->size != 0;
  }
  if (!any_elements) {
    return;
  }
  const std::span all(arrays.data(), arrays.size());
  const KernelFloatMode mode;
  kernel.run(
      {all.first(call.inputs.size()), all.last(specs.size()), call.attributes, kernel.context,
       nullptr,
       kernel.packed_input < 0 ? nullptr : body(call.inputs[kernel.packed_input]).buffer.get()});
}

struct CachedCall {
  const Primitive* primitive;
  KeptAttributes attributes;
  bool operator==(const CachedCall&) const = default;
  std::uint64_t hash() const { return hash_of(primitive, attributes); }
};

// For an op of one input, which holds weights.
[[gnu::noinline]] void run_cached(const Kernel& kernel, const Call& call, const Specs& specs,
                                  const Device& device, Tensors& outputs) {
  const auto run = [&] {
    Tensors fresh;
    run_kernel(kernel, call, specs, Overwrites::nothing, device, fresh);
    return std::move(fresh[0]);
  };
  const Tensor kept =
      derived_if_reused(weight_view(call.inputs[0]),
                        CachedCall{&call.primitive, KeptAttributes(call.attributes)}, run);
  outputs.push_back(kept.defined() ? alias(kept) : run());
}

[[gnu::always_inline]] inline void produce_on(const Device& device, const Call& call,
                                              const Specs& specs, Overwrites overwrites,
                                              Tensors& outputs) {
  if (const Kernel* kernel = kernel_for(call.primitive, device)) [[likely]] {
    if (call.primitive.is_cached && holds_weights(body(call.inputs[0]).buffer.get())) [[unlikely]] {
      return run_cached(*kernel, call, specs, device, outputs);
    }
    run_kernel(*kernel, call, specs, overwrites, device, outputs);
  } else if (call.primitive.decompose != nullptr) {
    const Unobserved unobserved;
    for (const Tensor& part : call.primitive.decompose(call.inputs, call.attributes)) {
      outputs.push_back(alias(part));
    }
  } else {
    fail<Unimplemented>("{} has no kernel for {}", to_string(device), call.primitive.name);
  }
}

// An input is on a GPU, or a GPU's scope is open.
[[gnu::noinline]] void produce_placed(const Call& call, const Specs& specs, Overwrites overwrites,
                                      Tensors& outputs) {
  const Device device = device_for(call.inputs, specs, listeners.device);
  const Kernel* kernel = kernel_for(call.primitive, device);
  SmallVector<Tensor, 8> moved(call.inputs.size());
  InputList inputs;
  for (const Input& input : call.inputs) {
    const std::size_t i = inputs.size();
    const Body& x = body(*input.tensor);
    const bool on_host = kernel != nullptr && (is_gpu(x.device) ? needs_on_host(*kernel, i)
                                                                : takes_from_host(*kernel, i, x));
    const Device there = on_host ? cpu() : device;
    inputs.push_back(x.device == there ? input
                                       : Input(moved[i] = moved_to(*input.tensor, there), true));
  }
  produce_on(device, {call.primitive, inputs, call.attributes}, specs, overwrites, outputs);
  for (Tensor& output : outputs) {
    output = moved_to(output, device);
  }
}

[[gnu::always_inline]] inline void produce(const Call& call, const Specs& specs,
                                           Overwrites overwrites, bool is_placed,
                                           Tensors& outputs) {
  const Primitive& primitive = call.primitive;
  if (primitive.run != nullptr) {
    outputs = primitive.run(call.inputs, call.attributes);
    return;
  }
  const Body& first = *Access::body(call.inputs[0]);
  if (primitive.view != nullptr) {
    if (auto placement = primitive.view(call.inputs, call.attributes, specs[0].shape)) {
      outputs.push_back(
          share(call.inputs[0], view_of(first, specs[0].shape, *std::move(placement))));
      return;
    }
  }
  if (is_placed) [[unlikely]] {
    return produce_placed(call, specs, overwrites, outputs);
  }
  produce_on(cpu(), call, specs, overwrites, outputs);
}

// An input is a sparse gradient, or the thread's ops are being watched.
[[gnu::noinline]] void produce_with_care(const Call& call, const Specs& specs,
                                         Overwrites overwrites, Tensors& outputs) {
  heed_interrupt();
  InputList inputs;
  SmallVector<const Array*, 8> arrays;
  for (const Input& input : call.inputs) {
    const Tensor& dense = in_memory(*input.tensor);
    arrays.push_back(&body(dense));
    inputs.emplace_back(dense, input.expiring && &dense == input.tensor && !listeners.checks_nan);
  }
  const NanWatch watch(call.primitive, arrays);
  Metered metered(call.primitive);
  produce({call.primitive, inputs, call.attributes}, specs, overwrites, true, outputs);
  SmallVector<const Array*, 8> made;
  for (const Tensor& output : outputs) {
    made.push_back(&body(output));
  }
  metered.finish({arrays, made, call.attributes});
  for (const Array* output : made) {
    watch.check(*output);
  }
}

void compute(const Call& call, const Specs& specs, Overwrites overwrites, Tensors& outputs) {
  bool unusual = listeners.is_watched;
  bool is_placed = is_gpu(listeners.device.value_or(cpu()));
  for (const Input& input : call.inputs) {
    unusual |= Access::body(*input.tensor)->rows != nullptr;
    is_placed |= is_gpu(Access::body(*input.tensor)->device);
  }
  if (unusual) [[unlikely]] {
    return produce_with_care(call, specs, overwrites, outputs);
  }
  produce(call, specs, overwrites, is_placed, outputs);
}

// Extents of 0 count as 1, since some ops work on each row of an empty tensor.
bool is_too_large_to_fold(const Call& call, const Specs& specs) {
  const auto is_large = [](const Shape& shape) {
    double elements = 1;
    for (const std::int64_t extent : shape) {
      elements *= static_cast<double>(std::max<std::int64_t>(extent, 1));
    }
    return elements > static_cast<double>(listeners.most_folded);
  };
  return listeners.most_folded != INT64_MAX &&
         (std::ranges::any_of(specs, is_large, &Spec::shape) ||
          std::ranges::any_of(call.inputs,
                              [&](const Input& input) { return is_large(input.tensor->shape()); }));
}

// Whether the outputs' shapes are open to a graph that lacks the values of the recorded inputs.
bool is_sized_by_data(const Call& call, const Recorder& recorder) {
  SmallVector<Tensor, 8> inputs;
  for (const Input& input : call.inputs) {
    const Body& x = body(*input.tensor);
    const bool may_change = !x.slot && recorder.made(*input.tensor);
    inputs.push_back(may_change ? symbol({x.dtype, x.shape}) : *input.tensor);
  }
  Specs specs;
  call.primitive.infer(InputList(inputs.begin(), inputs.end()), call.attributes, specs);
  return !std::ranges::all_of(specs, &Shape::is_known, &Spec::shape);
}

// The call has an input without a value, or a recorder is open.
[[gnu::noinline]] void record(const Call& call, const Specs& specs, Tensors& outputs) {
  const auto* lacking = std::ranges::find_if(
      call.inputs, [](const Input& input) { return !input.tensor->has_value(); });
  const bool all_values = lacking == call.inputs.end();
  std::shared_ptr<Recorder> joined;
  Recorder* recorder = listeners.recorder;
  if (recorder == nullptr) {
    joined = recorder_of(body(*lacking->tensor).node);
    recorder = joined.get();
  }

  const Effect effect = call.primitive.effect;
  // A check in a branch must wait until the branch is taken.
  const bool waits = call.primitive.deferred ||
                     (effect == Effect::checks ? recorder->is_nested() : effect != Effect::none);
  bool computes = all_values && (!waits || recorder->is_live());
  bool needs_node = waits || !call.name.empty() || recorder->has_control_inputs();
  bool may_resize = false;
  for (const Input& input : call.inputs) {
    may_resize |= body(*input.tensor).may_resize;
    needs_node |= recorder->made(*input.tensor);
    computes &= !recorder->borrows(*input.tensor);
  }
  if (computes && is_too_large_to_fold(call, specs) && !recorder->is_live()) {
    computes = false;
    needs_node = true;
  }

  if (computes) {
    compute(call, specs, Overwrites::nothing, outputs);
  } else {
    for (const Spec& spec : specs) {
      outputs.push_back(symbol(spec));
    }
  }
  if (needs_node) {
    may_resize = may_resize || (recorder->is_live() && is_sized_by_data(call, *recorder));
    for (const Tensor& output : outputs) body(output).may_resize = may_resize;
    recorder->record(call, {outputs.data(), outputs.size()});
  }
}

// A graph's gradient needs no tape, so there a NoGradient leaves StopGradient nodes. They go before
// the op, which so keeps its name, unless it reaches its values through a handle or a list.
[[gnu::noinline]] void record_without_gradient(const Call& call, const Specs& specs,
                                               Tensors& outputs) {
  const HiddenFromTapes plain;
  const auto stop = [](Tensor& x) {
    const bool may_lead_back =
        listeners.recorder != nullptr ? listeners.recorder->made(x) : !x.has_value();
    if (is_floating(x.dtype()) && !body(x).is_stopped && may_lead_back) {
      x = apply(stop_gradient_op, {x});
    }
  };
  const bool is_indirect = std::ranges::any_of(call.inputs, [](const Input& input) {
    return body(*input.tensor).slot || input.tensor->dtype() == DType::variant;
  });
  SmallVector<Tensor, 8> inputs;
  for (const Input& input : call.inputs) inputs.push_back(*input.tensor);
  if (!is_indirect) std::ranges::for_each(inputs, stop);
  record({call.primitive, InputList(inputs.begin(), inputs.end()), call.attributes, call.name,
          call.after},
         specs, outputs);
  if (is_indirect) std::ranges::for_each(outputs, stop);
  for (const Tensor& output : outputs) body(output).is_stopped = body(output).recorded();
}

// Names the op in an error, as its caller knows it.
template <class Work>
[[gnu::always_inline]] inline void in_name_of(const Primitive& primitive, Work&& work) {
  try {
    work();
  } catch (Error& error) {
    if (!primitive.function.empty() && listeners.composing.empty()) {
      error.surround(fmt::format("{}: ", primitive.function));
    }
    throw;
  } catch (const std::bad_alloc&) {
    fail_without_memory(listeners.composing.empty() ? primitive.function : "");
  }
}

[[gnu::always_inline]] inline void dispatch(const Call& call, Tensors& outputs) {
  const Listeners& open = listeners;
  if (open.lowered_apply != nullptr) [[unlikely]] {
    outputs = open.lowered_apply(call);
    return;
  }
  const bool taping = open.taping();
  in_name_of(call.primitive, [&] {
    bool eager = open.recorder == nullptr;
    for (const Input& input : call.inputs) {
      eager &= body(*input.tensor).has_value;
    }
    Specs specs;
    call.primitive.infer(call.inputs, call.attributes, specs);
    if (eager) [[likely]] {
      const bool kept =
          taping && (open.keeps_all_inputs || includes(call.primitive.keeps, Keeps::inputs));
      compute(call, specs, kept ? Overwrites::nothing : call.primitive.overwrites, outputs);
    } else if (open.stops_gradients &&
               (call.primitive.gradient != nullptr || call.primitive.decompose != nullptr)) {
      record_without_gradient(call, specs, outputs);
    } else {
      record(call, specs, outputs);
    }
  });
  if (taping) {
    tell_tapes(call, {outputs.data(), outputs.size()});
  }
}

// If each input is dense, and a scalar or of the shape of `lead`, there is nothing to check or
// infer, and the kernel is one call of its loop. That halves the cost of a small op.
template <std::size_t count>
[[gnu::always_inline]] inline Tensor elementwise(const Primitive& primitive,
                                                 const std::array<Input, count>& inputs) {
  constexpr std::int64_t largest = 1 << 15;  // threads would share a larger one
  if (!inputs.front().tensor->defined() || !inputs.back().tensor->defined()) [[unlikely]] {
    return apply(primitive, {inputs.data(), count});
  }
  const Listeners& open = listeners;
  const Body& first = body(*inputs.front().tensor);
  const Body& lead = first.rank() == 0 ? body(*inputs.back().tensor) : first;
  const Kernel* kernel =
      primitive.kernels[static_cast<std::size_t>(lead.device.kind)].load(std::memory_order_acquire);
  const ElementwiseLoop loop = kernel == nullptr       ? nullptr
                               : lead.dtype == float32 ? kernel->loops[0]
                               : lead.dtype == float64 ? kernel->loops[1]
                                                       : nullptr;
  // Only an op that keeps its type can overwrite.
  bool plain = loop != nullptr && primitive.overwrites == Overwrites::any_input &&
               open.recorder == nullptr && !open.is_watched &&
               !is_gpu(open.device.value_or(cpu())) && lead.size > 0 && lead.size <= largest;
  std::array<LoopOperand, count + 1> loop_operands;
  for (std::size_t i = 0; i < count; ++i) {
    const Body& x = body(*inputs[i].tensor);
    plain = plain && x.has_value && x.contiguous && !x.rows &&
            (&x == &lead || (x.dtype == lead.dtype && x.device == lead.device &&
                             (x.rank() == 0 || x.shape == lead.shape)));
    loop_operands[i + 1] = {x.data, 0, x.size != lead.size};
  }
  if (!plain) [[unlikely]] {
    return apply(primitive, {inputs.data(), count});
  }

  const bool taping = open.taping();
  const bool kept = taping && (open.keeps_all_inputs || includes(primitive.keeps, Keeps::inputs));
  const auto dying = std::ranges::find_if(inputs, [&](const Input& input) {
    const Body& x = *Access::body(*input.tensor);
    return input.expiring && !kept && x.rank() == lead.rank() && claim_buffer(x);
  });
  Tensor output =
      dying == inputs.end() ? allocate_like(lead) : overwriting(*Access::body(*dying->tensor));
  loop_operands[0] = {Access::body(output)->data, 0, false};
  {
    const KernelFloatMode mode;
    loop(loop_operands.data(), 1, lead.size);
  }
  if (taping) {
    tell_tapes({primitive, {inputs.data(), count}}, {&output, 1});
  }
  return output;
}

}  // namespace

void heed_interrupt() {
  if (!listeners.is_irrevocable && std::exchange(listeners.is_interrupted, false)) {
    listeners.rewatch();
    fail<Cancelled>("interrupted");
  }
}

void tell_tapes(const Call& call, std::span<const Tensor> outputs) {
  const Listeners& open = listeners;
  for (Observer* tape = open.newest_tape; tape != nullptr && tape->serial > open.tapes_hidden;
       tape = tape->older) {
    tape->observe(call, outputs);
  }
}

bool is_on_a_tape(const Tensor& tensor, std::int64_t newest) {
  const Observer* tape = listeners.newest_tape;
  while (tape != nullptr && (tape->serial > newest || !tape->follows(tensor))) {
    tape = tape->older;
  }
  return tape != nullptr;
}

Tensors apply_all(const Call& call) {
  Tensors outputs;
  dispatch(call, outputs);
  return outputs;
}

Tensor apply(const Primitive& primitive, Inputs inputs, Attributes attributes,
             std::string_view name) {
  Tensors outputs;
  dispatch({primitive, inputs, attributes, name}, outputs);
  return std::move(outputs[0]);
}

Tensor apply_elementwise(const Primitive& primitive, Input x) {
  return elementwise(primitive, std::array{x});
}

Tensor apply_elementwise(const Primitive& primitive, Input a, Input b) {
  return elementwise(primitive, std::array{a, b});
}

Tensors evaluate(const Primitive& primitive, Inputs inputs, Attributes attributes) {
  Tensors outputs;
  Specs specs;
  primitive.infer(inputs, attributes, specs);
  compute({primitive, inputs, attributes}, specs, primitive.overwrites, outputs);
  return outputs;
}

const Kernel* kernel_for(const Primitive& primitive, const Device& device) {
  auto& cached = primitive.kernels[static_cast<std::size_t>(device.kind)];
  const Kernel* kernel = cached.load(std::memory_order_acquire);
  if (kernel == nullptr) [[unlikely]] {
    kernel = backend_for(device).find_kernel(primitive.opcode);
    cached.store(kernel, std::memory_order_release);
  }
  return kernel;
}

Tensor dense_copy(const Tensor& source) {
  const Body& from = body(in_memory(source));
  if (from.dtype == DType::string) {
    return own_strings(from);
  }
  Tensor copy = allocate({from.dtype, from.shape}, from.device);
  backend_for(from.device).copy(from, body(copy));
  return copy;
}

std::shared_ptr<GraphRecorder> recorder_of(const NodeRef& node) {
  std::shared_ptr<GraphRecorder> recorder = node.graph.lock();
  if (!recorder) {
    fail<FailedPrecondition>(
        "the graph that this was recorded in no longer exists; a traced function must return its "
        "results, not store them");
  }
  return recorder;
}

void Observer::listen() {
  serial = ++listeners.tapes_opened;
  older = std::exchange(listeners.newest_tape, this);
}

void Observer::stop_listening() {
  if (std::exchange(serial, 0) == 0) {
    return;
  }
  Observer** link = &listeners.newest_tape;
  while (*link != nullptr && *link != this) {
    link = &(*link)->older;
  }
  if (*link == this) {
    *link = older;
  }
}

ListedPrimitive::ListedPrimitive(const Primitive& listed) noexcept
    : primitive(listed), next(std::exchange(first_listed, this)) {}

const ListedPrimitive* ListedPrimitive::first() { return first_listed; }

}  // namespace reel::detail

void reel::interrupt() noexcept {
  detail::listeners.is_interrupted = detail::listeners.is_watched = true;
}
