// Tests tagged [ranks] hold in a world of any size, and ranks.sh runs them under mpirun. Those
// tagged [.several] need more than one rank.
#pragma once

#include <cstdlib>

#include "cuda/on_gpu.hpp"

namespace reel::test {

// With REEL_TEST_RANKS_ON_GPUS set, each rank works on a GPU.
inline Device device_of_rank() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  return std::getenv("REEL_TEST_RANKS_ON_GPUS") == nullptr
             ? cpu()
             : cuda(distributed::local_rank() % std::max(gpu_count(), 1));
}

struct OnRanks : InStore {
  // This rank's share of the rows.
  Tensor own(const Tensor& whole) const { return split(whole, ranks)[me].to(device); }

  int me = distributed::rank();
  int ranks = distributed::size();
  Device device = device_of_rank();
  Warnings of_shared_gpus;
};

}  // namespace reel::test
