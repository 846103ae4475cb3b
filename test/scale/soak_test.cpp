// Long runs, whose memory must stay flat.
#include <atomic>
#include <thread>

#include "scale/memory_use.hpp"

namespace reel::test {
namespace {

Tensor soaked_loss(const Tensor& x) {
  const VariableScope scope("net", {.reuse = Reuse::automatic});
  const Tensor hidden = nn::batch_norm(nn::dense(x, 16), true);
  const Tensor guess = nn::dense(nn::dropout(relu(hidden), 0.05, true), 1);
  return mean(square(guess - sum(x, 1, true)));
}

// A leak of 6 bytes a step would show.
void check_flat_training(const std::function<Tensor()>& step) {
  const double first = number(step());
  for (int i = 0; i < 5'000; ++i) step();
  const double heap = megabytes_in_use();
  const double resident = resident_megabytes();
  for (int i = 0; i < 95'000; ++i) step();
  CHECK(megabytes_in_use() - heap < 0.5);
  CHECK(resident_megabytes() - resident < 2);
  CHECK(number(step()) < first / 2);
}

}  // namespace

TEST_CASE_METHOD(InStore, "memory is flat over 100,000 training steps", "[.slow][soak]") {
  random::seed(1);
  optim::Adam adam;
  const auto step = [&] {
    Tape tape;
    Tensor loss = soaked_loss(random::normal({32, 8}));
    adam.minimize(tape, loss);
    return loss;
  };
  SECTION("eager") { check_flat_training(step); }
  SECTION("traced") { check_flat_training(trace(step)); }
  SECTION("in a session, on batches that are made in its graph's scope") {
    const InteractiveSession session;
    const Tensor x = placeholder(float32, {unknown, 8});
    const Tensor loss = soaked_loss(x);
    const Operation train = adam.minimize(loss);
    session.run(global_variables_initializer());
    const Tensor batch = noise({32, 8}, -2, 2, float32);
    check_flat_training([&] { return session.run({loss, train}, {{x, batch * 1}})[0]; });
  }
}

TEST_CASE("memory is flat over 10,000 shapes from 8 threads", "[.slow][soak]") {
  release_cached_memory();  // the cache's limit follows the peak, which other tests raise
  const Tensor filter = ones({3, 3, 8, 8});
  const auto model = grad([&](const Tensor& x) { return sum(relu(conv(x, filter))); });
  const auto replayed = trace(model);
  const Graph graph;
  const Session session(graph);
  const auto [input, output] = [&] {
    const Scope recording = graph.as_default();
    const Tensor x = placeholder(float32, {1, unknown, unknown, 8});
    return std::pair(x, model(x));
  }();

  std::atomic<int> wrong = 0;
  const auto try_shape = [&, x_fed = input, slope = output](int i) {
    const int size = i * 7919 % 10'000;  // large and small ones all along
    const Tensor x = ones({1, 3 + size / 100, 3 + size % 100, 8});
    for (const Tensor& result : {model(x), replayed(x), session.run(slope, {{x_fed, x}})}) {
      wrong += near(result(0, 0, 0, 0), 8, 1e-3) ? 0 : 1;
    }
  };
  // Measured while no thread is in a run, and without the caches, which follow the latest sizes.
  const auto megabytes_after = [&](int first, int last) {
    std::atomic<int> next = first;
    {
      std::vector<std::jthread> threads(8);
      for (std::jthread& thread : threads) {
        thread = std::jthread([&] {
          for (int i = next++; i < last; i = next++) try_shape(i);
        });
      }
    }
    CHECK(cached_memory() <= 128 << 20);
    release_cached_memory();
    return megabytes_in_use();
  };

  const double early = megabytes_after(0, 1'000);
  CHECK(megabytes_after(1'000, 10'000) - early < 1);
  CHECK(wrong == 0);
}

}  // namespace reel::test
