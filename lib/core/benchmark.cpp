#include <reel/benchmark.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ostream>
#include <vector>

#include <reel/device.hpp>

#include "base/fail.hpp"

namespace reel {

Timing detail::time_calls(const std::function<void(std::int64_t)>& repeat,
                          const BenchmarkOptions& options) {
  if (!std::isfinite(options.seconds) || options.seconds < 0) {
    fail("benchmark: cannot take samples for {} seconds", options.seconds);
  }
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  constexpr double shortest_sample = 1e-3;
  constexpr std::int64_t most_calls = std::int64_t{1} << 40;  // reached if they were optimized away
  synchronize();
  std::vector<double> samples;
  std::int64_t calls = 1;
  for (const auto start = Clock::now(); samples.empty() || since(start) < options.seconds;) {
    const auto sample_start = Clock::now();
    repeat(calls);
    synchronize();
    const double elapsed = since(sample_start);
    if (elapsed >= shortest_sample) {
      samples.push_back(elapsed / static_cast<double>(calls));
    } else if (calls < most_calls) {
      calls *= 2;
    } else {
      fail("benchmark: the function takes no time; the compiler may have removed unused work");
    }
  }
  std::ranges::sort(samples);
  const std::size_t last = samples.size() - 1;
  const double median = (samples[last / 2] + samples[last - last / 2]) / 2;
  return {.median = median,
          .fastest = samples.front(),
          .spread = (samples[last - last / 4] - samples[last / 4]) / median,
          .samples = std::ssize(samples)};
}

std::string to_string(const Timing& timing) {
  double amount = timing.median * 1e9;
  const char* unit = "ns";
  for (const char* larger : {"us", "ms", "s"}) {
    if (amount < 999.5) {
      break;
    }
    amount /= 1000;
    unit = larger;
  }
  const int decimals = amount < 9.995 ? 2 : amount < 99.95 ? 1 : 0;
  return fmt::format("{:.{}f} {} +- {:.0f}%", amount, decimals, unit, 50 * timing.spread);
}

std::ostream& operator<<(std::ostream& stream, const Timing& timing) {
  return stream << to_string(timing);
}

}  // namespace reel
