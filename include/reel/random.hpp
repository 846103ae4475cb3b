#pragma once

#include <cstdint>
#include <optional>

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel::random {

// Draws come from the Philox generator of the current store or graph. They are ops: each replay
// draws afresh, and draws what the same eager code would. They do not depend on the thread count.
// An op with a seed of its own gives the same numbers at each eager call, and a sequence when
// replayed.

/// Restarts the generator of the current store, or seeds that of the current graph for sessions
/// made later. From then on a new variable's initial value depends only on `seed` and its name.
/// Without a seed, every store, thread and session draws different numbers.
void seed(std::uint64_t seed);

/// Options of `uniform`.
struct UniformOptions {
  double low = 0;                       ///< The least possible value.
  double high = 1;                      ///< The bound that is never reached.
  DType dtype = float32;                ///< A floating-point type.
  std::optional<std::uint64_t> seed{};  ///< Draw from a private generator with this seed.
};

/// Numbers spread evenly over [low, high).
Tensor uniform(const Sizes& shape, const UniformOptions& options = {});

/// Options of `normal` and `truncated_normal`.
struct NormalOptions {
  double mean = 0;                      ///< The centre.
  double stddev = 1;                    ///< The standard deviation, before any truncation.
  DType dtype = float32;                ///< A floating-point type.
  std::optional<std::uint64_t> seed{};  ///< Draw from a private generator with this seed.
};

/// Normally distributed numbers.
Tensor normal(const Sizes& shape, const NormalOptions& options = {});

/// Normal numbers, drawn again while they are two or more deviations from the mean.
Tensor truncated_normal(const Sizes& shape, const NormalOptions& options = {});

}  // namespace reel::random
#pragma GCC visibility pop
