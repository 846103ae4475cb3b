#include <reel/borrow.hpp>

#include "ops/all.hpp"

namespace reel::detail {

Tensor borrow_elements(const void* data, std::size_t count, DType dtype, const Shape& shape,
                       std::shared_ptr<const void> owner) {
  if (count == 0 || reinterpret_cast<std::uintptr_t>(data) % item_size(dtype) != 0) {
    return copy_elements(data, count, dtype, shape);
  }
  struct Borrowed : Storage {
    std::shared_ptr<const void> owner;
  };
  const Tensor flat = symbol({dtype, {static_cast<std::int64_t>(count)}});
  auto* storage = new Borrowed;
  storage->owner = std::move(owner);
  storage->destroy = [](Storage* self) noexcept { delete static_cast<Borrowed*>(self); };
  // No tensor fills a buffer of this size, so none is ever overwritten or adopted by a variable.
  storage->bytes = SIZE_MAX;
  body(flat).buffer = Buffer(storage);
  body(flat).data = const_cast<void*>(data);
  body(flat).has_value = true;
  return reshape(flat, shape);
}

}  // namespace reel::detail
