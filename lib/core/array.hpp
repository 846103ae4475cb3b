// Elements in memory: what kernels work on, and the buffers that hold them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <reel/tensor.hpp>

namespace reel::detail {

// A strided view of elements. It owns nothing.
struct Array {
  void* data = nullptr;
  std::int64_t size = 0;  // `unknown` if the shape is
  DType dtype = float32;
  bool contiguous = true;  // row-major with no gaps
  Device device;
  Shape shape;
  Dims strides;  // in elements; zero repeats one, and negative runs backwards

  // Takes this shape in row-major order. Throws if no memory could be that large.
  void lay_out(const Shape& new_shape);
  // Takes other strides for the same shape.
  void set_strides(Dims new_strides);

  int rank() const { return shape.rank(); }
  std::size_t bytes() const { return static_cast<std::size_t>(size) * item_size(dtype); }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// Where a view lies in the array it is taken from.
struct Placement {
  Dims strides;
  std::int64_t offset = 0;  // in elements
};

// `array.bytes()`, for one that is about to be allocated. Throws if its size is unknown.
std::size_t checked_bytes(const Array& array);

// The strides of `shape` in row-major order.
Dims dense_strides(const Shape& shape);

// The strides that repeat `array` to fill `shape`, to which it must broadcast.
Dims broadcast_strides(const Array& array, const Shape& shape);

// `array` seen with another shape and placement.
Array view_of(const Array& array, const Shape& shape, Placement placement);

// The elements of an int32 or int64 scalar or vector.
Dims integers_of(const Array& array);

// The head of a buffer. Its backend supplies the way to free it.
struct Storage : Counted {
  void* data = nullptr;
  std::size_t bytes = 0;
  void (*destroy)(Storage*) noexcept = nullptr;
};

// Shared ownership of a buffer.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Storage* adopted) : storage_(adopted) {}
  Buffer(const Buffer& other) noexcept : storage_(other.storage_) {
    if (storage_ != nullptr) {
      storage_->retain();
    }
  }
  Buffer(Buffer&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~Buffer() {
    if (storage_ != nullptr && storage_->release()) {
      storage_->destroy(storage_);
    }
  }

  explicit operator bool() const { return storage_ != nullptr; }
  const Storage* operator->() const { return storage_; }

 private:
  Storage* storage_ = nullptr;
};

// Host memory from the caching allocator.
Buffer host_buffer(std::size_t bytes);

}  // namespace reel::detail
