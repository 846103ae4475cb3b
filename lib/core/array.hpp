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

// What is kept with a buffer for as long as its elements stay the same; see weight_cache.hpp.
class BufferCache {
 public:
  BufferCache() = default;
  BufferCache(const BufferCache&) = delete;
  BufferCache& operator=(const BufferCache&) = delete;
  virtual ~BufferCache() = default;

  virtual void start_new_version() noexcept = 0;
};

// The head of a buffer. Its backend supplies the way to free it.
struct BufferHeader : Counted {
  void* data = nullptr;
  std::size_t bytes = 0;
  void (*destroy)(BufferHeader*) noexcept = nullptr;
  // If set, it gives back memory whose contents come again when they are read.
  void (*rest)(const BufferHeader*) noexcept = nullptr;
  mutable std::atomic<BufferCache*> cache = nullptr;
};

// Shared ownership of a buffer.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(BufferHeader* adopted) : header_(adopted) {}
  Buffer(const Buffer& other) noexcept : header_(other.header_) {
    if (header_ != nullptr) {
      header_->retain();
    }
  }
  Buffer(Buffer&& other) noexcept : header_(std::exchange(other.header_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(header_, other.header_);
    return *this;
  }
  ~Buffer() {
    if (header_ != nullptr && header_->release()) {
      if (header_->cache.load(std::memory_order_relaxed) != nullptr) [[unlikely]] {
        destroy_cache();
      }
      header_->destroy(header_);
    }
  }

  // A copy of the sole owner, which no other thread may see. It needs no locked instruction.
  Buffer second_owner() const noexcept {
    header_->references.store(2, std::memory_order_relaxed);
    return Buffer(header_);
  }

  explicit operator bool() const { return header_ != nullptr; }
  const BufferHeader* operator->() const { return header_; }
  const BufferHeader* get() const { return header_; }

 private:
  [[gnu::cold, gnu::noinline]] void destroy_cache() const noexcept {
    delete header_->cache.exchange(nullptr);
  }

  BufferHeader* header_ = nullptr;
};

// Host memory from the caching allocator.
Buffer host_buffer(std::size_t bytes);

}  // namespace reel::detail
