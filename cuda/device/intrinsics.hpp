// All that kernels use of the hardware. The simulator supplies the same names on the host.
// NVRTC compiles this folder's `intrinsics`, `elements` and `functions`, and has no standard
// headers.
#pragma once

#if defined(__CUDACC__)

#define REEL_DEVICE __device__ __forceinline__
#define REEL_SHARED __shared__
// Two blocks to a processor leave 128 registers, which no kernel exceeds.
#define REEL_KERNEL __global__ __launch_bounds__(256, 2)
#define REEL_MATH(function) ::function

namespace reel::detail::gpu {

REEL_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
REEL_DEVICE long long block_index() { return blockIdx.x; }
REEL_DEVICE long long block_count() { return gridDim.x; }
REEL_DEVICE void barrier() { __syncthreads(); }

// The word of the lane whose number differs by the bits of `mask`. All of the warp must call it.
REEL_DEVICE unsigned shuffle(unsigned word, int mask) { return __shfl_xor_sync(~0U, word, mask); }

// Sets `*flag` if it is 0, and tells whether it was.
REEL_DEVICE bool claim(int* flag, int value) { return atomicCAS(flag, 0, value) == 0; }

REEL_DEVICE float from_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

REEL_DEVICE unsigned short to_float16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

REEL_DEVICE float from_bfloat16(unsigned short bits) {
  return __uint_as_float(static_cast<unsigned>(bits) << 16);
}

REEL_DEVICE unsigned short to_bfloat16(float value) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

}  // namespace reel::detail::gpu

#else
#include "simulated_intrinsics.hpp"
#endif

namespace reel::detail::gpu {

// In every block. Grids have one axis, since the others end at 65,535.
inline constexpr int block_threads = 256;

// A thread takes the items from `first_item()` on, `item_step()` apart.
REEL_DEVICE long long first_item() { return block_index() * block_threads + thread_index(); }
REEL_DEVICE long long item_step() { return block_count() * block_threads; }

}  // namespace reel::detail::gpu
