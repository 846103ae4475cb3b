// GNU OpenMP keeps a team of workers for every thread that opens a region, so N callers would make
// N teams. Here only two threads ever open one: the first caller, and a runner that serves the
// others one at a time. A caller that finds the runner busy computes by itself.
#include "cpu/parallel.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include <reel/runtime.hpp>

#include "base/float_mode.hpp"
#include "base/immortal.hpp"
#include "core/allocator.hpp"

namespace reel::detail::host {
namespace {

// A binary semaphore. GCC 12's std::binary_semaphore can miss a wake-up.
class Signal {
 public:
  void release() {
    const std::lock_guard lock(mutex_);
    raised_ = true;
    changed_.notify_one();
  }
  void acquire() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return std::exchange(raised_, false); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool raised_ = false;
};

class Runner {
 public:
  Runner() {
    std::thread([this] {
      while (true) {
        posted_.acquire();
        (*job_)();
        finished_.release();
      }
    }).detach();
  }

  // False if it is busy. The job must not throw.
  bool try_run(FunctionRef<void()> job) {
    const std::unique_lock lock(in_use_, std::try_to_lock);
    if (!lock) {
      return false;
    }
    job_ = &job;
    posted_.release();
    finished_.acquire();
    return true;
  }

 private:
  std::mutex in_use_;
  const FunctionRef<void()>* job_ = nullptr;
  Signal posted_;
  Signal finished_;
};

constinit std::atomic<bool> team_claimed = false;
constinit thread_local bool leads_team = false;

// The claim passes on when its thread exits, and OpenMP then ends that team.
bool claim_team() {
  struct Claim {
    Claim() { leads_team = true; }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() {
      leads_team = false;
      team_claimed = false;
    }
  };
  thread_local bool has_claimed = false;
  if (!has_claimed && !team_claimed.exchange(true)) {
    has_claimed = true;
    thread_local const Claim claim;
  }
  return leads_team;
}

constinit thread_local int team_size = 1;  // as of this thread's latest region

// OpenMP ends the process if it has no memory for a worker's stack.
bool can_staff_team() {
  const int wanted = thread_count();
  if (wanted > team_size) [[unlikely]] {
    pthread_attr_t defaults;
    std::size_t stack = 0;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &stack);
    pthread_attr_destroy(&defaults);
    if (!can_map((wanted - team_size + 1) * stack)) {
      return false;
    }
  }
  team_size = wanted;
  return true;
}

// False if `job`, which must not throw, was not run because no team is to be had.
bool run_as_leader(FunctionRef<void()> job) {
  if (omp_in_parallel() != 0) {
    return false;
  }
  bool staffed = false;
  const auto lead = [&] {
    staffed = can_staff_team();
    if (staffed) job();
  };
  // Inside a user's region of one thread, OpenMP would start new workers for each of ours.
  if (omp_get_level() == 0 && (leads_team || claim_team())) {
    lead();
    return staffed;
  }
  try {
    return immortal<Runner>().try_run(lead) && staffed;
  } catch (const std::system_error&) {
    return false;  // the runner could not start
  }
}

// Whether OpenMP is set to bind a whole team to its leader's place. The enumerator has been
// renamed.
bool binds_to_one_place() {
  constexpr int primary = 2;
  return omp_get_proc_bind() == primary;
}

// Always the whole team: GNU OpenMP ends the workers that a smaller region leaves out. Its settings
// may still give fewer threads.
template <class Work>
void on_whole_team(Work work) {
  // NOLINTNEXTLINE(bugprone-branch-clone): the pragmas differ
  if (binds_to_one_place()) {
#pragma omp parallel num_threads(team_size) proc_bind(close)
    work();
  } else {
#pragma omp parallel num_threads(team_size)
    work();
  }
}

struct alignas(block_alignment) ChunkCounter {
  // The next chunk, or `all` if none is left.
  std::int64_t take(std::int64_t all) {
    return count.load(std::memory_order_relaxed) >= all
               ? all
               : count.fetch_add(1, std::memory_order_relaxed);
  }

  std::atomic<std::int64_t> count = 0;
};

constinit thread_local bool in_loop = false;

struct InLoop {
  InLoop() = default;
  InLoop(const InLoop&) = delete;
  InLoop& operator=(const InLoop&) = delete;
  ~InLoop() { in_loop = before; }

