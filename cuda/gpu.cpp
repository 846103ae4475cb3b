#include "gpu.hpp"

#include <algorithm>
#include <vector>

#include "base/immortal.hpp"
#include "capture.hpp"
#include "device/sizes.hpp"
#include "memory.hpp"
#include "status.hpp"
#include "transfer.hpp"

namespace reel::detail::gpu {
namespace {

constinit thread_local Gpu* current_gpu = nullptr;
constinit thread_local cudaStream_t side_stream = nullptr;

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
  fault.open(*this);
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

void Gpu::for_each_open(FunctionRef<void(Gpu&)> visit) {
  auto& open = immortal<OpenGpus>();
  std::unique_lock lock(open.mutex);
  const std::vector<Gpu*> all = open.by_index;
  lock.unlock();
  for (Gpu* gpu : all) {
    if (gpu != nullptr) {
      const Using in_use(*gpu);
      visit(*gpu);
    }
  }
}

Gpu& Gpu::current() { return *current_gpu; }

std::string Gpu::uuid() const {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device.index), "asking about a device");
  return {properties.uuid.bytes, sizeof properties.uuid.bytes};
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

OnStream::OnStream(cudaStream_t stream) : before_(std::exchange(side_stream, stream)) {}

OnStream::~OnStream() { side_stream = before_; }

bool driver_is_gone() {
  CUcontext ignored = nullptr;
  return immortal<Driver>().current(&ignored) == CUDA_ERROR_DEINITIALIZED;
}

cudaStream_t current_stream() {
  if (side_stream != nullptr) {
    return side_stream;
  }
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
