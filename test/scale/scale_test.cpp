// Tests that need gigabytes or many seconds. They run as a suite of their own.
#include <pthread.h>

#include <thread>

#include "scale/memory_use.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

void on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 512 << 10);
  const auto run = [](void* given) -> void* {
    (*static_cast<std::function<void()>*>(given))();
    return nullptr;
  };
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, run, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

}  // namespace

TEST_CASE("sums of twenty million rows are accurate, in gradients too", "[.slow]") {
  const Tensor tenths = full({20'000'000, 2}, 0.1F);
  CHECK(same(sum(ones_like(tenths), 0), full({2}, 2e7F)));
  CHECK(same(mean(ones_like(tenths), 0), ones({2})));
  CHECK(near(sum(tenths, 0), full({2}, 2e6F)));
  CHECK(near(sum(transpose(tenths)(Slice{}, Slice{.step = -2}), 1), full({2}, 1e6F)));
  CHECK(near(grad([&](const Tensor& bias) { return (tenths + bias) * 0.1; })(ones({2})),
             full({2}, 2e6F)));
  const Tensor ids = zeros({20'000'000}, int8);
  CHECK(near(segment_sum(tenths, ids, 1), full({1, 2}, 2e6F)));
  CHECK(near(grad([&](const Tensor& table) { return gather(table, ids) * tenths; })(ones({1, 2})),
             full({1, 2}, 2e6F)));
}

TEST_CASE("ops and checkpoints reach past element 2^31", "[.slow]") {
  constexpr std::int64_t count = (std::int64_t{1} << 31) + 8;
  const Folder folder;
  {
    const Tensor x = with_slice(broadcast_to(tensor(1, int8), {count}), {-1}, 5);
    CHECK(near(x(count - 1), 5));
    CHECK(near(x(Slice{count - 2}), tensor({1, 5})));
    CHECK(near(x(tensor({count - 1})), tensor({5})));
    CHECK(near((x + 1)(-1), 6));
    CHECK(same(argmax(x), tensor(count - 1)));
    CHECK(near(max(x), 5));
    CHECK(near(reshape(reshape(x, {8, -1}), {-1})(-1), 5));
    save_checkpoint(folder / "m", {{"x", x}});
  }
  CHECK(near(CheckpointReader(folder.path()).read("x")(Slice{-2}), tensor({1, 5})));
}

TEST_CASE("tapes of a million ops are differentiated and freed on a small stack", "[.slow]") {
  // Each with the number of ops that it makes.
  const std::vector<std::pair<TensorFunction, int>> links = {
      {[](const Tensor& y) { return -y; }, 1},
      {[](const Tensor& y) { return y * y; }, 1},
      {[](const Tensor& y) { return concat(split(y, 2)); }, 2},
      {[](const Tensor& y) { return with_slice(y, {0}, y(0)); }, 2},
  };
  const Tensor x = tensor({1.F, 0.F});
  Tensors slopes;
  for (const auto& link : links) {
    for (const bool differentiated : {true, false}) {
      on_small_stack([&] {
        Tape tape;
        tape.watch(x);
        Tensor y = x;
        for (int i = 0; i < 1'000'000; i += link.second) y = link.first(y);
        if (differentiated) slopes.push_back(tape.gradient(y, x));
      });
    }
  }
  CHECK(near(stack(slopes), tensor({{1.F, 1.F}, {inf, 0.F}, {1.F, 1.F}, {1.F, 1.F}})));
}

TEST_CASE("a graph of 200,000 nodes is run, differentiated and freed on a small stack", "[.slow]") {
  Tensors results;
  on_small_stack([&] {
    const InGraph opened;
    const Tensor x = placeholder(float32, {unknown});
    Tensor y = x;
    for (int i = 0; i < 100'000; ++i) y = abs(-y);
    results = opened.session.run({y, gradients(y, {x})[0]}, {{x, tensor({-2.F})}});
  });
  CHECK(near(concat(results), tensor({2, -1})));
}

TEST_CASE("memory stops growing over ten thousand input sizes", "[.slow]") {
  const Tensor filter = ones({3, 3, 16, 16});
  const auto model = [&](const Tensor& x) { return min(conv(x, filter)); };
  const auto replayed = trace(model);
  const Graph graph;
  const Session session(graph);
  const Tensor input = [&] {
    const Scope recording = graph.as_default();
    return placeholder(float32, {1, unknown, unknown, 16});
  }();
  const Tensor output = model(input);

  const double at_start = megabytes_in_use();
  double halfway = 0;
  int wrong = 0;
  for (int i = 0; i < 10'000; ++i) {
    const int size = i * 7919 % 10'000;  // large and small ones all along
    const Tensor x = ones({1, 3 + size / 100, 3 + size % 100, 16});
    for (const Tensor& result : {model(x), replayed(x), session.run(output, {{input, x}})}) {
      wrong += near(result, 144) ? 0 : 1;
    }
    if (i == 5000) halfway = megabytes_in_use();
  }
  CHECK(wrong == 0);
  CHECK(megabytes_in_use() - halfway < 16);
  release_cached_memory();
  CHECK(megabytes_in_use() - at_start < 8);
}

TEST_CASE("a million steps with no tape open record nothing", "[.slow]") {
  const Variable w(ones({4, 4}));
  Tensor y = matmul(ones({1, 4}), w);
  const double before = megabytes_in_use();
  for (int i = 0; i < 1'000'000; ++i) y = matmul(y, w) / 4;
  CHECK(megabytes_in_use() - before < 1);
  CHECK(near(y, full({1, 4}, 4)));
}

TEST_CASE("a thousand short-lived threads leave memory flat", "[.slow]") {
  std::atomic<int> right = 0;
  const auto run_threads = [&](int count) {
    for (int i = 0; i < count; ++i) {
      std::jthread([&] {
        const Tensor y = nn::dense(ones({128, 300}), 300, {.kernel_initializer = init::ones()});
        right += near(min(y), 300) ? 1 : 0;
      }).join();
    }
    return resident_megabytes();
  };
  const double warm = run_threads(50);
  CHECK(run_threads(1000) - warm < 8);
  CHECK(right == 1050);
}

// With so few channels in the result, each size gets a primitive of oneDNN's.
TEST_CASE("memory stops growing over thousands of narrow convolutions", "[.slow]") {
  const Tensor filter = ones({3, 3, 16, 4});
  double halfway = 0;
  int wrong = 0;
  for (int i = 0; i < 3000; ++i) {
    const int size = i * 7919 % 3000;
    wrong += near(min(conv(ones({1, 48 + size / 50, 48 + size % 50, 16}), filter)), 144) ? 0 : 1;
    if (i == 1500) halfway = resident_megabytes();
  }
  CHECK(wrong == 0);
  CHECK(resident_megabytes() - halfway < 32);
  release_cached_memory();
  CHECK(resident_megabytes() < halfway);
}

}  // namespace reel::test
