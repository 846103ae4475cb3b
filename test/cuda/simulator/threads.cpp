// Runs a grid. The threads of a kernel that cooperates are fibers. Each warp runs as far as it can
// before the next starts, so a missing barrier shows; REEL_SIMULATOR_ORDER=reverse turns the order
// round.
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "simulator.hpp"

namespace reel::simulator {
namespace {

constexpr int warp_size = 32;

enum class State : std::uint8_t { at_shuffle, at_barrier, done };

// ucontext only starts it. Switching that way would make a system call each time.
struct Fiber {
  std::jmp_buf resume;
  State state;
  unsigned word;
  int mask;
  std::array<char, 64 << 10> stack;
};

std::jmp_buf scheduler;
Fiber* running = nullptr;
const Entry* job = nullptr;
const void* job_argument = nullptr;

// NOLINTBEGIN(cert-err52-cpp): no jump skips a destructor
[[gnu::noinline]] void suspend(State state) {
  if (running == nullptr) {
    violation("a kernel that does not say that it cooperates has a barrier or a shuffle");
  }
  running->state = state;
  if (_setjmp(running->resume) == 0) {
    _longjmp(scheduler, 1);
  }
}

[[gnu::noinline]] void resume(Fiber& fiber) {
  running = &fiber;
  if (_setjmp(scheduler) == 0) {
    _longjmp(fiber.resume, 1);
  }
  running = nullptr;
}

void serve() {
  while (true) {
    suspend(State::done);
    job->run(job_argument);
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_flags = 0, .ss_size = fiber.stack.size()};
  makecontext(&context, serve, 0);
  running = &fiber;
  if (_setjmp(scheduler) == 0) {
    setcontext(&context);
  }
  running = nullptr;
}
// NOLINTEND(cert-err52-cpp)

std::span<Fiber*> fibers(int count) {
  static auto& all = *new std::vector<Fiber*>;
  while (std::ssize(all) < count) {
    start(*all.emplace_back(new Fiber));
  }
  return {all.data(), static_cast<std::size_t>(count)};
}

long long in_order(long long i, long long count) {
  static const bool reversed =
      std::getenv("REEL_SIMULATOR_ORDER") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  return reversed ? count - 1 - i : i;
}

auto count_in(std::span<Fiber*> group, State state) {
  return std::ranges::count(group, state, &Fiber::state);
}

void run_warp(std::span<Fiber*> warp, int first_thread) {
  while (true) {
    for (int i = 0; i < warp_size; ++i) {
      const auto lane = static_cast<int>(in_order(i, warp_size));
      reel_position.thread = first_thread + lane;
      resume(*warp[lane]);
    }
    const auto shuffling = count_in(warp, State::at_shuffle);
    if (shuffling == 0) {
      return;
    }
    if (shuffling != warp_size) {
      violation("only part of a warp reached a shuffle");
    }
    std::array<unsigned, warp_size> words{};
    for (int lane = 0; lane < warp_size; ++lane) {
      words[lane] = warp[lane ^ warp[lane]->mask]->word;
    }
    for (int lane = 0; lane < warp_size; ++lane) {
      warp[lane]->word = words[lane];
    }
  }
}

void run_block(int threads) {
  const std::span block = fibers(threads);
  const int warps = threads / warp_size;
  for (long long waiting = threads; waiting != 0;) {
    for (int i = 0; i < warps; ++i) {
      const int first = static_cast<int>(in_order(i, warps)) * warp_size;
      run_warp(block.subspan(first, warp_size), first);
    }
    waiting = count_in(block, State::at_barrier);
    if (waiting != 0 && waiting != threads) {
      violation("only part of a block reached a barrier");
    }
  }
}

}  // namespace

Position reel_position{};

void reel_barrier() { suspend(State::at_barrier); }

unsigned reel_shuffle(unsigned word, int mask) {
  if (running != nullptr) {
    running->word = word;
    running->mask = mask;
  }
  suspend(State::at_shuffle);
  return running->word;
}

void violation(const char* what) {
  std::fprintf(stderr, "simulated GPU: %s\n", what);
  std::abort();
}

void run_grid(const Entry& kernel, const void* argument, long long blocks, int threads) {
  job = &kernel;
  job_argument = argument;
  for (long long block = 0; block < blocks; ++block) {
    reel_position = {0, in_order(block, blocks), blocks};
    if (kernel.cooperates) {
      run_block(threads);
      continue;
    }
    for (int i = 0; i < threads; ++i) {
      reel_position.thread = static_cast<int>(in_order(i, threads));
      kernel.run(argument);
    }
  }
}

}  // namespace reel::simulator
