#include "core/slot.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/recorder.hpp"

namespace reel::detail {
namespace {

// Threads that are behind a ForkBarrier. They count in different cache lines, so as not to contend.
struct alignas(64) Writers {
  std::atomic<int> count = 0;
};
constinit std::array<Writers, 16> writers;
constinit std::atomic<unsigned> writers_seen = 0;
constinit std::atomic<int> forks_waiting = 0;

struct OwnBarriers {
  Writers* counted_in = nullptr;
  int depth = 0;

  int share_of(const Writers& some) const { return depth > 0 && counted_in == &some ? 1 : 0; }
};
[[gnu::tls_model("initial-exec")]] constinit thread_local OwnBarriers own_barriers;

void wait_for_writers() {
  ++forks_waiting;
  for (const Writers& some : writers) {
    for (Backoff backoff; some.count > own_barriers.share_of(some);) backoff.pause();
  }
}

void forget_other_writers() {
  for (Writers& some : writers) some.count = own_barriers.share_of(some);
  forks_waiting = 0;
  ++SlotMutex::generation;
}

Writers& count_for_new_thread() {
  // Handlers that were registered later run first. Writers may need the locks that others take.
  [[maybe_unused]] static const int registered =
      pthread_atfork(wait_for_writers, [] { --forks_waiting; }, forget_other_writers);
  return writers[writers_seen++ % writers.size()];
}

bool try_lock_to_write(Slot& slot) {
  if (!slot.mutex.try_lock()) return false;
  const Transaction* claimant = slot.claimant;
  if (claimant == nullptr || claimant == listeners.transaction) return true;
  slot.mutex.unlock();
  return false;
}

}  // namespace

constinit std::atomic<std::uint32_t> SlotMutex::generation = 1;

void Backoff::pause() {
  constexpr int spins = 64;
  constexpr int yields = 128;
  if (++pauses_ > spins + yields) {
    pauses_ = spins + yields;
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  } else if (pauses_ > spins) {
    std::this_thread::yield();
  }
}

ForkBarrier::ForkBarrier() {
  OwnBarriers& own = own_barriers;
  if (own.counted_in == nullptr) own.counted_in = &count_for_new_thread();
  if (own.depth++ > 0) return;
  for (++own.counted_in->count; forks_waiting > 0; ++own.counted_in->count) {
    --own.counted_in->count;
    for (Backoff backoff; forks_waiting > 0;) backoff.pause();
  }
}

ForkBarrier::~ForkBarrier() {
  if (--own_barriers.depth == 0) --own_barriers.counted_in->count;
}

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
