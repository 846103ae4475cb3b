// Tests tagged [.gpu] need a GPU, or the simulator in its place.
#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <optional>

#include "cuda/simulator/counts.hpp"
#include "support/support.hpp"

namespace reel::test {

inline Tensors on_gpu(Tensors tensors) {
  for (Tensor& x : tensors) {
    x = x.to(cuda(0));
  }
  return tensors;
}

// What the simulator exports under `name`; null on a real GPU.
template <class T>
T* of_simulator(const char* name) {
  const char* plugin = std::getenv("REEL_CUDA_PLUGIN");  // NOLINT(concurrency-mt-unsafe)
  void* library =
      plugin == nullptr || gpu_count() == 0 ? nullptr : dlopen(plugin, RTLD_NOW | RTLD_NOLOAD);
  return library == nullptr ? nullptr : static_cast<T*>(dlsym(library, name));
}

// Nothing on a real GPU.
inline std::optional<simulator::Counts> simulated_counts() {
  const auto* counts = of_simulator<simulator::Counts>("reel_counts");
  return counts == nullptr ? std::nullopt : std::optional(*counts);
}

// Within a share of the largest finite value that is wanted.
inline Verdict near_in_scale(const Tensor& got, const Tensor& wanted, double tolerance) {
  const Tensor exact = cast(wanted, float64);
  const Tensor scale = maximum(max(where(isfinite(exact), abs(exact), 0)), 1);
  return near(cast(got.to(cpu()), float64) / scale, exact / scale, tolerance);
}

}  // namespace reel::test
