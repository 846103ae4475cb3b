#include <reel/borrow.hpp>

#include "core/rows.hpp"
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

Tensor borrow_strided(const Elements& elements, DType dtype, const Shape& shape,
                      std::shared_ptr<const void> owner) {
  if (!shape.is_known()) {
    fail("shape {} has a negative extent", as_written(shape));
  }
  if (elements.strides.empty() || shape.size() == 0) {
    return borrow_elements(elements.data, shape.size(), dtype, shape, std::move(owner));
  }
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    (elements.strides[axis] < 0 ? lowest : highest) += (shape[axis] - 1) * elements.strides[axis];
  }
  const char* start = static_cast<const char*>(elements.data) +
                      lowest * static_cast<std::int64_t>(item_size(dtype));
  const Tensor span =
      borrow_elements(start, highest - lowest + 1, dtype, {unknown}, std::move(owner));
  return share(span, view_of(body(span), shape, {elements.strides, -lowest}));
}

Elements elements_of(const Tensor& x) {
  if (!x.has_value()) {
    fail<FailedPrecondition>("{} has no value until its graph runs", describe(x));
  }
  if (x.device() != cpu()) {
    fail("{} is on {}; use to(cpu())", describe(x), to_string(x.device()));
  }
  const Body& held = body(in_memory(x));
  return {held.data, held.strides};
}

}  // namespace reel::detail
