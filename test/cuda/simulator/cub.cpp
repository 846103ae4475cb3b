// In place of CUB.
#include "cub.hpp"

#include <algorithm>
#include <numeric>

#include "gpu.hpp"
#include "simulator.hpp"
#include "status.hpp"

namespace reel::detail::gpu {

void sort_by_cub(KeyedValues& items, KeyedValues& spare, long long count, int bits) {
  const auto held = simulator::lock();
  const auto sort = [from = items, to = spare, count, bits] {
    std::vector<long long> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {},
                      [&](long long i) { return std::pair(from.keys[i] << (64 - bits), i); });
    for (long long i = 0; i < count; ++i) {
      to.keys[i] = from.keys[order[i]];
      to.values[i] = from.values[order[i]];
    }
  };
  check(simulator::enqueue(current_stream(), {items.keys, items.values, spare.keys, spare.values},
                           sort),
        "sorting");
  std::swap(items, spare);
}

void sum_by_cub(unsigned long long* terms, long long count) {
  const auto held = simulator::lock();
  check(simulator::enqueue(current_stream(), {terms},
                           [=] { std::partial_sum(terms, terms + count, terms); }),
        "summing");
}

}  // namespace reel::detail::gpu
