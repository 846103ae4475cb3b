#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include <reel/operation.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel::distributed {

// The processes that an MPI launcher, such as `mpirun` or `srun --mpi=pmix`, started together are
// ranks. A program that was started alone is a world of one. The first call of anything here waits
// for all ranks to join, and throws if they cannot.

/// This process's number, from 0.
int rank();

/// How many ranks there are.
int size();

/// This process's number among those on its machine, as in `cuda(local_rank())`.
int local_rank();

/// How long this rank waits for the others, 10 minutes at first. After that the wait throws
/// DeadlineExceeded, as does every later collective, and this rank's end ends the job.
void set_timeout(std::chrono::milliseconds timeout);

// The ops below are collectives. All ranks must run the same ones in the same order, on tensors of
// one type and shape, or all get an error that says how they differ. Their gradients are those of
// the sum of all ranks' targets, and are collectives too. A tensor has at most 2^31 - 1 elements.

/// How `all_reduce` joins the ranks' elements.
enum class Reduce : std::uint8_t { sum, mean, max, min };

/// Options of `all_reduce`.
struct AllReduceOptions {
  Reduce reduce = Reduce::sum;  ///< As the reduction of that name does it.
  std::string name{};           ///< Ranks must agree on it, which tells tensors of one shape apart.
};

/// Gives every rank the elementwise sum of all ranks' tensors, or what `options` says.
Tensor all_reduce(const Tensor& x, const AllReduceOptions& options = {});

/// Options of `broadcast`.
struct BroadcastOptions {
  int root = 0;        ///< The rank whose value it is.
  std::string name{};  ///< Ranks must agree on it.
};

/// Gives every rank the root's tensor.
Tensor broadcast(const Tensor& x, const BroadcastOptions& options = {});

/// Options of `all_gather`.
struct AllGatherOptions {
  bool ragged = false;  ///< Whether ranks may have different numbers of rows.
  std::string name{};   ///< Ranks must agree on it.
};

/// Gives every rank all ranks' tensors, joined along axis 0 in the order of the ranks.
Tensor all_gather(const Tensor& x, const AllGatherOptions& options = {});

/// Options of `reduce_scatter`.
struct ReduceScatterOptions {
  std::string name{};  ///< Ranks must agree on it.
};

/// Cuts the sum of all ranks' tensors into `size()` equal parts along axis 0, one for each rank.
Tensor reduce_scatter(const Tensor& x, const ReduceScatterOptions& options = {});

/// Waits until all ranks have reached a barrier of this name.
Operation barrier(std::string_view name = {});

/// Calls `action` now on rank 0 alone, between two barriers, as for saving a checkpoint. If it
/// throws, so does every rank.
void on_first_rank(const std::function<void()>& action);

}  // namespace reel::distributed
#pragma GCC visibility pop
