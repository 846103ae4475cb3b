#include "data/monitor.hpp"

#include <pthread.h>

#include <unordered_set>

#include "core/interruption.hpp"
#include "core/recorder.hpp"

namespace reel::detail {

struct Monitors {
  static void lock_all() {
    mutex.lock();
    for (Monitor* each : all()) each->mutex_.lock();
  }

  static void unlock_all() {
    for (Monitor* each : all()) each->mutex_.unlock();
    mutex.unlock();
  }

  static void enter_child() {
    // The old ones count the parent's waiters, for whom notifying or destroying them would wait.
    for (Monitor* each : all()) std::construct_at(&each->changed_);
    unlock_all();
  }

  // The mutex must be held. It is never destroyed, since a global queue may outlive it.
  static std::unordered_set<Monitor*>& all() {
    static auto* const made = new std::unordered_set<Monitor*>;
    return *made;
  }

  static inline constinit std::mutex mutex;
};

namespace {

[[maybe_unused]] const int monitors_at_fork =
    pthread_atfork(Monitors::lock_all, Monitors::unlock_all, Monitors::enter_child);

}  // namespace

void check_for_stop() {
  heed_interrupt();
  Interruption::check();
}

Monitor::Monitor() {
  const std::lock_guard held(Monitors::mutex);
  Monitors::all().insert(this);
}

Monitor::~Monitor() {
  const std::lock_guard held(Monitors::mutex);
  Monitors::all().erase(this);
}

}  // namespace reel::detail
