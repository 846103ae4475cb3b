#include "memory.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "capture.hpp"
#include "core/weight_cache.hpp"
#include "gpu.hpp"
#include "kernels.hpp"
#include "status.hpp"

namespace reel::detail::gpu {
namespace {

// Without the cache, a memory checker sees each tensor's true size and lifetime.
bool caches() {
  static const char* const setting =
      std::getenv("REEL_CUDA_CACHE");  // NOLINT(concurrency-mt-unsafe)
  return setting == nullptr || std::string_view(setting) != "0";
}

// Eight sizes to each doubling, so at most a ninth of a large block is waste.
std::size_t block_size(std::size_t bytes) {
  const std::size_t step = caches() ? std::max<std::size_t>(512, std::bit_floor(bytes) / 8) : 1;
  return std::max(step, (bytes + step - 1) / step * step);
}

struct DeviceStorage : BufferHeader {
  static void free(BufferHeader* self) noexcept {
    const std::unique_ptr<DeviceStorage> storage(static_cast<DeviceStorage*>(self));
    try {
      if (storage->is_captured) {
        return Capture::current()->note_freed(storage->data, block_size(storage->bytes));
      }
      storage->pool->give(storage->data, block_size(storage->bytes));
    } catch (const std::exception& error) {
      try_to_warn(error.what());
    }
  }

  Pool* pool = nullptr;
  bool is_captured = false;  // a graph will use it again at each launch
};

}  // namespace

void* IdleBlocks::take(std::size_t size) {
  const auto found = by_size.find(size);
  if (found == by_size.end() || found->second.empty()) {
    return nullptr;
  }
  return found->second.extract(found->second.begin()).value();
}

std::size_t IdleBlocks::bytes() const {
  std::size_t total = 0;
  for (const auto& [size, blocks] : by_size) {
    total += size * blocks.size();
  }
  return total;
}

Buffer Pool::allocate(std::size_t bytes) {
  auto storage = std::make_unique<DeviceStorage>();
  storage->pool = this;
  storage->is_captured = Capture::current() != nullptr;
  if (storage->is_captured) {
    storage->data = for_graphs.take(block_size(bytes));
  }
  if (storage->data == nullptr) {
    storage->data = take(block_size(bytes));
  }
  storage->bytes = bytes;
  storage->destroy = DeviceStorage::free;
  if (!storage->is_captured) {
    const std::lock_guard lock(mutex_);
    usage_.add(block_size(bytes));
  }
  Buffer buffer(storage.release());
  if (Capture* capture = Capture::current()) {
    capture->note_taken(buffer->data, block_size(bytes));
  }
  return buffer;
}

void* Pool::take(std::size_t size) {
  {
    const std::lock_guard lock(mutex_);
    if (void* block = idle_.take(size)) {
      return block;
    }
  }
  const Using in_use(gpu_);
  void* block = nullptr;
  cudaError_t status = cudaMalloc(&block, size);
  if (status == cudaErrorMemoryAllocation && Capture::current() == nullptr) {
    static_cast<void>(cudaGetLastError());
    clear_weight_cache();
    release();
    status = cudaMalloc(&block, size);
  }
  if (status != cudaSuccess) {
    check(status, fmt::format("allocating {} bytes on cuda:{}", size, gpu_.device.index).c_str());
  }
  return block;
}

void Pool::give(void* block, std::size_t size) {
  {
    const std::lock_guard lock(mutex_);
    idle_.give(block, size);
    usage_.now -= size;
  }
  if (!caches() && !driver_is_gone()) {
    release();
  }
}

void Pool::release() {
  // Held throughout, since freeing may synchronize, which would spoil another thread's capture.
  const std::lock_guard graphs_lock(gpu_.libraries);
  std::array<IdleBlocks, 2> freed;
  {
    const std::lock_guard lock(mutex_);
    freed = {std::exchange(idle_, {}), std::exchange(for_graphs, {})};
    ++releases;
  }
  const Using in_use(gpu_);
  check(cudaStreamSynchronize(gpu_.stream), "freeing memory");
  for (const IdleBlocks& each : freed) {
    for (const auto& [size, blocks] : each.by_size) {
      for (void* block : blocks) {
        check(cudaFree(block), "freeing memory");
      }
    }
  }
}

Usage Pool::take_usage() {
  const std::lock_guard lock(mutex_);
  return usage_.take();
}

std::size_t Pool::idle_bytes() {
  const std::lock_guard graphs_lock(gpu_.libraries);
  const std::lock_guard lock(mutex_);
  return idle_.bytes() + for_graphs.bytes();
}

Temporary::Temporary(DType element_type, const Shape& extents) {
  dtype = element_type;
  device = Gpu::current().device;
  lay_out(extents);
  buffer_ = Gpu::current().pool->allocate(checked_bytes(*this));
  data = buffer_->data;
}

Dense::Dense(const Array& array) : Array(array) {
  if (array.contiguous) {
    return;
  }
  const Temporary dense(array.dtype, array.shape);
  copy_within(array, dense);
  Array::operator=(dense);
  copy_ = dense.buffer();
}

}  // namespace reel::detail::gpu
