// The one parallel-for, on OpenMP.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/function_ref.hpp"

namespace reel::detail::host {

// About as many simple elementwise operations as it takes to wake a thread.
inline constexpr std::int64_t work_per_thread = 1 << 15;

// The grain for items that each cost `work` such operations.
inline std::int64_t grain_for(std::int64_t work) {
  return std::max<std::int64_t>(work_per_thread / std::max<std::int64_t>(work, 1), 1);
}

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

// How many threads `work` such operations keep busy. It is 1 inside a parallel loop.
std::int64_t shares_for(std::int64_t work);

// More shares than `threads`, if there can be as many as `most`, so that a fast thread takes more.
inline std::int64_t spare_shares(std::int64_t threads, std::int64_t most) {
  return threads == 1 || most < 2 * threads ? threads
                                            : std::min<std::int64_t>(most / threads, 8) * threads;
}

void split_among_threads(std::int64_t count, std::int64_t grain,
                         FunctionRef<void(std::int64_t, std::int64_t)> body);

// Calls `body(begin, end)` on ranges that cover [0, count), each of at least `grain` items. If
// several throw, the error of the first range is rethrown. Nested calls run serially.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t grain, const Body& body) {
  if (count >= 2 * grain) {
    split_among_threads(count, grain, body);
  } else if (count > 0) {
    body(0, count);
  }
}

// Cuts [0, count) into `shares` ranges, and calls `body(share, begin, end)` on them in parallel.
template <class Body>
void for_each_share(std::int64_t count, std::int64_t shares, const Body& body) {
  parallel_for(shares, 1, [count, shares, body](std::int64_t first, std::int64_t last) {
    for (std::int64_t share = first; share < last; ++share) {
      body(share, count * share / shares, count * (share + 1) / shares);
    }
  });
}

// Runs a library that opens OpenMP regions of its own, on a thread that may, with OpenMP set to
// the `threads` that it is told. Each of its regions gets exactly that many.
void with_openmp(FunctionRef<void(int threads)> work);

// Frees the blocks that the workers of the calling thread's team have cached.
void release_caches_of_workers();

}  // namespace reel::detail::host
