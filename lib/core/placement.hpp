// Where ops run. Eager calls and plans follow the same rules.
#pragma once

#include <optional>

#include "core/backend.hpp"
#include "core/element.hpp"
#include "core/recorder.hpp"

namespace reel::detail {

inline bool is_gpu(Device device) { return device.kind != Device::Kind::cpu; }

// A number for the keys of plans; 0 for the host.
inline std::int64_t key_of(Device device) { return is_gpu(device) ? 1 + device.index : 0; }
inline std::int64_t key_of(std::optional<Device> scope) { return scope ? key_of(*scope) : -1; }

// Whether a device scope takes it to a GPU. Sizes, flags and rates would only have to come back.
inline bool follows_scope(DType dtype, const Shape& shape) {
  return is_floating(dtype) && shape.rank() != 0;
}

// The scope's device if it applies, else the first GPU among the inputs, else the host.
Device device_for(Inputs inputs, const Specs& outputs, std::optional<Device> scope);

// Whether a GPU's kernel needs input `index` on the host, and whether it can take it there.
inline bool needs_on_host(const Kernel& kernel, std::size_t index) {
  return index < 8 && (kernel.host_inputs >> index & 1) != 0;
}
inline bool takes_from_host(const Kernel& kernel, std::size_t index, const Array& input) {
  return needs_on_host(kernel, index) ||
         (index < 8 && (kernel.host_scalars >> index & 1) != 0 && input.size == 1);
}

// `tensor` itself if it is there. An axis that repeats one element stays so.
Tensor moved_to(const Tensor& tensor, Device device);

// The scope in which to make a tensor that will be used with `x`.
inline std::optional<Device> scope_beside(const Tensor& x) {
  return is_gpu(x.device()) ? x.device() : listeners.device;
}

}  // namespace reel::detail
