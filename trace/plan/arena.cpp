#include "trace/plan/arena.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "core/allocator.hpp"

namespace reel::detail {
namespace {

std::size_t padded(std::size_t bytes) { return (bytes / block_alignment + 1) * block_alignment; }

}  // namespace

std::size_t ArenaLayout::take(std::size_t bytes) {
  bytes = padded(bytes);
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
  }
  if (best != gaps_.end()) {
    const auto [offset, room] = *best;
    gaps_.erase(best);
    if (room > bytes) gaps_.emplace(offset + bytes, room - bytes);
    return offset;
  }
  std::size_t offset = size_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
    offset = gaps_.rbegin()->first;
    gaps_.erase(offset);
  }
  if (__builtin_add_overflow(offset, bytes, &size_)) {
    fail<ResourceExhausted>("the run is larger than any memory");
  }
  return offset;
}

void ArenaLayout::give_back(std::size_t offset, std::size_t bytes) {
  const auto gap = gaps_.emplace(offset, padded(bytes)).first;
  const auto absorb_next = [&](auto first) {
    const auto next = std::next(first);
    if (next == gaps_.end() || first->first + first->second != next->first) return;
    first->second += next->second;
    gaps_.erase(next);
  };
  absorb_next(gap);
  if (gap != gaps_.begin()) absorb_next(std::prev(gap));
}

void ArenaLayout::give_back_later(std::size_t offset, std::size_t bytes) {
  // Enough for a few steps of a small model, and a small share of a large one's memory.
  const std::size_t most_resting = std::max<std::size_t>(16 << 20, size_ / 32);
  resting_.emplace_back(offset, bytes);
  for (resting_bytes_ += bytes; resting_bytes_ > most_resting; resting_.pop_front()) {
    give_back(resting_.front().first, resting_.front().second);
    resting_bytes_ -= resting_.front().second;
  }
}

}  // namespace reel::detail
