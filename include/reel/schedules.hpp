#pragma once

#include <cstdint>
#include <vector>

#include <reel/optimizer.hpp>

#pragma GCC visibility push(default)
namespace reel::optim {

// Rates that follow a variable that counts steps, such as the global step. They read it anew on
// each use, so they serve eager code, replays and graphs alike.

/// Options of `exponential_decay`.
struct ExponentialDecayOptions {
  double initial;          ///< The rate at step 0.
  std::int64_t steps;      ///< It is multiplied by `factor` over each this many.
  double factor;           ///< Such as 0.5.
  bool staircase = false;  ///< Change only at the end of each stretch.
};

/// initial * factor^(step / steps).
Rate exponential_decay(const Variable& step, const ExponentialDecayOptions& options);

/// Options of `polynomial_decay`.
struct PolynomialDecayOptions {
  double initial;      ///< The rate at step 0.
  std::int64_t steps;  ///< When it reaches the final rate, at which it stays.
  double final = 0;    ///< That rate.
  double power = 1;    ///< With 1 it moves along a straight line.
};

/// final + (initial - final) * (1 - step / steps)^power.
Rate polynomial_decay(const Variable& step, const PolynomialDecayOptions& options);

/// Options of `cosine_decay`.
struct CosineDecayOptions {
  double initial;      ///< The rate at step 0.
  std::int64_t steps;  ///< When it reaches the final rate, at which it stays.
  double final = 0;    ///< That rate.
};

/// Moves along half a period of a cosine.
Rate cosine_decay(const Variable& step, const CosineDecayOptions& options);

/// `rates[i]` up to and including step `boundaries[i]`, and the last one after them all.
Rate piecewise_constant(const Variable& step, const std::vector<std::int64_t>& boundaries,
                        const std::vector<double>& rates);

/// `rate`, but only (step + 1) / steps of it at first.
Rate warm_up(const Variable& step, std::int64_t steps, const Rate& rate);

}  // namespace reel::optim
#pragma GCC visibility pop
