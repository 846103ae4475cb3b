#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include <reel/optimizer.hpp>

#pragma GCC visibility push(default)
namespace reel::distributed {

/// Gives the variables on all ranks the values that they have on rank 0. By default they are those
/// that a Saver would save.
Operation broadcast_variables(const std::optional<std::vector<Variable>>& variables = {});

/// Options of DataParallel.
struct DataParallelOptions {
  /// Gradients are sent as soon as this many bytes of them are ready.
  std::int64_t bucket_bytes = 4 << 20;
  /// Whether the first step starts by giving all ranks rank 0's values: of the stepped variables,
  /// and of the floating-point ones that a Saver would save. So does a later step on new variables.
  bool broadcasts = true;
};

/// Gives another optimizer the mean of all ranks' gradients, and keeps sparse ones sparse. All
/// ranks need gradients for the same variables. It adds nothing to a Saver's checkpoint.
///
/// `minimize` and `compute_gradients` average while the backward pass runs, and before any
/// clipping. `apply_gradients` averages whatever it is given, so using both costs two exchanges.
class DataParallel final : public optim::Optimizer {
 public:
  /// `DataParallel(optim::Adam())`.
  template <std::derived_from<Optimizer> Inner>
  explicit DataParallel(Inner inner, const DataParallelOptions& options = {})
      : DataParallel(std::make_shared<Inner>(std::move(inner)), options) {}

  /// A copy would share the inner optimizer, so it can only be moved.
  DataParallel(DataParallel&&) = default;
  /// Likewise.
  DataParallel& operator=(DataParallel&&) = default;

  void build(const std::vector<Variable>& variables) override;

 private:
  // Variables that first came together, and whether they have had rank 0's values.
  struct Cohort {
    std::vector<Variable> members;
    Variable is_aligned;
  };

  DataParallel(std::shared_ptr<Optimizer> inner, const DataParallelOptions& options);

  std::vector<Tensor> run_backward(const BackwardPass& pass, const GradientOptions& options,
                                   const std::vector<Variable>& variables) override;
  std::vector<optim::Gradient> take_given(std::vector<optim::Gradient> gradients) override;
  std::vector<Operation> update(const std::vector<optim::Gradient>& gradients) override;
  bool joins_ranks() const override { return true; }

  DataParallelOptions options_;
  std::vector<Cohort> cohorts_;
  std::set<const void*> known_;  // the members of all cohorts
};

/// For towers in one process: the mean gradient of each variable. Every tower lists the same
/// variables, or its own copies of them, in one order, and the result has the first tower's. A
/// missing gradient counts as zeros, and the mean of sparse ones is sparse.
std::vector<optim::Gradient> average_towers(
    const std::vector<std::vector<optim::Gradient>>& towers);

}  // namespace reel::distributed
#pragma GCC visibility pop
