// Copies to a GPU, from one, and between two.
#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <mutex>

#include "core/array.hpp"

namespace reel::detail::gpu {

// Pinned blocks that uploads pass through, so that the caller need not wait for the GPU, and may
// reuse its own memory at once. Large ones travel on a stream of their own to a twin on the GPU,
// while earlier work still runs and may read the memory that they are meant for.
class Staging {
 public:
  // To the current GPU. Both are row-major, and of one type.
  void upload(const Array& from, const Array& to);
  void release();

 private:
  struct Block {
    void* memory = nullptr;
    cudaEvent_t free_after = nullptr;
    void* twin = nullptr;
  };

  // Each ring is oldest first.
  static Block& next_of(std::deque<Block>& ring, std::size_t size, std::size_t most);

  // Through its twin. False if there is no memory for one.
  bool send_ahead(Block& block, const Array& to);

  cudaStream_t stream_ = nullptr;
  std::mutex mutex_;
  std::deque<Block> small_;
  std::deque<Block> large_;
};

// Backend::copy, for arrays of which at least one is on a GPU.
void copy_anywhere(const Array& from, const Array& to);

}  // namespace reel::detail::gpu
