#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "core/function_ref.hpp"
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

// The kernel called `name` in a source, for the current GPU. The latest stay loaded, by a `key`
// that stands for the source, and the code of all is kept on disk.
std::shared_ptr<CompiledKernel> compiled(std::string key, FunctionRef<std::string()> source,
                                         const char* name);

// Unloads those that no plan holds.
void release_compiled_kernels();

}  // namespace reel::detail::gpu
