#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "gpu.hpp"

namespace reel::detail::gpu {

// A kernel that is loaded on the current GPU while this lives.
class CompiledKernel {
 public:
  CompiledKernel(const std::string& source, const char* name);
  CompiledKernel(const CompiledKernel&) = delete;
  CompiledKernel& operator=(const CompiledKernel&) = delete;
  ~CompiledKernel();

  const void* entry() const { return entry_; }

 private:
  Gpu& gpu_ = Gpu::current();
  cudaLibrary_t library_ = nullptr;
  cudaKernel_t entry_ = nullptr;
};

// The kernel called `name` in `source`, for the current GPU. The latest are kept for other plans.
std::shared_ptr<CompiledKernel> compiled(const std::string& source, const char* name);

// Unloads those that no plan holds.
void release_compiled_kernels();

}  // namespace reel::detail::gpu
