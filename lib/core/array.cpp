#include "core/array.hpp"

#include <algorithm>

#include <reel/fmt.hpp>
#include "core/allocator.hpp"
#include "core/backend.hpp"

#include "base/fail.hpp"

namespace reel::detail {
namespace {

// It holds for views and symbols too, so that rules can add extents and count bytes unchecked.
constexpr std::int64_t most_elements = INT64_MAX / 16;

// The size of a shape that may be empty, partly unknown or absurd.
[[gnu::noinline]] std::int64_t checked_size(const Shape& shape) {
  const std::int64_t size = shape.size();
  std::int64_t room = most_elements;
  for (const std::int64_t extent : shape) {
    if (extent < unknown) {
      fail("shape {} has a negative extent", shape);
    }
    room /= std::max<std::int64_t>(extent, 1);
  }
  if (room == 0) {
    fail<ResourceExhausted>("shape {} is larger than any memory", shape);
  }
  return size;
}

}  // namespace

std::size_t checked_bytes(const Array& array) {
  if (array.size == unknown) {
    fail("cannot make a tensor of shape {}", array.shape);
  }
  return array.bytes();
}

Dims dense_strides(const Shape& shape) {
  Dims strides(shape.end() - shape.begin());
  std::int64_t stride = 1;
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape.begin()[axis];
  }
  return strides;
}

void Array::lay_out(const Shape& new_shape) {
  shape = new_shape;
  contiguous = true;
  strides.resize(shape.end() - shape.begin());
  // Every op comes through here, so the usual case takes one pass.
  std::int64_t count = 1;
  bool unusual = !shape.has_rank();
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    const std::int64_t extent = shape.begin()[axis];
    strides[axis] = count;
    unusual |= __builtin_mul_overflow(count, extent, &count) || extent <= 0;
  }
  size = unusual || count > most_elements ? checked_size(shape) : count;
  if (size == unknown) {
    strides.resize(0);
  }
}

void Array::set_strides(Dims new_strides) {
  strides = std::move(new_strides);
  contiguous = true;
  std::int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0 && size != 0; --axis) {
    contiguous &= shape[axis] == 1 || strides[axis] == expected;
    expected *= shape[axis];
  }
}

Dims broadcast_strides(const Array& array, const Shape& shape) {
  Dims strides(shape.rank());
  const int added = shape.rank() - array.rank();
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (array.shape[axis] != 1) {
      strides[added + axis] = array.strides[axis];
    }
  }
  return strides;
}

Array view_of(const Array& array, const Shape& shape, Placement placement) {
  Array view{
      .data = array.data, .dtype = array.dtype, .device = array.device, .shape{}, .strides{}};
  view.lay_out(shape);
  view.set_strides(std::move(placement.strides));
  if (view.size != 0 && view.data != nullptr) {
    view.data =
        array.as<char>() + placement.offset * static_cast<std::int64_t>(item_size(view.dtype));
  }
  return view;
}

Buffer host_buffer(std::size_t bytes) {
  // The head takes the block's first cache line, so a buffer is one allocation.
  static_assert(sizeof(BufferHeader) <= block_alignment);
  auto* block = static_cast<char*>(allocate_block(block_alignment + bytes));
  auto* storage = new (block) BufferHeader;
  storage->data = block + block_alignment;
  storage->bytes = bytes;
  storage->destroy = [](BufferHeader* self) noexcept {
    free_block(self, block_alignment + self->bytes);
  };
  return Buffer(storage);
}

Dims integers_of(const Array& array) {
  if (array.device != cpu()) {
    Dims values(array.size);
    Array host;
    host.data = values.data();
    host.dtype = int64;
    host.lay_out(array.shape);
    backend_for(array.device).copy(array, host);
    return values;
  }
  Dims values;
  const std::int64_t stride = array.rank() == 0 ? 0 : array.strides[0];
  for (std::int64_t i = 0; i < array.size; ++i) {
    values.push_back(array.dtype == int64 ? array.as<std::int64_t>()[i * stride]
                                          : array.as<std::int32_t>()[i * stride]);
  }
  return values;
}

}  // namespace reel::detail
