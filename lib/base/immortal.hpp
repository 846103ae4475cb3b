#pragma once

#include <atomic>

#include "base/fork.hpp"

namespace reel::detail {

// The process's one T. It is made on first use and never destroyed, so that users' global tensors
// and sessions work before and after main.
template <class T>
T& immortal() {
  static constinit std::atomic<T*> made = nullptr;
  if (T* found = made.load(std::memory_order_acquire)) [[likely]] {
    return *found;
  }
  return []() __attribute__((cold, noinline)) -> T& {
    const ForkDelay delay;  // a child would wait for ever for a static that is half made
    static T* const instance = new T();
    made.store(instance, std::memory_order_release);
    return *instance;
  }();
}

}  // namespace reel::detail
