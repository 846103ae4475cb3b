// Points in a stream.
#pragma once

#include <memory>

#include "status.hpp"

namespace reel::detail::gpu {

struct DestroyEvent {
  void operator()(cudaEvent_t event) const {
    check_quietly(cudaEventDestroy(event), "ordering streams");
  }
};

// It may be destroyed while a stream still waits for it.
using Event = std::unique_ptr<CUevent_st, DestroyEvent>;

// The end of what a stream of the current GPU has been given.
inline Event mark(cudaStream_t stream, unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t made = nullptr;
  check(cudaEventCreateWithFlags(&made, flags), "ordering streams");
  Event event(made);
  check(cudaEventRecord(made, stream), "ordering streams");
  return event;
}

inline bool has_passed(cudaEvent_t event) {
  const cudaError_t status = cudaEventQuery(event);
  if (status == cudaErrorNotReady) {
    static_cast<void>(cudaGetLastError());
    return false;
  }
  check(status, "asking about a stream");
  return true;
}

}  // namespace reel::detail::gpu
