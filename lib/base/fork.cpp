#include "base/fork.hpp"

#include <pthread.h>

#include <algorithm>

namespace reel::detail {
namespace {

[[maybe_unused]] const int fork_handlers =
    pthread_atfork(ForkDelay::before_fork, ForkDelay::in_parent, ForkDelay::in_child);

}  // namespace

// New delays wait for the fork, so that busy threads cannot starve it. But one of those threads may
// be what a holder waits for, so now and then they are let through.
void ForkDelay::before_fork() {
  using Clock = std::chrono::steady_clock;
  const auto is_idle = [](const Holders& some) { return some.count == own_share_of(some); };
  for (std::chrono::milliseconds patience(50);; patience *= 2) {
    ++forks_waiting;
    const Clock::time_point limit = Clock::now() + patience;
    for (Backoff backoff; Clock::now() < limit; backoff.pause()) {
      if (std::ranges::all_of(holders, is_idle)) return;
    }
    --forks_waiting;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

void ForkDelay::in_parent() { --forks_waiting; }

void ForkDelay::in_child() {
  for (Holders& some : holders) some.count = own_share_of(some);
  forks_waiting = 0;
  ++fork_generation;
}

}  // namespace reel::detail
