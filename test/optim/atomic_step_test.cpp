// A step is whole or nothing, and no other thread's update comes between its parts.
#include <atomic>
#include <latch>
#include <thread>

#include "optim/optimizers.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

void on_three_threads(int each, const std::function<void()>& action) {
  std::latch start(3);
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int t = 0; t < 3; ++t) {
    threads.emplace_back([&] {
      start.arrive_and_wait();
      for (int i = 0; i < each; ++i) action();
    });
  }
}

}  // namespace

TEST_CASE("threads that share an optimizer, from its first step on, end where one thread does") {
  const bool traced = GENERATE(false, true);
  for (const MakeOptimizer& make : all_optimizers()) {
    const auto train = [&](bool shared) {
      const Store store;
      const Scope scope = store.as_default();
      const Variable a(ones({3000}), {.name = "a"});
      const Variable b(ones({5, 2}), {.name = "b"});
      const auto optimizer = make();
      const std::function<void()> eager = [&] {
        Tape tape;
        optimizer->minimize(tape, sum(a) + sum(gather(b, tensor({4, 0}))));
      };
      const std::function<void()> step = traced ? trace(eager) : eager;
      if (shared) on_three_threads(40, step);
      for (int i = 0; !shared && i < 120; ++i) step();
      return values_in(store);
    };
    CHECK(all_same(train(true), train(false)));
  }
}

TEST_CASE_METHOD(InGraph, "runs of one session lose no step, nor an update that comes between") {
  const Variable w(zeros({5000}));
  const Operation step = optim::Momentum({1, 0}).minimize(sum(w));
  const Tensor nudge = w.assign_sub(ones({5000}));
  session.initialize_remaining();
  std::atomic<int> turn = 0;
  on_three_threads(300, [&] { session.run(++turn % 3 == 0 ? Operation(nudge) : step); });
  CHECK(same(session.run(w), full({5000}, -900.F)));
}

TEST_CASE("a step that fails or is interrupted near its end changes nothing") {
  const bool traced = GENERATE(false, true);
  const bool interrupts = GENERATE(false, true);
  const bool profiled = GENERATE(false, true);
  for (const MakeOptimizer& make : all_optimizers()) {
    const Store store;
    const Scope scope = store.as_default();
    bool fails = false;
    const CustomOp trap{.name = "trap", .kernel = [&](const Tensors& in) {
                          if (fails && !interrupts) throw Cancelled("trapped");
                          if (fails) interrupt();
                          return in[0];
                        }};
    const Variable table(ones({6, 2}));
    const Variable plain(ones({4}));
    const Variable last(ones({2}), {.constraint = [&](const Tensor& x) { return trap({x}); }});
    const Variable steps(tensor(0));
    const auto optimizer = make();
    const std::function<void()> eager = [&] {
      Tape tape;
      optimizer->minimize(tape, sum(gather(table, tensor({5, 2, 5}))) + sum(plain) + sum(last),
                          {.global_step = steps});
    };
    const std::function<void()> step = traced ? trace(eager) : eager;
    step();
    const Tensors before = values_in(store);
    fails = true;
    CHECK(refuses<Cancelled>([&] { profiled ? void(profile(step)) : step(); }, ""));
    CHECK(all_same(values_in(store), before));
    fails = false;
    step();
    CHECK(near(steps, 2));
    CHECK(all(plain < 1).item<bool>());
  }
}

TEST_CASE("a child that is forked while another thread steps gets whole steps") {
  const Threads one(1);
  const Variable a(zeros({200000}));
  const Variable b(zeros({200000}));
  const Tensor slope = contiguous(ones({200000}));
  optim::SGD sgd({1});
  const std::jthread trainer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) sgd.apply_gradients({{slope, a}, {slope, b}});
  });
  for (int i = 0; i < 20; ++i) {
    CHECK(holds_in_child([&] {
      a.assign_add(slope);
      return number(min(a)) == number(max(b)) + 1;
    }));
  }
}

TEST_CASE_METHOD(InStore, "threads that share a layer build it once") {
  for (int round = 0; round < 10; ++round) {
    nn::Sequential net(nn::Dense(3), nn::BatchNorm(), nn::Dense(1));
    on_three_threads(2, [&] { net(ones({2, 2})); });
    CHECK(net.variables().size() == 8);
  }
}

}  // namespace reel::test
