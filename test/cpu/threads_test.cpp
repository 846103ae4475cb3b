#include <atomic>
#include <thread>

#include "cpu/parallel.hpp"
#include "cpu/thread_count.hpp"
#include "support/support.hpp"

namespace reel::test {

namespace {

std::ptrdiff_t threads_in_process() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

bool large_product_is_right() {
  return static_cast<bool>(near(min(matmul(ones({600, 600}), ones({600, 600}))), 600));
}

}  // namespace

TEST_CASE("the parallel-for covers each item once") {
  const Threads threads(3);
  for (const std::int64_t count : {0, 1, 5, 6, 1000}) {
    std::vector<int> visits(count);
    detail::host::parallel_for(count, 2, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) ++visits[i];
    });
    CHECK(visits == std::vector(count, 1));
  }
}

TEST_CASE("sums, norms and random numbers do not depend on the thread count") {
  const Tensor x = noise({700, 900}, -2, 2, float32);
  const auto compute = [&](int count) {
    const Threads threads(count);
    return Tensors{sum(x), sum(x, 0), sum(x, 1), batch_norm(x, x(0), x(1)).output,
                   random::normal({50'000}, {.seed = 1})};
  };
  const Tensors serial = compute(1);
  const Tensors parallel = compute(3);
  for (std::size_t i = 0; i < serial.size(); ++i) CHECK(same(parallel[i], serial[i]));
}

TEST_CASE("an error in a parallel loop is the one that a serial loop gives") {
  const Threads threads(3);
  const Tensor labels = with_slice(zeros({90'000}, int32), {Slice{40'000}}, 7);
  CHECK(refuses([&] { sparse_softmax_cross_entropy(zeros({90'000, 4}), labels); },
                "label 7 (at position 40000)"));
  CHECK(refuses([&] { gather(zeros({7, 4}), labels); }, "gather: index 7 is out of range"));
  const auto divided = trace([](const Tensor& divisors) { return floor_divide(7, divisors); });
  CHECK(refuses([&] { divided(labels); }, "floor_divide: integer division by zero"));
  CHECK(near(divided(labels + 1)(0), 7));
  CHECK(large_product_is_right());
}

TEST_CASE("many callers share two teams of workers") {
  const Threads threads(3);
  const std::ptrdiff_t before = threads_in_process();
  constexpr int callers = 6;
  std::atomic<int> right = 0;
  std::atomic<int> finished = 0;
  std::atomic<bool> counted = false;
  std::vector<std::jthread> running;
  running.reserve(callers);
  for (int i = 0; i < callers; ++i) {
    running.emplace_back([&] {
      right += large_product_is_right() ? 1 : 0;
      ++finished;
      counted.wait(false);
    });
  }
  while (finished < callers) std::this_thread::yield();
  const std::ptrdiff_t added = threads_in_process() - before - callers;
  counted = true;
  counted.notify_all();
  CHECK(right == callers);
  CHECK(added <= 2 * 3);
}

TEST_CASE("calls from a user's OpenMP loop start no teams of their own") {
  const Threads threads(3);
  constexpr int callers = 4;
  const std::ptrdiff_t before = threads_in_process();
  std::atomic<int> right = 0;
  std::atomic<std::ptrdiff_t> during = 0;
#pragma omp parallel num_threads(callers)
  {
    right += large_product_is_right() ? 1 : 0;
#pragma omp barrier
    during = threads_in_process();
  }
  CHECK(right == callers);
  CHECK(during - before - (callers - 1) <= 3);
}

TEST_CASE("idle workers go to sleep") {
  const Threads threads(2);
  REQUIRE(large_product_is_right());
  const auto running = [] {
    return std::ranges::count_if(
        std::filesystem::directory_iterator("/proc/self/task"), [](const auto& task) {
          return read_file(task.path() / "status").find("State:\tR") != std::string::npos;
        });
  };
  for (int tries = 0; tries < 200 && running() > 1; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  CHECK(running() == 1);
}

TEST_CASE("a forked child can compute") {
  const Threads threads(2);
  REQUIRE(large_product_is_right());
  CHECK(holds_in_child([] { return large_product_is_right() && thread_count() == 1; }));
}

TEST_CASE("a container's quota limits the default thread count") {
  const auto quota = [](const std::string& groups,
                        const std::map<std::string, std::string>& files) {
    const Folder root;
    std::filesystem::create_directories(root / "proc/self");
    write_file(root / "proc/self/cgroup", groups);
    for (const auto& [name, text] : files) {
      const std::filesystem::path path = root / "sys/fs/cgroup" / name;
      std::filesystem::create_directories(path.parent_path());
      write_file(path, text);
    }
    return detail::host::processor_quota(root.path()).value_or(-1);
  };
  CHECK(quota("0::/\n", {{"cpu.max", "250000 100000\n"}}) == 2);
  CHECK(quota("0::/\n", {{"cpu.max", "50000 100000\n"}}) == 1);
  CHECK(quota("0::/\n", {{"cpu.max", "max 100000\n"}}) == -1);
  CHECK(quota("0::/a/b\n", {{"a/cpu.max", "300000 100000"}, {"a/b/cpu.max", "800000 100000"}}) ==
        3);
  CHECK(quota("5:cpuset:/\n4:cpu,cpuacct:/docker/x\n",
              {{"cpu,cpuacct/cpu.cfs_quota_us", "400000"},
               {"cpu,cpuacct/cpu.cfs_period_us", "100000"}}) == 4);
  CHECK(refuses([] { set_thread_count(0); }, "from 1 to 1024"));
}

TEST_CASE("pooling's gradient of one large image is the same on any number of threads",
          "[threads]") {
  const Tensor x = noise({1, 97, 64, 16}, -1, 1, float32);
  const auto slopes = [&](int count) {
    const Threads threads(count);
    return grad([](const Tensor& in) {
      return square(max_pool(in, 3, {.strides = 2}) + avg_pool(in, 3, {.strides = 2}));
    })(x);
  };
  CHECK(same(slopes(4), slopes(1)));
}

// With so few channels in the result, a convolution is oneDNN's.
TEST_CASE("a narrow convolution flushes subnormals on every thread, and runs in a forked child") {
  const Threads threads(2);
  const Shape images{4, 32, 32, 16};
  const Shape window{3, 3, 16, 4};
  CHECK(number(max(conv(full(images, 1e-39F), full(window, 1e30F)))) == 0);
  const auto is_right = [&] { return number(min(conv(ones(images), ones(window)))) == 144; };
  REQUIRE(is_right());
  CHECK(holds_in_child(is_right));
}

}  // namespace reel::test
