// The CUDA runtime. A stream lags behind the host, so what is reused too early is seen changed.
#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "simulator.hpp"

using namespace reel::simulator;

struct CUgraphNode_st {
  std::function<void()> work;
  std::vector<cudaGraphNode_t> after;
};

struct CUgraph_st {
  // Each node as early as it may run, starting with the last, so that a missing edge shows.
  std::vector<std::function<void()>> in_worst_order() const {
    std::vector<std::function<void()>> order;
    std::set<cudaGraphNode_t> done;
    const std::function<void(cudaGraphNode_t)> visit = [&](cudaGraphNode_t node) {
      if (done.insert(node).second) {
        std::ranges::for_each(node->after.rbegin(), node->after.rend(), visit);
        order.push_back(node->work);
      }
    };
    std::ranges::for_each(nodes.rbegin(), nodes.rend(),
                          [&](const auto& node) { visit(node.get()); });
    return order;
  }

  int device;
  std::vector<std::shared_ptr<CUgraphNode_st>> nodes;
  std::vector<cudaGraphNode_t> awaited{};  // by the next one that is captured
};

struct CUgraphExec_st {
  int device;
  std::vector<std::function<void()>> nodes;
};

struct CUstream_st {
  void run_until(long count) {
    for (; done < count; ++done) {
      const std::function<void()> work = std::move(pending.front());
      pending.pop_front();
      work();
    }
  }

  void add(std::function<void()> work) {
    constexpr long lag = 64;
    if (capture) {
      capture->nodes.push_back(
          std::make_shared<CUgraphNode_st>(CUgraphNode_st{std::move(work), capture->awaited}));
      capture->awaited = {capture->nodes.back().get()};
      return;
    }
    pending.push_back(std::move(work));
    run_until(++given - lag);
  }

  // A call that needs results spoils a capture.
  cudaError_t wait() {
    if (capture) {
      spoiled = true;
      return cudaErrorStreamCaptureUnsupported;
    }
    ++reel_counts.waits;
    run_until(given);
    return cudaSuccess;
  }

  int device = current_device();
  std::deque<std::function<void()>> pending;
  long given = 0;
  long done = 0;
  std::optional<CUgraph_st> capture;
  bool spoiled = false;
};

struct CUevent_st {
  int device = current_device();
  CUstream_st* stream = nullptr;
  long count = 0;
};

namespace {

// With no context bound, everything is refused.
thread_local int chosen_device = -1;
std::array<char, devices> contexts;
thread_local CUstream_st* capturing = nullptr;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

std::set<CUstream_st*>& streams = *new std::set<CUstream_st*>;
std::map<const char*, std::size_t>& pinned = *new std::map<const char*, std::size_t>;

bool is_pinned(const void* address, std::size_t bytes) {
  const auto after = pinned.upper_bound(static_cast<const char*>(address));
  return after != pinned.begin() && static_cast<const char*>(address) + bytes <=
                                        std::prev(after)->first + std::prev(after)->second;
}

bool spoils_capture(bool even_if_relaxed) {
  if (capturing == nullptr || (!even_if_relaxed && capture_mode == cudaStreamCaptureModeRelaxed)) {
    return false;
  }
  return capturing->spoiled = true;
}

CUresult get_device(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult primary_context(CUcontext* context, CUdevice device) {
  *context = device < 0 ? nullptr : reinterpret_cast<CUcontext>(&contexts.at(device));
  return CUDA_SUCCESS;
}

CUresult get_context(CUcontext* context) { return primary_context(context, chosen_device); }

CUresult set_context(CUcontext context) {
  chosen_device = context == nullptr
                      ? -1
                      : static_cast<int>(reinterpret_cast<char*>(context) - contexts.data());
  return CUDA_SUCCESS;
}

// A process that is given one card, as a scheduler would, sees it as device 0.
const char* only_card() {
  return std::getenv("REEL_SIMULATOR_CARD");
}  // NOLINT(concurrency-mt-unsafe)

// The backend has no business with the default stream.
bool is_usable(cudaStream_t stream) {
  return streams.contains(stream) && stream->device == chosen_device;
}

}  // namespace

namespace reel::simulator {

Counts reel_counts;
long reel_allocations_left = -1;

std::unique_lock<std::recursive_mutex> lock() {
  static auto& mutex = *new std::recursive_mutex;
  return std::unique_lock(mutex);
}

int current_device() { return chosen_device; }

char card_of(int device) {
  return only_card() != nullptr ? *only_card() : static_cast<char>('0' + device);
}

cudaError_t enqueue(cudaStream_t stream, std::vector<const void*> addresses,
                    std::function<void()> work) {
  if (!is_usable(stream)) {
    return cudaErrorInvalidResourceHandle;
  }
  reel_counts.kernels += stream->capture ? 0 : 1;
  stream->add([device = stream->device, addresses = std::move(addresses), work = std::move(work)] {
    with_access(addresses, device, work);
  });
  return cudaSuccess;
}

}  // namespace reel::simulator

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidValue            ? "invalid argument"
         : error == cudaErrorInvalidResourceHandle ? "invalid resource handle"
                                                   : "a call that is not permitted";
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = only_card() != nullptr ? 1 : devices;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  properties->uuid.bytes[0] = card_of(device);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  chosen_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  const std::map<std::string_view, void*> driver{
      {"cuDeviceGet", reinterpret_cast<void*>(get_device)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(primary_context)},
      {"cuCtxGetCurrent", reinterpret_cast<void*>(get_context)},
      {"cuCtxSetCurrent", reinterpret_cast<void*>(set_context)}};
  *function = driver.contains(name) ? driver.at(name) : nullptr;
  return cudaSuccess;
}

