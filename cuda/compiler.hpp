#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "base/function_ref.hpp"
#include "gpu.hpp"

namespace reel::detail::gpu {

// CUDA C++ that defines one kernel.
struct KernelSource {
  std::string name;
  std::string text;
};

// A kernel that is loaded on the current GPU while this lives.
class CompiledKernel {
 public:
  explicit CompiledKernel(const KernelSource& source);
  CompiledKernel(const CompiledKernel&) = delete;
  CompiledKernel& operator=(const CompiledKernel&) = delete;
  ~CompiledKernel();

  const void* entry() const { return entry_; }

 private:
  Gpu& gpu_ = Gpu::current();
  cudaLibrary_t library_ = nullptr;
  cudaKernel_t entry_ = nullptr;
};

// A kernel for the current GPU. The latest stay loaded, by a `key` that stands for the source, and
// the code of all is kept on disk.
std::shared_ptr<CompiledKernel> compiled(std::string key, FunctionRef<KernelSource()> source);

// Unloads those that no plan holds.
void release_compiled_kernels();

}  // namespace reel::detail::gpu
