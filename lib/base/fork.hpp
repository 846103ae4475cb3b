// A forked child has only the thread that called fork, so a lock that another thread held is never
// released there. These keep the child from waiting for one.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <thread>

#include <reel/error.hpp>

namespace reel::detail {

// Waits a little longer at each call: first by spinning, and then asleep.
class Backoff {
 public:
  [[gnu::noinline]] void pause() {
    constexpr int spins = 64;
    constexpr int yields = 128;
    if (pauses_ == spins + yields) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    } else if (++pauses_ > spins) {
      std::this_thread::yield();
    }
  }

 private:
  int pauses_ = 0;
};

// While one lives, a fork on another thread waits. It is for updates, of which no child must get
// half, and for work under locks that reel cannot reach, such as those of static variables.
class ForkDelay {
 public:
  ForkDelay() {
    if (depth++ > 0) return;
    if (own == nullptr) own = &holders[threads_seen++ % holders.size()];
    for (++own->count; forks_waiting > 0; ++own->count) {
      --own->count;
      for (Backoff backoff; forks_waiting > 0;) backoff.pause();
    }
  }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay() {
    if (--depth == 0) --own->count;
  }

  // The three handlers of a fork.
  static void before_fork();
  static void in_parent();
  static void in_child();

 private:
  // Threads count in different cache lines, so as not to contend.
  struct alignas(64) Holders {
    std::atomic<int> count;
  };

  static int own_share_of(const Holders& some) { return depth > 0 && own == &some ? 1 : 0; }

  static inline constinit std::array<Holders, 16> holders{};
  static inline constinit std::atomic<unsigned> threads_seen = 0;
  static inline constinit std::atomic<int> forks_waiting = 0;
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local Holders* own = nullptr;
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local int depth = 0;
};

// How many forks lie between the program's start and this process.
inline constinit std::atomic<int> fork_generation = 0;

// A mutex that notices, at its first use in a child, that it was held at the fork.
template <class Plain>
class ForkAware {
 public:
  // Both throw if it was, since what it guards may be half changed.
  void lock() {
    check(refuse);
    mutex_.lock();
  }
  bool try_lock() {
    check(refuse);
    return mutex_.try_lock();
  }

  void unlock() { mutex_.unlock(); }

  // For state that can be done without. If it was held, `recover` puts that state right first.
  template <class Recover>
  [[nodiscard]] std::unique_lock<Plain> lock_or(const Recover& recover) {
    check(recover);
    return std::unique_lock(mutex_);
  }

  // The same for containers that start again empty. What they held is not touched, and so leaks.
  template <class... Caches>
  [[nodiscard]] std::unique_lock<Plain> lock_caches(Caches&... caches) {
    return lock_or([&] { (std::construct_at(&caches), ...); });
  }

 private:
  [[noreturn]] static void refuse() {
    throw FailedPrecondition(
        "this process was forked while another thread was using this object, or its graph or "
        "store; fork while the other threads are idle, or make a new one in the child");
  }

  template <class Recover>
  void check(const Recover& recover) {
    if (generation_.load(std::memory_order_acquire) !=
        fork_generation.load(std::memory_order_relaxed)) [[unlikely]] {
      inherit(recover);
    }
  }

  // No thread of this process has locked it yet, so whoever holds it is gone.
  template <class Recover>
  [[gnu::cold, gnu::noinline]] void inherit(const Recover& recover) {
    const ForkDelay delay;
    const std::lock_guard one_at_a_time(inheriting);
    if (generation_ == fork_generation) return;
    if (mutex_.try_lock()) {
      mutex_.unlock();
    } else {
      recover();
      std::construct_at(&mutex_);
    }
    generation_ = fork_generation.load();
  }

  static inline constinit std::mutex inheriting;

  Plain mutex_;
  std::atomic<int> generation_ = fork_generation.load(std::memory_order_relaxed);
};

using Mutex = ForkAware<std::mutex>;
using RecursiveMutex = ForkAware<std::recursive_mutex>;

}  // namespace reel::detail
