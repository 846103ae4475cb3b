// OpenMP reads its settings as a program starts, so the tests of those run this program again.
#include <omp.h>
#include <sched.h>

#include <cstdlib>
#include <mutex>
#include <set>
#include <thread>

#include "base/sanitizers.hpp"
#include "cpu/parallel.hpp"
#include "cpu/thread_count.hpp"
#include "support/support.hpp"

namespace reel::test {
namespace {

// With so few outputs, the result and the filter's gradient are oneDNN's.
Tensors narrow_convolution(const Tensor& x, const Tensor& filter) {
  Tape tape;
  tape.watch(filter);
  const Tensor y = conv(x, filter);
  return {y, tape.gradient(mean(square(y)), filter), matmul(flatten(x), transpose(flatten(x)))};
}

struct NarrowCase {
  Tensor x = noise({12, 30, 30, 8}, -1, 1, float32);
  Tensor filter = noise({5, 5, 8, 3}, -1, 1, float32);
  Tensors wanted = narrow_convolution(cast(x, float64), cast(filter, float64));

  bool holds() const {
    return std::ranges::equal(narrow_convolution(x, filter), wanted, [](auto& got, auto& right) {
      return number(max(abs(cast(got, float64) - right)) / max(abs(right))) < 1e-4;
    });
  }
};

std::set<int> processors_of_this_thread() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::set<int> processors;
  for (int i = 0; i < CPU_SETSIZE; ++i) {
    if (CPU_ISSET(i, &allowed)) processors.insert(i);
  }
  return processors;
}

bool holds_with(const std::string& settings, const std::string& test) {
  const std::string command = "timeout 120 env -u REEL_THREADS -u OMP_NUM_THREADS " + settings +
                              " '" + std::filesystem::read_symlink("/proc/self/exe").string() +
                              "' '" + test + "' >/dev/null";
  return std::system(command.c_str()) == 0;  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace

TEST_CASE("kernels are right from any thread and leave OpenMP as it was", "[kernels]") {
  const Threads threads(5);
  const NarrowCase narrow;
  const std::pair before(omp_get_dynamic(), omp_get_max_threads());
  CHECK(narrow.holds());
  CHECK(std::pair(omp_get_dynamic(), omp_get_max_threads()) == before);
  std::atomic<int> wrong = 0;
  std::jthread([&] { wrong += narrow.holds() ? 0 : 1; }).join();
  for (const int users : {1, 3}) {
#pragma omp parallel num_threads(users)
    wrong += narrow.holds() ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("threads share a prepared convolution", "[threads]") {
  const NarrowCase narrow;
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int i = 0; i < 5; ++i) wrong += narrow.holds() ? 0 : 1;
    });
  }
  callers.clear();
  CHECK(wrong == 0);
}

TEST_CASE("bound threads use every place") {
  const int count = thread_count();
  if (omp_get_num_places() < 2 || count == 1) {
    CHECK((omp_get_num_places() < 2 || detail::host::processor_quota("/") == 1 ||
           detail::thread_sanitizer));
    return;
  }
  std::mutex mutex;
  std::set<int> used;
  // With one item each, no thread takes another's.
  detail::host::parallel_for(count, 1, [&](std::int64_t, std::int64_t) {
    const std::lock_guard lock(mutex);
    used.merge(processors_of_this_thread());
  });
  CHECK(std::ssize(used) >= count);
  std::jthread([&] {
    detail::host::unbind_thread();
    used = processors_of_this_thread();
  }).join();
  CHECK(std::ssize(used) >= count);
}

TEST_CASE("no setting of OpenMP hangs a kernel or crowds its threads", "[.slow]") {
  for (const char* settings :
       {"OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=3", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0",
        "OMP_MAX_ACTIVE_LEVELS=4 OMP_NUM_THREADS=3,2", "OMP_PROC_BIND=master",
        "OMP_PROC_BIND=spread,close OMP_DYNAMIC=true"}) {
    INFO(settings);
    CHECK(holds_with(settings, "kernels are right from any thread*"));
  }
  std::string listed;
  for (const int processor : processors_of_this_thread()) {
    listed += (listed.empty() ? "" : ",") + std::to_string(processor);
  }
  for (const std::string& settings : Names{"OMP_PROC_BIND=close", "OMP_PROC_BIND=master",
                                           "OMP_PLACES=cores", "GOMP_CPU_AFFINITY=" + listed}) {
    INFO(settings);
    CHECK(holds_with(settings, "bound threads use every place"));
  }
}

}  // namespace reel::test
