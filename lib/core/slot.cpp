#include "core/slot.hpp"

#include <algorithm>

#include "core/recorder.hpp"

namespace reel::detail {
namespace {

bool try_lock_to_write(Slot& slot) {
  if (!slot.mutex.try_lock()) return false;
  const Transaction* claimant = slot.claimant;
  if (claimant == nullptr || claimant == listeners.transaction) return true;
  slot.mutex.unlock();
  return false;
}

}  // namespace

WriteLocks::WriteLocks(std::span<Slot* const> slots) : slots_(slots.begin(), slots.end()) {
  for (Backoff backoff;; backoff.pause()) {
    const auto busy = std::ranges::find_if(slots, [](Slot* s) { return !try_lock_to_write(*s); });
    if (busy == slots.end()) return;
    std::for_each(slots.begin(), busy, [](Slot* slot) { slot->mutex.unlock(); });
  }
}

WriteLocks::~WriteLocks() {
  for (Slot* slot : slots_) slot->mutex.unlock();
}

}  // namespace reel::detail
