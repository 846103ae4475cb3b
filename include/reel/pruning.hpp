#pragma once

#include <cstdint>

#include <reel/variable_scope.hpp>

#pragma GCC visibility push(default)
namespace reel::keys {
/// The masks of pruned kernels. The next three collections are in step with it.
inline constexpr char masks[] = "masks";
/// The size below which a kernel's entries are masked.
inline constexpr char thresholds[] = "thresholds";
/// Kernels times their masks.
inline constexpr char masked_weights[] = "masked_weights";
/// The kernels themselves.
inline constexpr char kernels[] = "kernel";
}  // namespace reel::keys

namespace reel::nn {

/// A getter that prunes any layer: each "kernel" or "weights" gets a "mask" of ones and a
/// "threshold" of 0 beside it, and is used times its mask.
///
///     VariableScope scope("net", {.custom_getter = nn::masked});
Variable masked(const Getter& next, const VariableRequest& request);

/// How sparse the masks become, and when.
struct PruningSchedule {
  double initial = 0;       ///< The share of masked entries at `begin`.
  double final = 0.5;       ///< That from `end` on.
  std::int64_t begin = 0;   ///< The step at which pruning starts.
  std::int64_t end = 100;   ///< The step at which the target stops moving.
  std::int64_t every = 10;  ///< The steps between updates.
  double decay = 0.9;       ///< The share of a threshold that each update keeps.
};

/// final + (initial - final) * (1 - progress)^3, as a float64 scalar.
Tensor target_sparsity(const Tensor& step, const PruningSchedule& schedule = {});

/// If it is due at `step`, moves each threshold toward the target quantile of its kernel's sizes,
/// and masks the entries that are not above it.
Operation update_masks(const Tensor& step, const PruningSchedule& schedule = {});

}  // namespace reel::nn
#pragma GCC visibility pop
