// Copies to a GPU, from one, and between two.
#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <mutex>

#include "core/array.hpp"

namespace reel::detail::gpu {

// Pinned blocks that uploads pass through, so that the caller need not wait for the GPU, and may
// reuse its own memory at once.
class Staging {
 public:
  // To the current GPU.
  void upload(const char* from, char* to, std::size_t bytes);
  void release();

 private:
  struct Block {
    void* memory = nullptr;
    cudaEvent_t free_after = nullptr;
  };

  // Each ring is oldest first.
  static Block& next_of(std::deque<Block>& ring, std::size_t size, std::size_t most);

  std::mutex mutex_;
  std::deque<Block> small_;
  std::deque<Block> large_;
};

// Backend::copy, for arrays of which at least one is on a GPU.
void copy_anywhere(const Array& from, const Array& to);

}  // namespace reel::detail::gpu
