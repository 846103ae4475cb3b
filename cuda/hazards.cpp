#include "hazards.hpp"

#include <iterator>

namespace reel::detail::gpu {

Hazards::Ranges::iterator Hazards::split_at(std::uintptr_t address) {
  const auto holder = std::prev(ranges_.upper_bound(address));
  return ranges_.try_emplace(std::next(holder), address, holder->second);
}

void Hazards::use(int step, std::uintptr_t begin, std::uintptr_t end, bool writes,
                  std::vector<int>& earlier) {
  if (begin == end) {
    return;
  }
  const auto first = split_at(begin);
  const auto last = split_at(end);
  for (auto range = first; range != last; ++range) {
    Users& users = range->second;
    // Readers have waited for the writer already.
    if (writes && !users.readers.empty()) {
      earlier.insert(earlier.end(), users.readers.begin(), users.readers.end());
    } else if (users.writer >= 0) {
      earlier.push_back(users.writer);
    }
    if (!writes) {
      users.readers.push_back(step);
    }
  }
  if (writes) {
    ranges_.erase(std::next(first), last);
    first->second = {step};
  }
}

}  // namespace reel::detail::gpu
