// State: the cells behind variables and random generators, and their locks.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "base/fork.hpp"
#include "core/body.hpp"

namespace reel::detail {

class Transaction;

// A mutex that a forked child finds unlocked: the thread that held it does not exist there, and
// was only reading.
class SlotMutex {
 public:
  bool try_lock() {
    const int here = fork_generation.load(std::memory_order_relaxed) + 1;
    return holder_.exchange(here, std::memory_order_acquire) != here;
  }
  void lock() {
    for (Backoff backoff; !try_lock();) backoff.pause();
  }
  void unlock() { holder_.store(0, std::memory_order_release); }

 private:
  std::atomic<int> holder_ = 0;  // one more than the generation that locked it
};

// One piece of state. Ops reach it through a handle: a tensor with the slot's type and shape and
// no elements. A handle with a value uses the slot's own; one without belongs to a graph, and each
// session swaps in a slot of its own.
struct Slot {
  Slot(std::string slot_name, Spec slot_spec)
      : name(std::move(slot_name)), spec(std::move(slot_spec)) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  virtual ~Slot() = default;

  std::string name;
  Spec spec;
  bool trainable = false;
  std::function<Tensor()> fresh_value;  // if set, sessions start from this with no initializer

  SlotMutex mutex;               // to read; `WriteLocks` takes it to write
  Tensor value;                  // undefined until initialized
  std::shared_ptr<void> object;  // the queue or stream that it stands for, made on first use

  // While this is set, no other thread writes to the slot.
  std::atomic<const Transaction*> claimant = nullptr;
  int deferred_update = -1;  // its place in the claimant's list
};

Tensor handle_for(std::shared_ptr<Slot> slot, bool has_value);

// Locks some different slots, once no other thread's transaction has a claim on any. It holds none
// while it waits, so their order does not matter.
class WriteLocks {
 public:
  explicit WriteLocks(std::span<Slot* const> slots);
  explicit WriteLocks(Slot& slot) : WriteLocks(std::array{&slot}) {}
  WriteLocks(const WriteLocks&) = delete;
  WriteLocks& operator=(const WriteLocks&) = delete;
  ~WriteLocks();

 private:
  ForkDelay delay_;
  SmallVector<Slot*, 48> slots_;
};

}  // namespace reel::detail
