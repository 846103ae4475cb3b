// Tensors whose memory comes straight from the system, and can go back to it while they live.
#pragma once

#include <memory>

#include "core/body.hpp"

namespace reel::detail {

// Memory that never changes.
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  virtual ~Pages() = default;

  // Gives back what it can of these bytes. They come again if they are read.
  virtual void rest(const void* data, std::size_t bytes) const noexcept = 0;
};

// No op writes to it, or reuses its memory.
Tensor tensor_on(std::shared_ptr<const Pages> pages, void* data, const Spec& spec);

// Null if there is no memory. `munmap` frees them.
void* fresh_pages(std::size_t bytes);

// The mapping `copy` takes the place of that at `start` at once, so kernels that are running notice
// nothing. It is unmapped if it cannot.
bool replace_pages(void* start, void* copy, std::size_t bytes);

}  // namespace reel::detail
