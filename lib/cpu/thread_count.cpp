// How many threads kernels may use.
#include "cpu/thread_count.hpp"

#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <fstream>
#include <string>
#include <vector>

#include <reel/runtime.hpp>

#include "base/control_groups.hpp"
#include "base/fail.hpp"
#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/launcher.hpp"
#include "base/plugin.hpp"
#include "base/sanitizers.hpp"

namespace reel {
namespace detail::host {
namespace {

constexpr int most_threads = 1024;

constinit std::atomic<int> chosen_count = 0;

// Version 2 holds "quota period" in one file, and version 1 in two. No quota is "max" or -1.
std::optional<int> quota_in(const std::filesystem::path& folder) {
  long long quota = 0;
  long long period = 0;
  const auto read = [&](const char* name, auto&... numbers) {
    std::ifstream file(folder / name);
    file.imbue(std::locale::classic());
    return static_cast<bool>((file >> ... >> numbers));
  };
  const bool found = read("cpu.max", quota, period) ||
                     (read("cpu.cfs_quota_us", quota) && read("cpu.cfs_period_us", period));
  if (!found || quota <= 0 || period <= 0) {
    return std::nullopt;
  }
  return static_cast<int>(std::clamp<long long>(quota / period, 1, most_threads));
}

std::optional<int> count_in_environment(const char* variable) {
  const auto set = from_environment(variable);
  if (!set) {
    return std::nullopt;
  }
  const std::string_view text = *set;
  int count = 0;
  std::from_chars(text.begin(), text.end(), count);
  if (count >= 1 && count <= most_threads) {
    return count;
  }
  warn(fmt::format("ignoring {}={}: it must be from 1 to {}", variable, text, most_threads));
  return std::nullopt;
}

int processors_of(pid_t process) {
  cpu_set_t allowed;
  return sched_getaffinity(process, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

// The processors of all OpenMP's places. There are none unless it binds threads.
std::optional<cpu_set_t> processors_in_places() {
  if (omp_get_proc_bind() == omp_proc_bind_false || omp_get_num_places() == 0) {
    return std::nullopt;
  }
  cpu_set_t all;
  CPU_ZERO(&all);
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> processors(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, processors.data());
    for (const int processor : processors) {
      CPU_SET(processor, &all);
    }
  }
  return all;
}

int own_processors() {
  const auto placed = processors_in_places();
  return placed ? CPU_COUNT(&*placed) : processors_of(0);
}

int default_count() {
  for (const char* variable : {"REEL_THREADS", "OMP_NUM_THREADS"}) {
    if (const auto count = count_in_environment(variable)) {
      return *count;
    }
  }
  // The ranks on a machine share what their launcher may use, unless it has bound each to less.
  const auto [ranks, stated] = these_neighbours();
  const int own = own_processors();
  const int all = ranks > 1 ? stated.value_or(processors_of(getppid())) : own;
  return std::clamp(std::min(all, processor_quota("/").value_or(all)) / ranks, 1, own);
}

struct DefaultCount {
  int count = std::min(default_count(), omp_get_thread_limit());
};

}  // namespace

void unbind_thread() {
  if (const auto placed = processors_in_places()) {
    sched_setaffinity(0, sizeof *placed, &*placed);
  }
}

std::optional<int> processor_quota(const std::filesystem::path& root) {
  std::optional<int> least;
  for (const std::filesystem::path& folder : control_groups("cpu", root)) {
    if (const auto quota = quota_in(folder)) {
      least = std::min(*quota, least.value_or(*quota));
    }
  }
  return least;
}

}  // namespace detail::host

int thread_count() {
  using namespace detail::host;
  // ThreadSanitizer cannot see OpenMP's synchronization, and would report every region. OpenMP's
  // workers do not survive a fork, and a region that waits for them hangs.
  if (detail::thread_sanitizer || detail::fork_generation.load(std::memory_order_relaxed) > 0) {
    return 1;
  }
  if (const int count = chosen_count.load(std::memory_order_relaxed)) {
    return count;
  }
  return detail::immortal<DefaultCount>().count;
}

void set_thread_count(int count) {
  using namespace detail::host;
  if (count < 1 || count > most_threads) {
    detail::fail("set_thread_count: the count must be from 1 to {}, got {}", most_threads, count);
  }
  chosen_count = count;
}

}  // namespace reel
