#include "io/pages.hpp"

#include <sys/mman.h>

namespace reel::detail {

Tensor tensor_on(std::shared_ptr<const Pages> pages, void* data, const Spec& spec) {
  struct OnPages : BufferHeader {
    std::shared_ptr<const Pages> pages;
  };
  Tensor result = symbol(spec);
  auto* storage = new OnPages;
  storage->pages = std::move(pages);
  storage->data = data;
  // No tensor fills it, so none is written to.
  storage->bytes = body(result).bytes() + 1;
  storage->rest = [](const BufferHeader* self) noexcept {
    static_cast<const OnPages*>(self)->pages->rest(self->data, self->bytes - 1);
  };
  storage->destroy = [](BufferHeader* self) noexcept {
    const std::unique_ptr<OnPages> own(static_cast<OnPages*>(self));
    // Other tensors may keep the pages for long.
    if (own->pages.use_count() > 1) self->rest(self);
  };
  body(result).buffer = Buffer(storage);
  body(result).data = data;
  body(result).has_value = true;
  return result;
}

void* fresh_pages(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

bool replace_pages(void* start, void* copy, std::size_t bytes) {
  if (mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED) return true;
  munmap(copy, bytes);
  return false;
}

}  // namespace reel::detail
