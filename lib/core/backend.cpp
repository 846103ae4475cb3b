#include "core/backend.hpp"

#include <reel/runtime.hpp>

#include "core/allocator.hpp"
#include "core/fail.hpp"

namespace reel {

detail::Backend& detail::backend_for(Device device) {
  if (device != cpu()) fail("there is no device {}: only cpu:0 is available", to_string(device));
  return cpu_backend();
}

std::string to_string(Device device) {
  return fmt::format("{}:{}", device.kind == Device::Kind::cpu ? "cpu" : "cuda", device.index);
}

void release_cached_memory() {
  detail::cpu_backend().release_cached_memory();
  detail::release_cached_blocks();
}

std::size_t cached_memory() { return detail::pooled_bytes(); }

}  // namespace reel
