#include "core/backend.hpp"

#include <reel/runtime.hpp>

#include "base/fail.hpp"
#include "core/accelerator.hpp"
#include "core/allocator.hpp"

namespace reel {

detail::Backend& detail::backend_for(Device device) {
  if (device.kind == Device::Kind::cuda) {
    return accelerator_for(device);
  }
  if (device != cpu()) {
    fail("there is no device {}: the host is cpu:0", to_string(device));
  }
  return cpu_backend();
}

std::string to_string(Device device) {
  return fmt::format("{}:{}", device.kind == Device::Kind::cpu ? "cpu" : "cuda", device.index);
}

void release_cached_memory() {
  detail::cpu_backend().release_cached_memory();
  detail::release_cached_blocks();
  if (detail::Accelerator* gpus = detail::loaded_accelerator()) {
    gpus->release_cached_memory();
  }
}

std::size_t cached_memory(Device device) {
  return device.kind == Device::Kind::cpu ? detail::pooled_bytes()
                                          : detail::accelerator_for(device).cached_bytes(device);
}

}  // namespace reel
