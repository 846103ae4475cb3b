// Segments of a plan as CUDA graphs, which cost one launch. A step waits only for those whose
// memory it shares, so small kernels run beside large ones.
#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "base/function_ref.hpp"
#include "core/backend.hpp"
#include "gpu.hpp"
#include "hazards.hpp"
#include "memory.hpp"

namespace reel::detail::gpu {

// The launches of some work on the current GPU. Its users hold the GPU's `libraries` lock.
class Capture {
 public:
  // The one that this thread's launches go into, or null.
  static Capture* current();

  Capture() = default;
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  // Runs nothing.
  void record(FunctionRef<void()> work);
  void launch() const;

  // While it records: `launch_kernels` is one step, which uses the arrays of `call`.
  void add_step(const KernelCall& call, FunctionRef<void()> launch_kernels);
  // Inside a step: a step of its own that only reads `input`, and so may run much earlier.
  void add_side_step(const Array& input, FunctionRef<void()> launch_kernels);
  // The step's next launch may report a fault, or is an update that heeds one. Steps of the two
  // kinds keep their order.
  void note_check() { join(steps_.checks, steps_.updates); }
  void note_update() { join(steps_.updates, steps_.checks); }
  // The step has taken a block as a temporary, or has let one go.
  void note_taken(void* block, std::size_t size);
  void note_freed(void* block, std::size_t size);
  // Holds what its launches need.
  void keep(std::shared_ptr<void> object) { kept_.push_back(std::move(object)); }

  std::size_t nodes() const { return nodes_; }
  cudaStream_t stream() const { return stream_; }
  // False once its temporaries have been released.
  bool is_usable() const { return releases_ == gpu_.pool->releases; }

 private:
  using Nodes = std::vector<cudaGraphNode_t>;

  // What it needs only while it records.
  struct Steps {
    Hazards hazards;
    std::vector<Nodes> last_nodes;  // by step
    int current = 0;
    std::vector<int> checks;
    std::vector<int> updates;
    // Temporaries that were freed lately. To reuse one at once would chain two steps.
    std::deque<std::pair<void*, std::size_t>> resting;
    std::size_t resting_bytes = 0;
  };

  Nodes awaited_nodes() const;
  void await(Nodes nodes, const std::vector<int>& steps) const;
  void join(std::vector<int>& own_kind, const std::vector<int>& other_kind) const;
  void rest_at_most(std::size_t blocks, std::size_t bytes);

  Steps steps_;
  std::vector<std::shared_ptr<void>> kept_;
  Gpu& gpu_ = Gpu::current();
  cudaStream_t stream_ = nullptr;
  cudaGraphExec_t graph_ = nullptr;
  std::size_t nodes_ = 0;
  std::int64_t releases_ = gpu_.pool->releases;
};

// Accelerator::run_segment.
void run_segment(std::span<const Array* const> arrays, std::shared_ptr<void>& kept,
                 FunctionRef<void(bool is_recorded)> work);

}  // namespace reel::detail::gpu
