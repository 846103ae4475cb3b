#include "trace/tools/view/work.hpp"

#include "core/attention.hpp"
#include "core/element.hpp"
#include "ops/named_primitives.hpp"

namespace reel::detail {
namespace {

// An axis that repeats one element counts once.
double distinct_bytes(const Array& array) {
  if (array.size <= 0 || is_opaque(array.dtype)) {
    return 0;
  }
  auto bytes = static_cast<double>(item_size(array.dtype));
  for (int axis = 0; axis < array.rank(); ++axis) {
    bytes *= array.strides[axis] == 0 ? 1 : static_cast<double>(array.shape[axis]);
  }
  return bytes;
}

// Whether `part` starts within the memory that `whole` spans.
bool lies_in(const Array& part, const Array& whole) {
  const auto item = static_cast<std::intptr_t>(item_size(whole.dtype));
  auto first = reinterpret_cast<std::intptr_t>(whole.data);
  auto last = first;
  for (int axis = 0; whole.size > 0 && axis < whole.rank(); ++axis) {
    (whole.strides[axis] < 0 ? first : last) +=
        (whole.shape[axis] - 1) * whole.strides[axis] * item;
  }
  const auto start = reinterpret_cast<std::intptr_t>(part.data);
  return part.device == whole.device && first <= start && start <= last;
}

}  // namespace

double bytes_moved(const Primitive& primitive, const MeteredCall& call) {
  // Such an op copies where strides cannot give its result.
  const bool is_view = primitive.view != nullptr &&
                       (call.outputs[0]->size == 0 || lies_in(*call.outputs[0], *call.inputs[0]));
  if (is_view || primitive.deferred || primitive.reads_only_shapes ||
      primitive.effect == Effect::reads) {
    return 0;
  }
  double bytes = 0;
  for (const auto arrays : {call.inputs, call.outputs}) {
    for (const Array* array : arrays) {
      bytes += distinct_bytes(*array);
    }
  }
  // It reads only what it gives.
  if (&primitive == &gather_op) {
    bytes += distinct_bytes(*call.outputs[0]) - distinct_bytes(*call.inputs[0]);
  }
  return bytes;
}

double flop_of(const Primitive& primitive, const MeteredCall& call) {
  const auto size = [](const Array* array) { return static_cast<double>(array->size); };
  const auto convolution = [&](const Array* result, const Array* filter) {
    return filter->size == 0
               ? 0
               : 2 * size(result) * size(filter) / static_cast<double>(filter->shape[-1]);
  };
  const auto& [in, out, attributes] = call;
  const auto* fused = attributes.get_if<WithEpilogue<MatmulAttributes>>();
  if (const auto* transposed =
          fused != nullptr ? &fused->plain : attributes.get_if<MatmulAttributes>()) {
    return 2 * size(out[0]) * static_cast<double>(in[0]->shape[transposed->transpose_a ? -2 : -1]);
  }
  if (const auto* how = attributes.get_if<AttentionAttributes>()) {
    const double products = &primitive == &attention_op ? 2 : 5;
    return products * (how->causal ? 1 : 2) * size(in[0]) * static_cast<double>(in[1]->shape[-2]);
  }
  const bool convolves =
      &primitive == &conv_op || attributes.get_if<WithEpilogue<WindowAttributes>>() != nullptr;
  return convolves                            ? convolution(out[0], in[1])
         : &primitive == &conv_input_grad_op  ? convolution(in[0], in[1])
         : &primitive == &conv_filter_grad_op ? convolution(in[1], out[0])
                                              : 0;
}

}  // namespace reel::detail
