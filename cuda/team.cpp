#include "team.hpp"

#include <nccl.h>

#include <deque>
#include <thread>
#include <utility>

#include "event.hpp"
#include "gpu.hpp"
#include "memory.hpp"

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

// It has a stream of its own, so that exchanges run beside the backward pass. Its communicator is
// non-blocking: NCCL connects the ranks and launches on threads of its own, and can be aborted
// meanwhile. The lock is never held in a CUDA call that may wait, as one does when a queue is full.
class NcclTeam final : public GpuTeam {
 public:
  explicit NcclTeam(Device device) : gpu_(Gpu::of(device)) {}

  NcclTeam(const NcclTeam&) = delete;
  NcclTeam& operator=(const NcclTeam&) = delete;

  ~NcclTeam() override {
    constexpr const char* leaving = "leaving the ranks";
    try {
      const Using in_use(gpu_);
      unfinished_.clear();
      abandon();
      if (stream_ != nullptr) {
        check(cudaStreamSynchronize(stream_), leaving);
        check(cudaStreamDestroy(stream_), leaving);
      }
      if (aborted_ != nullptr) {
        check(cudaFreeHost(const_cast<int*>(aborted_)), leaving);
      }
    } catch (const Error& error) {
      try_to_warn(error.what());
    }
  }

  void join(const TeamPlace& place) {
    constexpr const char* joining = "joining the ranks";
    const Using in_use(gpu_);
    void* pinned = nullptr;
    check(cudaMallocHost(&pinned, sizeof(int)), joining);
    aborted_ = static_cast<int*>(pinned);
    *aborted_ = 0;
    faults_ = gpu_.pool->allocate(sizeof(int));
    check(cudaMemsetAsync(faults_->data, 0, sizeof(int), gpu_.stream), joining);
    // A kernel's first launch loads it, which may wait for any that is running.
    const auto* zero = static_cast<int*>(faults_->data);
    adopt_exchange_fault(zero, zero);
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), joining);

    ncclUniqueId name{};
    place.name.copy(name.internal, sizeof name.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    Lock lock(mutex_);
    finish(lock, ncclCommInitRankConfig(&ranks_, place.size, name, place.rank, &config), joining,
           place.timeout);
  }

  void start(const Exchange& exchange, std::chrono::milliseconds timeout) override {
    constexpr const char* starting = "starting a collective";
    const Using in_use(gpu_);
    check(cudaStreamWaitEvent(stream_, mark(gpu_.stream).get(), 0), starting);
    Lock lock(mutex_);
    require_open();
    // What a rank gives after a bad value must update no rank's variables.
    check_nccl(ncclGroupStart(), starting);
    const ncclResult_t results[] = {
        ncclAllReduce(&gpu_.fault.own->kind, faults_->data, 1, ncclInt32, ncclSum, ranks_, stream_),
        launch(exchange), ncclGroupEnd()};
    for (const ncclResult_t result : results) {
      finish(lock, result, starting, timeout);
    }
    lock.unlock();
    {
      const OnStream beside(stream_);
      adopt_exchange_fault(static_cast<int*>(faults_->data), aborted_);
    }
    std::shared_ptr<CUevent_st> end = mark(stream_);
    lock.lock();
    forget_finished();
    unfinished_.push_back(std::move(end));
  }

  void await() override {
    Lock lock(mutex_);
    if (!unfinished_.empty()) {
      const Using in_use(gpu_);
      const std::shared_ptr<CUevent_st> last = unfinished_.back();
      lock.unlock();
      check(cudaStreamWaitEvent(gpu_.stream, last.get(), 0), "awaiting a collective");
    }
  }

  void watch(std::chrono::milliseconds timeout) override {
    const Using in_use(gpu_);
    const Lock lock(mutex_);
    require_open();
    forget_finished();
    if (const ncclResult_t status = state(); status != ncclSuccess && status != ncclInProgress) {
      abort();
      check_nccl(status, "running a collective");
    }
    if (!unfinished_.empty() && Clock::now() - oldest_since_ > timeout) {
      abort();
      fail<DeadlineExceeded>(
          "a collective on cuda:{} took more than {} ms; another rank has died or stalled",
          gpu_.device.index, timeout.count());
    }
  }

  void abandon() override {
    const Using in_use(gpu_);
    const Lock lock(mutex_);
    abort();
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  // The lock must be held for all of these.
  void require_open() const {
    if (ranks_ == nullptr) {
      fail<DeadlineExceeded>(
          "collectives on cuda:{} were aborted, since another rank has died or stalled",
          gpu_.device.index);
    }
  }

  ncclResult_t state() const {
    ncclResult_t status = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(ranks_, &status);
    return asked == ncclSuccess ? status : asked;
  }

  // Waits for a call that gave `status`, and aborts it if it fails or is overdue.
  void finish(Lock& lock, ncclResult_t status, const char* doing,
              std::chrono::milliseconds timeout) {
    using namespace std::chrono_literals;
    for (const auto since = Clock::now(); status == ncclInProgress; status = state()) {
      const auto waited = Clock::now() - since;
      if (waited > timeout) {
        abort();
        fail<DeadlineExceeded>(
            "NCCL took more than {} ms while {}; another rank has died or "
            "stalled, or cannot be reached",
            timeout.count(), doing);
      }
      lock.unlock();
      waited < 20ms ? std::this_thread::yield() : std::this_thread::sleep_for(1ms);
      lock.lock();
      require_open();
    }
    if (status != ncclSuccess) {
      abort();
      check_nccl(status, doing);
    }
  }

  // NCCL's kernels then end as if they were done, so the kernel behind each is told first.
  void abort() {
    if (ranks_ != nullptr) {
      *aborted_ = 1;
      const ncclResult_t status = ncclCommAbort(std::exchange(ranks_, nullptr));
      check_nccl(status == ncclInProgress ? ncclSuccess : status, "leaving the ranks");
    }
  }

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
      oldest_since_ = Clock::now();
    }
  }

  Gpu& gpu_;
  cudaStream_t stream_ = nullptr;
  Buffer faults_;                    // the sum of all ranks' kinds of fault
  volatile int* aborted_ = nullptr;  // in pinned memory

  std::mutex mutex_;
  ncclComm_t ranks_ = nullptr;
  std::deque<std::shared_ptr<CUevent_st>> unfinished_;
  Clock::time_point oldest_since_;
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
  auto team = std::make_unique<NcclTeam>(place.device);
  team->join(place);
  return team;
}

}  // namespace reel::detail::gpu
