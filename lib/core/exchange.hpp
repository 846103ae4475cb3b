// Collectives as MPI and NCCL see them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include <reel/device.hpp>
#include <reel/dtype.hpp>

namespace reel::detail {

enum class Routing : std::uint8_t { all_reduce, broadcast, all_gather, reduce_scatter };

// A broadcast works in place. Open MPI would sum in place by a tree, and not by a ring.
// Sums are of float32, float64, int32 or int64.
struct Exchange {
  Routing routing;
  DType dtype;
  std::int64_t count;  // the elements of the smaller side
  void* from;
  void* to;
  int root = 0;
};

// One GPU of each rank. One thread starts and awaits exchanges, while another may watch them.
class GpuTeam {
 public:
  GpuTeam() = default;
  GpuTeam(const GpuTeam&) = delete;
  GpuTeam& operator=(const GpuTeam&) = delete;
  virtual ~GpuTeam() = default;

  // Queues it after the GPU's work so far, and beside its later work. It throws if the ranks do not
  // connect in time. A fault on any rank's GPU becomes one on all, as does an aborted exchange.
  virtual void start(const Exchange& exchange, std::chrono::milliseconds timeout) = 0;
  // Makes the GPU's later work come after all that was started. The host does not wait.
  virtual void await() = 0;
  // Call it now and then. If an exchange has failed or is overdue, it frees the GPU and throws.
  virtual void watch(std::chrono::milliseconds timeout) = 0;
  // Frees the GPU of all that was started, for good.
  virtual void abandon() = 0;
};

struct TeamPlace {
  std::string name;  // the same bytes on all ranks
  int rank;
  int size;
  Device device;
  std::chrono::milliseconds timeout;  // for joining
};

}  // namespace reel::detail
