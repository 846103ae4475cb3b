#pragma once

#include <cstdint>
#include <vector>

#include <reel/optimizer.hpp>

#pragma GCC visibility push(default)
namespace reel::optim {

// Rates that follow a variable that counts steps, such as the global step. They read it anew on
// each use, so they serve eager code, replays and graphs alike.

/// Options of `exponential_decay`.
struct ExponentialDecay {
  double initial;          ///< The rate at step 0.
  std::int64_t steps;      ///< It is multiplied by `factor` over each this many.
  double factor;           ///< Such as 0.5.
  bool staircase = false;  ///< Change only at the end of each stretch.
};

/// initial * factor^(step / steps).
Rate exponential_decay(const Variable& step, const ExponentialDecay& options);

/// Options of a rate that moves to an end, and stays there.
struct Decay {
  double initial;      ///< The rate at step 0.
  std::int64_t steps;  ///< When it reaches the end.
  double end = 0;      ///< The last rate.
};

/// Moves along (1 - step / steps)^power, which for 1 is a straight line.
Rate polynomial_decay(const Variable& step, const Decay& options, double power = 1);

/// Moves along half a period of a cosine.
Rate cosine_decay(const Variable& step, const Decay& options);

/// `rates[i]` up to and including step `boundaries[i]`, and the last one after them all.
Rate piecewise_constant(const Variable& step, const std::vector<std::int64_t>& boundaries,
                        const std::vector<double>& rates);

/// `rate`, but only (step + 1) / steps of it at first.
Rate warm_up(const Variable& step, std::int64_t steps, const Rate& rate);

}  // namespace reel::optim
#pragma GCC visibility pop