// One processor, so that kernels soon have more work than blocks. The second card is newer than
// NVRTC.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? 9 + 40 * device
           : attribute == cudaDevAttrMultiProcessorCount  ? 1
                                                          : 0;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads,
                                                          size_t) {
  *blocks = 2048 / threads;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  const auto held = lock();
  if (spoils_capture(false)) {
    return cudaErrorStreamCaptureUnsupported;
  }
  *address = reel_allocations_left == 0 ? nullptr : allocate(bytes);
  if (reel_allocations_left > 0) --reel_allocations_left;
  return *address == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  const auto held = lock();
  if (spoils_capture(true)) {
    return cudaErrorStreamCaptureUnsupported;
  }
  ++reel_counts.waits;
  for (CUstream_st* stream : streams) {
    if (stream->device == chosen_device) {
      stream->run_until(stream->given);
    }
  }
  return deallocate(address) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  const auto held = lock();
  if (spoils_capture(false)) {
    return cudaErrorStreamCaptureUnsupported;
  }
  auto* memory = new char[bytes];
  pinned[memory] = bytes;
  *address = memory;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  const auto held = lock();
  if (pinned.erase(static_cast<char*>(address)) == 0) {
    return cudaErrorInvalidValue;
  }
  delete[] static_cast<char*>(address);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto held = lock();
  const bool is_upload = kind == cudaMemcpyHostToDevice;
  if (!is_usable(stream)) {
    return cudaErrorInvalidResourceHandle;
  }
  if (owner_of(is_upload ? to : from, bytes) != chosen_device ||
      owner_of(is_upload ? from : to, 1) >= 0) {
    return cudaErrorInvalidValue;
  }
  stream->add([=] { with_access({to, from}, -1, [&] { std::memcpy(to, from, bytes); }); });
  return is_pinned(is_upload ? from : to, bytes) ? cudaSuccess : stream->wait();
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                size_t bytes, cudaStream_t stream) {
  const auto held = lock();
  if (!is_usable(stream)) {
    return cudaErrorInvalidResourceHandle;
  }
  if (owner_of(to, bytes) != to_device || owner_of(from, bytes) != from_device) {
    return cudaErrorInvalidValue;
  }
  stream->add([=] { with_access({to, from}, -1, [&] { std::memcpy(to, from, bytes); }); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int byte, size_t bytes, cudaStream_t stream) {
  const auto held = lock();
  if (owner_of(address, bytes) != chosen_device) {
    return cudaErrorInvalidValue;
  }
  return enqueue(stream, {address}, [=] { std::memset(address, byte, bytes); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* function,
                                void** arguments) {
  const dim3 grid = how->gridDim;
  const dim3 block = how->blockDim;
  const auto held = lock();
  const Entry kernel = *static_cast<const Entry*>(function);
  if (grid.x == 0 || grid.x > INT32_MAX || grid.y * grid.z != 1 || block.x == 0 || block.x > 1024 ||
      block.x % 32 != 0 || block.y * block.z != 1) {
    return cudaErrorInvalidConfiguration;
  }
  if (kernel.argument_bytes > 32764) {
    return cudaErrorInvalidValue;
  }
  // Any word of the argument may be an address.
  std::vector<const void*> words((kernel.argument_bytes + sizeof(void*) - 1) / sizeof(void*));
  std::memcpy(static_cast<void*>(words.data()), arguments[0], kernel.argument_bytes);
  return enqueue(how->stream, words, [=] {
    run_grid(kernel, static_cast<const void*>(words.data()), grid.x, static_cast<int>(block.x));
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const auto held = lock();
  streams.insert(*stream = new CUstream_st);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto held = lock();
  if (streams.erase(stream) == 0) {
    return cudaErrorInvalidResourceHandle;
  }
  stream->run_until(stream->given);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto held = lock();
  return streams.contains(stream) ? stream->wait() : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto held = lock();
  if (stream == cudaStreamLegacy) {  // which is given no work here
    event->stream = nullptr;
    return cudaSuccess;
  }
  if (!streams.contains(stream) || stream->device != event->device) {
    return cudaErrorInvalidResourceHandle;
  }
  if (stream->capture) {
    return stream->wait();
  }
  event->stream = stream;
  event->count = stream->given;
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto held = lock();
  return event->stream == nullptr || event->stream->done >= event->count ? cudaSuccess
                                                                         : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto held = lock();
  ++reel_counts.waits;
  if (event->stream != nullptr) {
    event->stream->run_until(event->count);
  }
  return cudaSuccess;
}

// Work takes a millisecond, whatever it is.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto held = lock();
  *milliseconds = static_cast<float>(end->count - start->count);
  return cudaEventQuery(end);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto held = lock();
  if (stream == cudaStreamLegacy) {
    return cudaSuccess;
  }
  if (stream->capture) {
    return stream->wait();
  }
  if (event->stream != nullptr) {
    stream->add([then = *event] { then.stream->run_until(then.count); });
  }
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const auto held = lock();
  if (!is_usable(stream) || stream->capture) {
    return cudaErrorIllegalState;
  }
  stream->capture = {stream->device, {}};
  capturing = stream;
  capture_mode = mode;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* state,
                                     unsigned long long*, cudaGraph_t*,
                                     const cudaGraphNode_t** nodes, const cudaGraphEdgeData**,
                                     size_t* count) {
  const auto held = lock();
  if (!stream->capture) {
    return cudaErrorIllegalState;
  }
  *state = cudaStreamCaptureStatusActive;
  *nodes = stream->capture->awaited.data();
  *count = stream->capture->awaited.size();
  return cudaSuccess;
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes,
                                                const cudaGraphEdgeData*, size_t count,
                                                unsigned flags) {
  const auto held = lock();
  if (!stream->capture || flags != cudaStreamSetCaptureDependencies ||
      std::set(nodes, nodes + count).size() != count) {
    return cudaErrorInvalidValue;
  }
  stream->capture->awaited.assign(nodes, nodes + count);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto held = lock();
  if (std::exchange(capturing, nullptr) != stream || !stream->capture) {
    return cudaErrorIllegalState;
  }
  *graph = std::exchange(stream->spoiled, false) ? nullptr : new CUgraph_st(*stream->capture);
  stream->capture.reset();
  return *graph == nullptr ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  *count = graph->nodes.size();
  return nodes == nullptr ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph,
                                          unsigned long long) {
  *made = new CUgraphExec_st{graph->device, graph->in_worst_order()};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  const auto held = lock();
  if (!is_usable(stream) || graph->device != stream->device) {
    return cudaErrorInvalidValue;
  }
  ++reel_counts.graphs;
  stream->add([nodes = graph->nodes] {
    for (const auto& node : nodes) {
      node();
    }
  });
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete graph;
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
