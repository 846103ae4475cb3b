// Two GPUs on the host. It shares no code with the backend, and stands in for NVIDIA's libraries.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <mutex>
#include <vector>

#include "counts.hpp"
#include "simulated_intrinsics.hpp"

namespace reel::simulator {

inline constexpr int devices = 2;

extern "C" [[gnu::visibility("default")]] Counts reel_counts;
// A test may set this. While it is 0, memory has run out.
extern "C" [[gnu::visibility("default")]] long reel_allocations_left;

// Every call holds it.
std::unique_lock<std::recursive_mutex> lock();

int current_device();

// What tells a card from others, in every process.
char card_of(int device);

// For what would hang or crash a GPU.
[[noreturn]] void violation(const char* what);

void run_grid(const Entry& kernel, const void* argument, long long blocks, int threads);

// Device memory faults on any access, but while work that was given its address runs. A page that
// always faults follows each allocation. New memory holds NaNs.
void* allocate(std::size_t bytes);
bool deallocate(void* address);
// The device whose allocation holds these bytes, or -1.
int owner_of(const void* address, std::size_t bytes);
void with_access(const std::vector<const void*>& addresses, int device,
                 const std::function<void()>& work);

// Runs `work` on a stream of the current device, some time later, or adds it to a captured graph.
cudaError_t enqueue(cudaStream_t stream, std::vector<const void*> addresses,
                    std::function<void()> work);

// Elements of float16, bfloat16, float32 or float64.
struct Numbers {
  double operator[](long long i) const;
  void set(long long i, double value) const;
  std::size_t width() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }
  bool is_on_device(long long count) const {
    return owner_of(data, count * width()) == current_device();
  }

  const void* data;
  cudaDataType type;
  bool as_tf32 = false;
};

}  // namespace reel::simulator
