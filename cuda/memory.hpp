// Device memory. A GPU has one stream, so a freed block can be handed out at once: whatever uses it
// next runs after whatever used it last.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "core/array.hpp"
#include "core/usage.hpp"

namespace reel::detail::gpu {

class Gpu;

// Blocks that are not in use, by size.
class IdleBlocks {
 public:
  // The lowest, so that steps which free in any order get the same addresses again; or null.
  void* take(std::size_t size);
  void give(void* block, std::size_t size) { by_size[size].insert(block); }
  std::size_t bytes() const;

  std::map<std::size_t, std::set<void*>> by_size;
};

class Pool {
 public:
  explicit Pool(Gpu& gpu) : gpu_(gpu) {}

  Buffer allocate(std::size_t bytes);
  void give(void* block, std::size_t size);
  // Hands the idle blocks back to the driver, and those of graphs, which must then be captured
  // again.
  void release();
  std::size_t idle_bytes();
  Usage take_usage();

  // The temporaries of all graphs, which never run at once. Both need the GPU's `libraries` lock.
  IdleBlocks for_graphs;
  std::int64_t releases = 0;

 private:
  void* take(std::size_t size);

  Gpu& gpu_;
  std::mutex mutex_;
  IdleBlocks idle_;
  Usage usage_;
};

// A row-major array on the current GPU that lives for part of a kernel.
class Temporary : public Array {
 public:
  Temporary(DType element_type, const Shape& extents);

  const Buffer& buffer() const { return buffer_; }

 private:
  Buffer buffer_;
};

// `array` in row-major order: itself if it is, else a copy.
class Dense : public Array {
 public:
  explicit Dense(const Array& array);

 private:
  Buffer copy_;
};

}  // namespace reel::detail::gpu
