// Stretches of a plan as CUDA graphs, which cost one launch.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <span>

#include "core/function_ref.hpp"
#include "gpu.hpp"
#include "memory.hpp"

namespace reel::detail::gpu {

// The launches of some work on the current GPU. Its users hold the GPU's `libraries` lock.
class Capture {
 public:
  // The one that this thread's launches go into, or null.
  static Capture* current();

  Capture() = default;
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  // Runs nothing.
  void record(FunctionRef<void()> work);
  void launch() const;

  cudaStream_t stream() const { return stream_; }
  // False once its temporaries have been released.
  bool is_usable() const { return releases_ == gpu_.pool->releases; }

 private:
  Gpu& gpu_ = Gpu::current();
  cudaStream_t stream_ = nullptr;
  cudaGraphExec_t graph_ = nullptr;
  std::int64_t releases_ = gpu_.pool->releases;
};

// Accelerator::run_stretch.
void run_stretch(std::span<const Array* const> arrays, std::shared_ptr<void>& kept,
                 FunctionRef<void()> work);

}  // namespace reel::detail::gpu
