#include "base/fork.hpp"

#include <unistd.h>

#include <future>
#include <latch>
#include <thread>

#include "base/immortal.hpp"
#include "base/sanitizers.hpp"
#include "support/support.hpp"

namespace reel::test {
namespace {

// Runs `action` while another thread is inside the function that `hold` is given.
void while_another_thread(const std::function<void(const std::function<void()>&)>& hold,
                          const std::function<void()>& action) {
  std::latch inside(1);
  std::latch done(1);
  const std::jthread other([&] {
    hold([&] {
      inside.count_down();
      done.wait();
    });
  });
  inside.wait();
  action();
  done.count_down();
}

bool is_refused_after_fork(const std::function<void()>& action) {
  return static_cast<bool>(refuses<FailedPrecondition>(action, "forked while another thread"));
}

struct SlowToMake {
  static inline std::atomic<bool> begun = false;

  SlowToMake() {
    begun = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }

  int answer = 7;
};

}  // namespace

TEST_CASE("a child does not wait for a lock that was held at the fork") {
  detail::Mutex held;
  detail::Mutex free;
  std::vector cache{1, 2};
  const auto hold = [&](const std::function<void()>& wait) {
    const std::lock_guard lock(held);
    wait();
  };
  while_another_thread(hold, [&] {
    CHECK(holds_in_child([&] { return is_refused_after_fork([&] { held.lock(); }); }));
    CHECK(holds_in_child([&] { return held.lock_caches(cache) && cache.empty(); }));
    CHECK(holds_in_child([&] { return free.lock_caches(cache) && cache.size() == 2; }));
  });
}

TEST_CASE("a fork waits for a static that is being made") {
  const std::jthread other(detail::immortal<SlowToMake>);
  while (!SlowToMake::begun) std::this_thread::yield();
  CHECK(holds_in_child([] { return detail::immortal<SlowToMake>().answer == 7; }));
}

TEST_CASE("a child that is forked during a recording gets an error from that function only") {
  std::function<void()> pause;
  const auto paused = trace([&](const Tensor& x) {
    pause();
    return x + 1;
  });
  const auto hold = [&](const std::function<void()>& wait) {
    pause = wait;
    paused(ones({2}));
  };
  while_another_thread(hold, [&] {
    CHECK(holds_in_child([&] {
      const auto other = trace([](const Tensor& x) { return x * 3; });
      return is_refused_after_fork([&] { paused(ones({2})); }) && near(other(tensor(2.F)), 6);
    }));
  });
}

TEST_CASE("a child and its parent read one open file of tensors at once") {
  const std::string ending = GENERATE("", ".npz", ".safetensors");
  const Folder folder;
  const Tensor first = noise({9000});
  const Tensor second = noise({7000});
  save_tensors(folder / ("file" + ending), {{"first", first}, {"second", second}});
  const CheckpointReader reader(folder / ("file" + ending));
  const auto reads = [&](const char* key, const Tensor& wanted) {
    for (int i = 0; i < 200; ++i) {
      if (reader.read(key).to_vector<double>() != wanted.to_vector<double>()) return false;
    }
    return true;
  };
  // The parent starts once the fork is over, so the child does not find the reader in use.
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  char signal = 0;
  auto in_parent = std::async(
      std::launch::async, [&] { return read(ends[0], &signal, 1) == 1 && reads("first", first); });
  CHECK(holds_in_child([&] { return write(ends[1], &signal, 1) == 1 && reads("second", second); }));
  close(ends[1]);
  CHECK(in_parent.get());
  close(ends[0]);
}

TEST_CASE("a child does not wait for its parent's queue runners") {
  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor next = data::slice_input_producer({arange(5)})[0];
  const Session session(graph);
  data::Coordinator coordinator;
  coordinator.start_queue_runners(session);
  session.run(next);
  CHECK(holds_in_child([&] {
    coordinator.join();
    return coordinator.should_stop();
  }));
  CHECK(number(session.run(next)) < 5);
}

TEST_CASE("a child computes, whatever other threads were doing at the fork") {
  // The sanitizers' own allocators have locks that a fork does not wait for.
  if (detail::address_sanitizer || detail::thread_sanitizer) return;
  const Tensor small = ones({4});
  const auto doubled = trace([](const Tensor& x) { return x * 2; });
  const Graph graph;
  const auto [input, output] = [&] {
    const Scope recording = graph.as_default();
    const Tensor x = placeholder(float32, {4});
    return std::pair(x, x + 1);
  }();
  const Session session(graph);
  const std::vector<std::function<bool()>> jobs{
      [&] { return number(doubled(small)(0)) == 2; },
      [&, x = input, y = output] { return number(session.run(y, {{x, small}})(0)) == 2; },
      [] { return contiguous(broadcast_to(tensor(1.F), {5000})).size() == 5000; },
      [] {
        release_cached_memory();
        return number(min(conv(ones({4, 32, 32, 8}), ones({3, 3, 8, 5})))) == 72;
      }};
  std::vector<std::jthread> busy;
  for (const auto& job : jobs) {
    REQUIRE(job());
    busy.emplace_back([&job](const std::stop_token& stop) {
      while (!stop.stop_requested()) job();
    });
  }
  for (int i = 0; i < 40; ++i) {
    REQUIRE(holds_in_child([&] {
      return std::ranges::all_of(jobs, [](const auto& job) {
        try {
          return job();
        } catch (const FailedPrecondition&) {
          return is_refused_after_fork(job);
        }
      });
    }));
  }
}

}  // namespace reel::test
