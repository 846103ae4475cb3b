#include "fault.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <new>
#include <utility>

#include "capture.hpp"
#include "gpu.hpp"
#include "status.hpp"

namespace reel::detail::gpu {
namespace {

constinit thread_local bool is_updating = false;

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
    case Fault::on_other_rank: return "another rank met a bad value, which its own error names";
    case Fault::aborted_exchange:
      return "a collective was aborted, since another rank has died or stalled";
    default:
      return fmt::format("flatnonzero: only {} elements are true, not {}", fault.value,
                         fault.limit);
  }
}

struct ExitWatch {
  Gpu& gpu;
  pid_t process = getpid();
};

// The message does not go to the warning handler, whose objects may be gone by now.
void report_at_exit(int status, void* given) {
  const std::unique_ptr<ExitWatch> watch(static_cast<ExitWatch*>(given));
  if (status != 0 || watch->process != getpid() || driver_is_gone()) {
    return;
  }
  try {
    const Using in_use(watch->gpu);
    watch->gpu.fault.wait_and_throw();
    return;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "reel: the program ended before this error reached it: %s\n",
                 error.what());
  }
  // The GNU C library goes on with the remaining handlers, so that files are still closed.
  std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace

void FaultRecord::open(Gpu& gpu) {
  constexpr const char* opening = "opening a device";
  gpu_ = &gpu;
  struct Pinned {
    int news = 0;
    Fault blank{.news = &news};
  };
  void* memory = nullptr;
  check(cudaMallocHost(&memory, sizeof(Pinned)), opening);
  const Fault& blank = (new (memory) Pinned)->blank;
  news_ = blank.news;
  check(cudaMalloc(&memory, 2 * sizeof(Fault)), opening);
  own = static_cast<Fault*>(memory);
  incoming = own + 1;
  check(cudaMemcpyAsync(own, &blank, sizeof blank, cudaMemcpyHostToDevice, gpu.stream), opening);
  // It runs before the CUDA runtime's own handler, which came earlier.
  on_exit(report_at_exit, new ExitWatch{gpu});
}

Fault FaultRecord::wait_and_clear() {
  Fault found;
  check(cudaMemcpyAsync(&found, own, sizeof found, cudaMemcpyDeviceToHost, gpu_->stream),
        "waiting for results");
  check(cudaStreamSynchronize(gpu_->stream), "waiting for results");
  if (found.kind != Fault::none) {
    *news_ = 0;
    check(cudaMemsetAsync(&own->kind, 0, sizeof found.kind, gpu_->stream), "clearing an error");
  }
  return found;
}

void FaultRecord::wait_and_throw() {
  const Fault found = wait_and_clear();
  if (found.kind == Fault::none) {
    return;
  }
  // A fault travels with copies between GPUs, and would come back from any that kept it.
  Gpu::for_each_open([&](Gpu& other) {
    if (&other != gpu_) other.fault.wait_and_clear();
  });
  const std::string message =
      fmt::format("{} (in an earlier op on cuda:{}; its variables have not been updated since)",
                  complaint_of(found), gpu_->device.index);
  if (found.kind == Fault::aborted_exchange) {
    throw DeadlineExceeded(message);
  }
  throw InvalidArgument(message);
}

void FaultRecord::throw_if_known() {
  if (*news_ != 0 && Capture::current() == nullptr) {
    wait_and_throw();
  }
}

Updating::Updating(bool updates) : before_(std::exchange(is_updating, updates)) {}
Updating::~Updating() { is_updating = before_; }
bool Updating::is_on() { return is_updating; }
void Updating::turn(bool on) { is_updating = on; }

Fault* fault_to_report() {
  if (Capture* capture = Capture::current()) {
    capture->note_check();
  }
  return Gpu::current().fault.own;
}

const Fault* fault_to_heed() {
  if (!is_updating) {
    return nullptr;
  }
  if (Capture* capture = Capture::current()) {
    capture->note_update();
  }
  return Gpu::current().fault.own;
}

}  // namespace reel::detail::gpu
