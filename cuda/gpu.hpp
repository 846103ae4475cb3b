// One GPU. All its work goes to one stream, in the order of the calls, whichever threads make them.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <mutex>

#include <reel/device.hpp>

#include "core/accelerator.hpp"
#include "fault.hpp"

namespace reel::detail::gpu {

class Pool;
class Staging;

class Gpu {
 public:
  // Made on first use, and never destroyed.
  static Gpu& of(Device device);
  // Visits those that have been used, each as the current one.
  static void for_each_open(FunctionRef<void(Gpu&)> visit);
  static int count();
  // The one that this thread is `Using`.
  static Gpu& current();

  // The same bytes in every process that has this card, whatever its index there.
  std::string uuid() const;

  Device device;
  int architecture = 0;  // 90 for sm_90
  int processors = 0;
  CUcontext context = nullptr;  // the primary one, which the runtime shares with users
  cudaStream_t stream = nullptr;
  FaultRecord fault;
  std::unique_ptr<Pool> pool;
  std::unique_ptr<Staging> staging;

  // Handles of cuBLAS and cuDNN, which one thread uses at a time. A capture holds it throughout.
  std::recursive_mutex libraries;
  std::shared_ptr<void> blas;
  std::shared_ptr<void> dnn;

 private:
  explicit Gpu(Device which);
};

// Makes a GPU this thread's while it lives. It swaps contexts, since cudaSetDevice could not
// restore a thread that had none without opening GPU 0.
class Using {
 public:
  explicit Using(Gpu& gpu);
  explicit Using(Device device) : Using(Gpu::of(device)) {}
  Using(const Using&) = delete;
  Using& operator=(const Using&) = delete;
  ~Using();

 private:
  Gpu* outer_;
  CUcontext before_ = nullptr;
};

// While it lives, this thread's launches go to another stream of the current GPU.
class OnStream {
 public:
  explicit OnStream(cudaStream_t stream);
  OnStream(const OnStream&) = delete;
  OnStream& operator=(const OnStream&) = delete;
  ~OnStream();

 private:
  cudaStream_t before_;
};

// At exit the driver may shut down before a global object is destroyed.
bool driver_is_gone();

// Where this thread's work goes: the current GPU's stream, or one that is being captured.
cudaStream_t current_stream();

// `entry` is a kernel whose one argument is at `argument`.
void launch_grid(const void* entry, std::int64_t blocks, int threads, const void* argument);

// The same with blocks of the usual size, for a kernel that loops over any that it lacks.
void launch_blocks(const void* entry, std::int64_t blocks, const void* argument);

// As the user has set them now.
Allowances allowances();

}  // namespace reel::detail::gpu
