#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>

#pragma GCC visibility push(default)
namespace reel {

/// How long one call takes, in seconds.
struct Timing {
  /// The figure to quote.
  double median = 0;
  /// The best sample.
  double fastest = 0;
  /// The range of the middle half of the samples, as a share of the median.
  double spread = 0;
  /// How many samples were taken.
  std::int64_t samples = 0;
};

/// Options of `benchmark`.
struct BenchmarkOptions {
  /// About how long to take samples for. There is always at least one.
  double seconds = 0.5;
};

namespace detail {

// `repeat` makes as many calls as it is told.
Timing time_calls(const std::function<void(std::int64_t)>& repeat, const BenchmarkOptions& options);

}  // namespace detail

/// Times `function`, which takes no arguments. A first call, which may trace and plan, is left out.
/// Each sample is a run of calls that lasts at least a millisecond, divided by their number.
/// It ends when all GPUs are done.
template <class Function>
Timing benchmark(Function&& function, const BenchmarkOptions& options = {}) {
  function();
  return detail::time_calls(
      [&](std::int64_t count) {
        for (; count > 0; --count) {
          function();
        }
      },
      options);
}

/// As "12.3 us +- 2%".
std::string to_string(const Timing& timing);

/// Writes `to_string(timing)`.
std::ostream& operator<<(std::ostream& stream, const Timing& timing);

}  // namespace reel
#pragma GCC visibility pop
