#include "gpu.hpp"

#include <algorithm>
#include <vector>

#include "capture.hpp"
#include "core/immortal.hpp"
#include "device/sizes.hpp"
#include "memory.hpp"
#include "status.hpp"
#include "transfer.hpp"

namespace reel::detail::gpu {
namespace {

constinit thread_local Gpu* current_gpu = nullptr;

struct OpenGpus {
  std::mutex mutex;
  std::vector<Gpu*> by_index = std::vector<Gpu*>(Gpu::count());
};

// The driver's functions come through the runtime, so that the plugin need not link it.
struct Driver {
  template <class Function>
  static Function* find(const char* name) {
    constexpr unsigned version = 12000;
    void* found = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &found, version, cudaEnableDefault, nullptr),
          "finding the driver");
    if (found == nullptr) {
      fail<FailedPrecondition>("NVIDIA's driver lacks {}", name);
    }
    return reinterpret_cast<Function*>(found);
  }

  decltype(&cuDeviceGet) device = find<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(&cuDevicePrimaryCtxRetain) open =
      find<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  decltype(&cuCtxGetCurrent) current = find<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) bind = find<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

// The runtime's codes have the driver's numbers.
cudaError_t as_runtime(CUresult status) { return static_cast<cudaError_t>(status); }

int attribute_of(Device device, cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device.index), "asking about a device");
  return value;
}

std::string complaint_of(const Fault& fault) {
  const auto out_of_range = [&](const char* function) {
    return fmt::format("{}: index {} is out of range for an extent of {}", function, fault.value,
                       fault.limit);
  };
  switch (fault.kind) {
    case Fault::gather_index: return out_of_range("gather");
    case Fault::scatter_index: return out_of_range("scatter");
    case Fault::index: return out_of_range("indexing");
    case Fault::label:
      return fmt::format("sparse_softmax_cross_entropy: label {} is not one of the {} classes",
                         fault.value, fault.limit);
    case Fault::divisor: return "floor_divide or mod: integer division by zero";
    case Fault::exponent:
      return fmt::format("pow: integers cannot be raised to the power {}", fault.value);
    case Fault::bounds: return "random integers: the low bound must be below the high one";
    case Fault::singular: return "solve or inv: a matrix is singular";
    case Fault::singular_triangle: return "solve_triangular: a matrix is singular";
    case Fault::indefinite: return "cholesky: a matrix is not positive definite";
    case Fault::eigh_iteration: return "eigh: the iteration did not converge";
    case Fault::svd_iteration: return "svd: the iteration did not converge";
    default:
      return fmt::format("flatnonzero: only {} elements are true, not {}", fault.value,
                         fault.limit);
  }
}

}  // namespace

Gpu::Gpu(Device which)
    : device(which),
      architecture(10 * attribute_of(which, cudaDevAttrComputeCapabilityMajor) +
                   attribute_of(which, cudaDevAttrComputeCapabilityMinor)),
      processors(attribute_of(which, cudaDevAttrMultiProcessorCount)),
      pool(std::make_unique<Pool>(*this)),
      staging(std::make_unique<Staging>()) {
  if (architecture < 80) {
    fail<FailedPrecondition>("cuda:{} has compute capability {}.{}, and reel needs 8.0",
                             which.index, architecture / 10, architecture % 10);
  }
  CUdevice handle = 0;
  check(as_runtime(immortal<Driver>().device(&handle, which.index)), "opening a device");
  check(as_runtime(immortal<Driver>().open(&context, handle)), "opening a device");
  const Using in_use(*this);
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  void* memory = nullptr;
  check(cudaMalloc(&memory, sizeof(Fault)), "opening a device");
  check(cudaMemsetAsync(memory, 0, sizeof(Fault), stream), "opening a device");
  fault = static_cast<Fault*>(memory);
}

int Gpu::count() {
  static const int found = [] {
    int devices = 0;
    check(cudaGetDeviceCount(&devices), "looking for devices");
    return devices;
  }();
  return found;
}

Gpu& Gpu::of(Device device) {
  if (current_gpu != nullptr && current_gpu->device == device) {
    return *current_gpu;
  }
  auto& open = immortal<OpenGpus>();
  const std::lock_guard lock(open.mutex);
  Gpu*& gpu = open.by_index.at(device.index);
  if (gpu == nullptr) {
    gpu = new Gpu(device);
  }
  return *gpu;
}

Gpu* Gpu::if_open(int index) {
  auto& open = immortal<OpenGpus>();
  const std::lock_guard lock(open.mutex);
  return open.by_index.at(index);
}

Gpu& Gpu::current() { return *current_gpu; }

void Gpu::synchronize() const {
  Fault found;
  check(cudaMemcpyAsync(&found, fault, sizeof found, cudaMemcpyDeviceToHost, stream),
        "waiting for results");
  check(cudaStreamSynchronize(stream), "waiting for results");
  if (found.kind == Fault::none) {
    return;
  }
  check(cudaMemsetAsync(fault, 0, sizeof found, stream), "clearing an error");
  fail("{} (in an earlier op on cuda:{})", complaint_of(found), device.index);
}

Using::Using(Gpu& gpu) : outer_(current_gpu) {
  const Driver& driver = immortal<Driver>();
  check(as_runtime(driver.current(&before_)), "choosing a device");
  if (before_ != gpu.context) {
    check(as_runtime(driver.bind(gpu.context)), "choosing a device");
  }
  current_gpu = &gpu;
}

Using::~Using() {
  if (before_ != std::exchange(current_gpu, outer_)->context) {
    check_quietly(as_runtime(immortal<Driver>().bind(before_)), "choosing a device");
  }
}

bool driver_is_gone() {
  CUcontext ignored = nullptr;
  return immortal<Driver>().current(&ignored) == CUDA_ERROR_DEINITIALIZED;
}

cudaStream_t current_stream() {
  const Capture* capture = Capture::current();
  return capture != nullptr ? capture->stream() : current_gpu->stream;
}

void launch_grid(const void* entry, std::int64_t blocks, int threads, const void* argument) {
  if (blocks == 0) {
    return;
  }
  void* arguments[] = {const_cast<void*>(argument)};
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t how{.gridDim = static_cast<unsigned>(blocks),
                               .blockDim = static_cast<unsigned>(threads),
                               .dynamicSmemBytes = 0,
                               .stream = current_stream(),
                               .attrs = &early,
                               .numAttrs = current_gpu->architecture >= 90 ? 1U : 0U};
  check(cudaLaunchKernelExC(&how, entry, arguments), "launching a kernel");
}

void launch_blocks(const void* entry, std::int64_t blocks, const void* argument) {
  // Many for each processor, so that the last wave is a small part of the work.
  const auto most = std::int64_t{64} * current_gpu->processors;
  launch_grid(entry, std::min(blocks, most), block_threads, argument);
}

}  // namespace reel::detail::gpu
