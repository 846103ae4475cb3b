// The caching allocator of host memory. Small blocks are cached by each thread, without locks;
// large ones in one bounded pool.
#pragma once

#include <cstddef>

#include "core/usage.hpp"

namespace reel::detail {

inline constexpr std::size_t block_alignment = 64;

// Throws ResourceExhausted.
void* allocate_block(std::size_t bytes);

// `bytes` is what the block was asked for with. Any thread may free it.
void free_block(void* block, std::size_t bytes) noexcept;

// Frees the calling thread's cache.
void release_thread_cache();

// Frees that, the pool and the weight cache, and has the C library give its free pages back to the
// system.
void release_cached_blocks();

// Whether the process could map this much more. It is asked before calling a library that does not
// survive a failed allocation.
bool can_map(std::size_t bytes);

// With its swap. The kernel may promise more than this, and then kill the process that uses it.
std::size_t machine_memory();

std::size_t pooled_bytes();

// Of the large blocks.
Usage take_host_usage();

// Like the first two, but the same thread frees it, soon, and mostly in reverse order. A thread
// gets the same memory again and again, so it stays in that processor's cache.
void* allocate_scratch(std::size_t bytes);
void free_scratch(void* block, std::size_t bytes) noexcept;

// A kernel's uninitialized working memory.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::size_t count)
      : bytes_(count * sizeof(T)),
        data_(count == 0 ? nullptr : static_cast<T*>(allocate_scratch(bytes_))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != nullptr) {
      free_scratch(data_, bytes_);
    }
  }

  T* data() const { return data_; }
  T& operator[](std::size_t i) const { return data_[i]; }

 private:
  std::size_t bytes_;
  T* data_;
};

}  // namespace reel::detail
