#include "team.hpp"

#include <nccl.h>

#include <deque>
#include <utility>

#include "event.hpp"
#include "gpu.hpp"

namespace reel::detail::gpu {
namespace {

void check_nccl(ncclResult_t status, const char* doing) {
  if (status != ncclSuccess) {
    fail<FailedPrecondition>("NCCL failed while {}: {}", doing, ncclGetErrorString(status));
  }
}

ncclDataType_t summed_type(DType dtype) {
  return dtype == float32   ? ncclFloat32
         : dtype == float64 ? ncclFloat64
         : dtype == int32   ? ncclInt32
                            : ncclInt64;
}

// It has a stream of its own, so that exchanges run beside the backward pass.
class NcclTeam final : public GpuTeam {
 public:
  explicit NcclTeam(const TeamPlace& place) : gpu_(Gpu::of(place.device)) {
    const Using in_use(gpu_);
    ncclUniqueId name{};
    place.name.copy(name.internal, sizeof name.internal);
    check_nccl(ncclCommInitRank(&ranks_, place.size, name, place.rank), "joining the ranks");
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream");
  }

  NcclTeam(const NcclTeam&) = delete;
  NcclTeam& operator=(const NcclTeam&) = delete;

  ~NcclTeam() override {
    try {
      const Using in_use(gpu_);
      unfinished_.clear();
      abandon();
      check(cudaStreamDestroy(stream_), "leaving the ranks");
    } catch (const Error& error) {
      try_to_warn(error.what());
    }
  }

  void start(const Exchange& exchange) override {
    const Using in_use(gpu_);
    check(cudaStreamWaitEvent(stream_, mark(gpu_.stream).get(), 0), "starting a collective");
    check_nccl(launch(exchange), "starting a collective");
    forget_finished();
    unfinished_.push_back(mark(stream_));
  }

  void await() override {
    if (!unfinished_.empty()) {
      const Using in_use(gpu_);
      check(cudaStreamWaitEvent(gpu_.stream, unfinished_.back().get(), 0), "awaiting a collective");
    }
  }

  void watch(std::chrono::milliseconds timeout) override {
    const Using in_use(gpu_);
    forget_finished();
    ncclResult_t status = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(ranks_, &status), "watching a collective");
    if (status != ncclSuccess) {
      abandon();
      check_nccl(status, "running a collective");
    }
    if (!unfinished_.empty() && std::chrono::steady_clock::now() - oldest_since_ > timeout) {
      abandon();
      fail<DeadlineExceeded>(
          "a collective on cuda:{} took more than {} ms, and its result is not valid; another rank "
          "has died or stalled",
          gpu_.device.index, timeout.count());
    }
  }

  void abandon() override {
    if (ranks_ != nullptr) {
      const Using in_use(gpu_);
      check_nccl(ncclCommAbort(std::exchange(ranks_, nullptr)), "leaving the ranks");
    }
  }

 private:
  ncclResult_t launch(const Exchange& exchange) const {
    const auto& [routing, dtype, elements, from, to, root] = exchange;
    const auto count = static_cast<std::size_t>(elements);
    const std::size_t bytes = count * item_size(dtype);
    switch (routing) {
      case Routing::all_reduce:
        return ncclAllReduce(from, to, count, summed_type(dtype), ncclSum, ranks_, stream_);
      case Routing::broadcast:
        return ncclBroadcast(from, to, bytes, ncclUint8, root, ranks_, stream_);
      case Routing::all_gather: return ncclAllGather(from, to, bytes, ncclUint8, ranks_, stream_);
      case Routing::reduce_scatter: break;
    }
    return ncclReduceScatter(from, to, count, summed_type(dtype), ncclSum, ranks_, stream_);
  }

  void forget_finished() {
    const std::size_t before = unfinished_.size();
    while (!unfinished_.empty() && has_passed(unfinished_.front().get())) {
      unfinished_.pop_front();
    }
    if (before == 0 || unfinished_.size() < before) {
      oldest_since_ = std::chrono::steady_clock::now();
    }
  }

  Gpu& gpu_;
  ncclComm_t ranks_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::deque<Event> unfinished_;
  std::chrono::steady_clock::time_point oldest_since_;
};

}  // namespace

std::string new_team_name(bool leads) {
  ncclUniqueId name{};
  if (leads) {
    check_nccl(ncclGetUniqueId(&name), "naming a team");
  }
  return {name.internal, sizeof name.internal};
}

std::unique_ptr<GpuTeam> make_team(const TeamPlace& place) {
  return std::make_unique<NcclTeam>(place);
}

}  // namespace reel::detail::gpu
