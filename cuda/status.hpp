// Return codes of NVIDIA's libraries, as errors.
#pragma once

#include <cuda_runtime_api.h>

#include <reel/fmt.hpp>

#include "base/fail.hpp"

namespace reel::detail::gpu {

inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) {
    return;
  }
  static_cast<void>(cudaGetLastError());  // or a user's next call would see it too
  if (status == cudaErrorMemoryAllocation) {
    fail<ResourceExhausted>("out of memory while {}", doing);
  }
  fail<FailedPrecondition>("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

// For a destructor, which can only warn.
inline void check_quietly(cudaError_t status, const char* doing) noexcept {
  try {
    // At exit the runtime may be gone before a global tensor.
    if (status != cudaErrorCudartUnloading) {
      check(status, doing);
    }
  } catch (const Error& error) {
    try_to_warn(error.what());
  }
}

}  // namespace reel::detail::gpu
