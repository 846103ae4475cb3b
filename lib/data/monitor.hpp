// Waiting for other threads, in a way that an interrupt ends and a fork survives.
#pragma once

#include <condition_variable>
#include <mutex>

#include "base/fork.hpp"

namespace reel::detail {

// Throws if this thread was interrupted, or its run is to end.
void check_for_stop();

// An interrupt, a run's timeout, or the closing of its session ends the wait with an error.
template <class Condition>
void wait_until(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                const Condition& holds) {
  while (!changed.wait_for(lock, std::chrono::milliseconds(5), holds)) check_for_stop();
}

// A mutex with its condition variable. A fork waits for the mutex, so the child finds whole what it
// guards. For that, no tensor may be made or freed under it, and no other lock taken.
class Monitor {
 public:
  using Lock = std::unique_lock<std::mutex>;

  Monitor();
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  Lock lock() { return Lock(mutex_); }
  void notify() { changed_.notify_all(); }

  template <class Condition>
  void wait(Lock& lock, const Condition& holds) {
    wait_until(changed_, lock, holds);
  }

 private:
  friend struct Monitors;

  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace reel::detail
