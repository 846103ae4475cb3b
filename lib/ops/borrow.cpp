#include <reel/borrow.hpp>

#include "core/accelerator.hpp"
#include "core/rows.hpp"
#include "ops/all.hpp"

namespace reel::detail {
namespace {

bool is_aligned_for(DType dtype, const void* data) {
  return reinterpret_cast<std::uintptr_t>(data) % item_size(dtype) == 0;
}

// A vector on memory that `owner` keeps.
Tensor borrowed_vector(const void* data, std::int64_t count, DType dtype, Device device,
                       std::shared_ptr<const void> owner) {
  struct Borrowed : BufferHeader {
    std::shared_ptr<const void> owner;
  };
  Tensor flat = symbol({dtype, {count}});
  auto* storage = new Borrowed;
  storage->owner = std::move(owner);
  storage->destroy = [](BufferHeader* self) noexcept { delete static_cast<Borrowed*>(self); };
  // No tensor fills a buffer of this size, so none is ever overwritten or adopted by a variable.
  storage->bytes = SIZE_MAX;
  body(flat).buffer = Buffer(storage);
  body(flat).data = const_cast<void*>(data);
  body(flat).device = device;
  body(flat).has_value = true;
  return flat;
}

// The memory that the elements of a tensor, which is not empty, lie in.
struct Reach {
  Reach(const Elements& elements, DType dtype, const Shape& shape)
      : placement{elements.strides.empty() ? dense_strides(shape) : elements.strides} {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const std::int64_t distance = (shape[axis] - 1) * placement.strides[axis];
      count += std::abs(distance);
      placement.offset -= std::min<std::int64_t>(distance, 0);
    }
    start = static_cast<const char*>(elements.data) -
            placement.offset * static_cast<std::int64_t>(item_size(dtype));
  }

  Placement placement;
  const char* start = nullptr;
  std::int64_t count = 1;
};

void require_extents(const Shape& shape) {
  if (!shape.is_known()) {
    fail("shape {} has a negative extent", as_written(shape));
  }
}

void require_value(const Tensor& x) {
  if (!x.has_value()) {
    fail<FailedPrecondition>("{} has no value until its graph runs", describe(x));
  }
}

}  // namespace

Tensor borrow_elements(const void* data, std::size_t count, DType dtype, const Shape& shape,
                       std::shared_ptr<const void> owner) {
  if (count == 0 || !is_aligned_for(dtype, data)) {
    return copy_elements(data, count, dtype, shape);
  }
  return reshape(
      borrowed_vector(data, static_cast<std::int64_t>(count), dtype, cpu(), std::move(owner)),
      shape);
}

Tensor borrow_strided(const Elements& elements, DType dtype, const Shape& shape,
                      std::shared_ptr<const void> owner) {
  require_extents(shape);
  if (elements.strides.empty() || shape.size() == 0) {
    return borrow_elements(elements.data, shape.size(), dtype, shape, std::move(owner));
  }
  const Reach reach(elements, dtype, shape);
  const Tensor span = borrow_elements(reach.start, reach.count, dtype, {unknown}, std::move(owner));
  return share(span, view_of(body(span), shape, reach.placement));
}

Tensor borrow_on_gpu(const Elements& elements, DType dtype, const Shape& shape, Device device,
                     void* stream, std::shared_ptr<const void> owner) {
  require_extents(shape);
  Accelerator& gpus = accelerator_for(device);
  if (shape.size() == 0) {
    return allocate({dtype, shape}, device);
  }
  if (!is_aligned_for(dtype, elements.data)) {
    fail("elements on {} must be aligned for {}", to_string(device), to_string(dtype));
  }
  const Reach reach(elements, dtype, shape);
  const Tensor span = borrowed_vector(reach.start, reach.count, dtype, device,
                                      gpus.start_loan(device, stream, false, std::move(owner)));
  return share(span, view_of(body(span), shape, reach.placement));
}

Elements elements_of(const Tensor& x) {
  require_value(x);
  if (x.device() != cpu()) {
    fail("{} is on {}; use to(cpu())", describe(x), to_string(x.device()));
  }
  const Body& held = body(in_memory(x));
  return {held.data, held.strides};
}

Lent lend(Tensor x, void* stream) {
  require_value(x);
  if (is_opaque(x.dtype())) {
    fail("to_dlpack: DLPack has no type for {}", describe(x));
  }
  // The other library may write to the elements, and JAX and TensorFlow take no gaps or repeats.
  const bool is_private = claim_buffer(body(x)) && !body(x).rows;
  const auto owner = std::make_shared<const Tensor>(is_private ? std::move(x) : dense_copy(x));
  const Elements elements{body(*owner).data, dense_strides(owner->shape())};
  const Device device = owner->device();
  if (device == cpu()) {
    return {elements, owner};
  }
  return {elements, accelerator_for(device).start_loan(device, stream, true, owner)};
}

}  // namespace reel::detail
