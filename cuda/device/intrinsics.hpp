// All that kernels use of the hardware. The simulator supplies the same names on the host.
// NVRTC compiles `links.hpp` and what that includes, and has no standard headers.
#pragma once

#include "device/sizes.hpp"

#if defined(__CUDACC__)

#define REEL_DEVICE __device__ __forceinline__
#define REEL_SHARED __shared__
// Two blocks to a processor leave 128 registers, which no kernel exceeds.
#define REEL_KERNEL __global__ __launch_bounds__(256, 2)
#define REEL_LARGE_KERNEL __global__ __launch_bounds__(1024, 1)
#define REEL_MATH(function) ::function
// An array stays in registers only if its loops are unrolled.
#define REEL_UNROLL _Pragma("unroll")
#define REEL_ROLLED _Pragma("unroll 1")

namespace reel::detail::gpu {

REEL_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
REEL_DEVICE long long block_index() { return blockIdx.x; }
REEL_DEVICE long long block_count() { return gridDim.x; }
REEL_DEVICE void barrier() { __syncthreads(); }

// From Hopper on, a kernel may start while those before it still run, which hides its launch. So
// each calls these two before it touches memory.
REEL_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

REEL_DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A hint that brings whole packs into the cache which all processors share. It needs no wait.
REEL_DEVICE void prefetch([[maybe_unused]] const void* data, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data), "r"(bytes));
#endif
}

// The word of the lane whose number differs by the bits of `mask`. All of the warp must call it.
REEL_DEVICE unsigned shuffle(unsigned word, int mask) { return __shfl_xor_sync(~0U, word, mask); }

REEL_DEVICE float shuffled(float value, int mask) { return __shfl_xor_sync(~0U, value, mask); }

REEL_DEVICE float infinity() { return __uint_as_float(0x7F800000); }

// Good to about 2^-20 for results that matter in a sum, at a quarter of the cost.
REEL_DEVICE float quick_exp(float x) { return __expf(x); }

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
  // The instruction for pairs runs on the faster units.
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(value), "f"(0.F));
  return static_cast<unsigned short>(pair >> 16);
}

}  // namespace reel::detail::gpu

#else
#include "simulated_intrinsics.hpp"
#endif

namespace reel::detail::gpu {

// A thread takes the items from `first_item()` on, `item_step()` apart.
REEL_DEVICE long long first_item() { return block_index() * block_threads + thread_index(); }
REEL_DEVICE long long item_step() { return block_count() * block_threads; }

}  // namespace reel::detail::gpu
