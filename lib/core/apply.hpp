// The one door through which every op passes.
#pragma once

#include <string_view>

#include "core/primitive.hpp"
#include "core/recorder.hpp"

namespace reel::detail {

// Checks the inputs, computes the outputs if they can be known, and tells the open recorder and
// tapes.
Tensors apply_all(const Call& call);

// The same for a primitive with one output.
Tensor apply(const Primitive& primitive, Inputs inputs, Attributes attributes = {},
             std::string_view name = {});

// The same for an elementwise primitive, with a short way for small, dense floats.
Tensor apply_elementwise(const Primitive& primitive, Input x);
Tensor apply_elementwise(const Primitive& primitive, Input a, Input b);

// Checks inputs that all have values and computes the outputs. Nothing is told.
Tensors evaluate(const Primitive& primitive, Inputs inputs, Attributes attributes = {});

// Shows a call to the open tapes, as `apply` does.
void tell_tapes(const Call& call, std::span<const Tensor> outputs);

// Whether an open tape of this thread, hidden or not, with a serial up to `newest` follows
// `tensor`.
bool is_on_a_tape(const Tensor& tensor, std::int64_t newest = INT64_MAX);

// Null if the device's backend has no kernel for the primitive.
const Kernel* kernel_for(const Primitive& primitive, const Device& device);

// A row-major copy in a buffer of its own. Nothing is told.
Tensor dense_copy(const Tensor& source);

}  // namespace reel::detail
