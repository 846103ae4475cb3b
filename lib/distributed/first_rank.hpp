// Sums that each rank keeps for itself, and that a checkpoint by rank 0 must still hold.
#pragma once

#include <span>
#include <vector>

#include "core/slot.hpp"

namespace reel::detail {

// Only the mean over the ranks of such a sum is ever used. Both are handles.
struct OwnSum {
  Tensor total;
  Tensor rows{};  // if defined, it lists all that are not zero
};

// All ranks call this alike. `count` is the slot of an int64, which is 0 while the sums are.
void note_own_sums(const std::shared_ptr<Slot>& count, std::vector<OwnSum> sums);

// Inside `on_first_rank`, has all ranks replace their sums by the mean, if `handles` has their
// count.
void pool_own_sums(std::span<const Tensor> handles);

}  // namespace reel::detail