  bool before = std::exchange(in_loop, true);
};

// OpenMP's workers may be the user's too, so their floating-point mode is only borrowed.
constinit thread_local KernelFloatMode* borrowed_mode = nullptr;

// Sets OpenMP so that each region that this thread opens gets the same workers, in the kernels'
// floating-point mode. oneDNN divides its work ahead, and waits for every thread that it counted.
class FixedTeam {
 public:
  explicit FixedTeam(int wanted) {
    omp_set_dynamic(0);
#pragma omp parallel num_threads(wanted) if (wanted > 1)
    {
      if (omp_get_thread_num() == 0) size_ = omp_get_num_threads();
      if (borrowed_mode == nullptr) borrowed_mode = new (std::nothrow) KernelFloatMode;
    }
    omp_set_num_threads(size_);
  }
  FixedTeam(const FixedTeam&) = delete;
  FixedTeam& operator=(const FixedTeam&) = delete;
  ~FixedTeam() {
#pragma omp parallel num_threads(size_) if (size_ > 1)
    delete std::exchange(borrowed_mode, nullptr);
    omp_set_num_threads(users_count_);
    omp_set_dynamic(users_dynamic_);
  }

  int size() const { return size_; }

 private:
  int users_count_ = omp_get_max_threads();
  int users_dynamic_ = omp_get_dynamic();
  int size_ = 1;
};

}  // namespace

std::int64_t shares_for(std::int64_t work) {
  if (work < 2 * work_per_thread || in_loop) {
    return 1;
  }
  return std::min<std::int64_t>(thread_count(), work / work_per_thread);
}

void split_among_threads(std::int64_t count, std::int64_t grain,
                         FunctionRef<void(std::int64_t, std::int64_t)> body) {
  const auto parts = static_cast<int>(std::min<std::int64_t>(thread_count(), count / grain));
  // A thread takes the chunks of its own part in order, which keeps the same data in its cache from
  // op to op. Then it helps the others, since processors that are shared differ in speed.
  constexpr std::int64_t most_chunks = 16;
  const std::int64_t chunks =
      std::clamp<std::int64_t>(count / grain / parts / (grain > 1 ? 2 : 1), 1, most_chunks);
  const Scratch<ChunkCounter> taken(chunks > 1 ? parts : 0);
  std::uninitialized_default_construct_n(taken.data(), chunks > 1 ? parts : 0);

  struct {
    std::exception_ptr error;
    std::int64_t chunk = INT64_MAX;
  } first;
  // It holds copies, since each line of this thread's stack that a worker reads is a cache miss.
  const auto run_parts = [body, count, chunks, parts, counters = taken.data(), &first] {
    const auto run_chunk = [&](std::int64_t chunk) {
      try {
        body(count * chunk / (parts * chunks), count * (chunk + 1) / (parts * chunks));
      } catch (...) {
#pragma omp critical(reel_first_error)
        if (chunk < first.chunk) first = {std::current_exception(), chunk};
      }
    };
    const KernelFloatMode mode;
    const InLoop nested;
    for (int own = omp_get_thread_num(); own < parts; own += omp_get_num_threads()) {
      if (chunks == 1) run_chunk(own);
      for (int i = 0; chunks > 1 && i < parts; ++i) {
        const int part = (own + i) % parts;
        for (std::int64_t next = 0; (next = counters[part].take(chunks)) < chunks;) {
          run_chunk(part * chunks + next);
        }
      }
    }
  };
  if (parts == 1 || in_loop || !run_as_leader([&] { on_whole_team(run_parts); })) {
    const InLoop nested;
    body(0, count);
  }
  if (first.error) {
    std::rethrow_exception(first.error);
  }
}

void with_openmp(FunctionRef<void(int threads)> work) {
  std::exception_ptr error;
  const auto run_with = [&](int threads) {
    try {
      const FixedTeam team(threads);
      work(team.size());
    } catch (...) {
      error = std::current_exception();
    }
  };
  // A library's regions cannot be told to spread out.
  if (thread_count() == 1 || binds_to_one_place() || !run_as_leader([&] { run_with(team_size); })) {
    run_with(1);
  }
  if (error) {
    std::rethrow_exception(error);
  }
}

void release_caches_of_workers() {
  if (team_size > 1 && thread_count() > 1) {
    run_as_leader([] { on_whole_team(release_thread_cache); });
  }
}

}  // namespace reel::detail::host
