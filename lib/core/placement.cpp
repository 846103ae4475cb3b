#include "core/placement.hpp"

#include <algorithm>

#include "core/apply.hpp"
#include "core/rows.hpp"

namespace reel::detail {

Device device_for(Inputs inputs, const Specs& outputs, std::optional<Device> scope) {
  if (is_opaque(outputs[0].dtype) || scope == cpu()) {
    return cpu();
  }
  Device found = cpu();
  bool follows = std::ranges::any_of(
      outputs, [](const Spec& spec) { return follows_scope(spec.dtype, spec.shape); });
  for (const Input& input : inputs) {
    const Body& x = body(*input.tensor);
    if (!is_gpu(found)) {
      found = x.device;
    }
    follows = follows || is_gpu(x.device) || follows_scope(x.dtype, x.shape);
  }
  return scope && follows ? *scope : found;
}

Tensor moved_to(const Tensor& tensor, Device device) {
  if (body(tensor).device == device) {
    return tensor;
  }
  const Body& from = body(in_memory(tensor));
  if (is_opaque(from.dtype)) {
    fail("{} can only be on the host", describe(tensor));
  }
  Shape distinct = from.shape;
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from.strides[axis] == 0 && from.size != 0) {
      distinct.set(axis, 1);
    }
  }
  Tensor copy = allocate({from.dtype, distinct}, device);
  backend_for(is_gpu(device) ? device : from.device)
      .copy(view_of(from, distinct, {from.strides}), body(copy));
  if (distinct == from.shape) {
    return copy;
  }
  return share(copy, view_of(body(copy), from.shape, {broadcast_strides(body(copy), from.shape)}));
}

}  // namespace reel::detail
