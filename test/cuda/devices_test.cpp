// Where tensors live, and what becomes of memory and errors.
#include <future>

#include "cuda/on_gpu.hpp"

namespace reel::test {

TEST_CASE("ops run where their inputs are, or where a scope says", "[.gpu]") {
  const Tensor x = tensor({1.F, 2.F}).to(cuda(0));
  CHECK((ones({2}) + x).device() == cuda(0));
  CHECK((x > 1).device() == cuda(0));
  CHECK(zeros_like(x).device() == cuda(0));
  CHECK(shape_of(x).device() == cpu());
  CHECK(to_string(x * 2) == to_string(tensor({2.F, 4.F})));
  CHECK(refuses([&] { x.data<float>(); }, "use to(cpu())"));
  CHECK(refuses([&] { x.to(cuda(gpu_count())); }, "the driver shows"));

  const auto doubled = trace([](const Tensor& y) { return y * 2; });
  CHECK(doubled(ones({2})).device() == cpu());
  CHECK(doubled(x).device() == cuda(0));
  const DeviceScope gpu("cuda:0");
  CHECK(zeros({3}).device() == cuda(0));
  CHECK(doubled(tensor({1.F, 2.F})).device() == cuda(0));
  CHECK((arange(3) + 1).device() == cpu());
  CHECK((tensor(1.F) + 1).device() == cpu());
  const DeviceScope host("/cpu:0");
  CHECK((x + 1).device() == cpu());
}

TEST_CASE("a gradient comes back to its source's device", "[.gpu]") {
  const Tensor x = tensor({1.F, 2.F});
  Tape tape;
  tape.watch(x);
  const Tensor slope = tape.gradient(sum(square(x.to(cuda(0)))), x);
  CHECK(slope.device() == cpu());
  CHECK(same(slope, x * 2));
}

TEST_CASE("a graph's nodes run on the devices that they name", "[.gpu]") {
  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor x = placeholder(float32, {2});
  const auto doubled_on = [](const std::string& device, const Tensor& y) {
    const DeviceScope scope(device);
    return y * 2;
  };
  const Tensor first = doubled_on("/gpu:0", x);
  const Tensor last =
      doubled_on("/gpu:" + std::to_string(gpu_count() - 1), doubled_on("/cpu:0", first)) + first;
  const Tensors results = Session(graph).run(Tensors{first, last}, {{x, ones({2})}});
  CHECK(results[0].device() == cuda(0));
  CHECK(results[1].device() == cuda(gpu_count() - 1));
  CHECK(same(results[1], full({2}, 10.F)));
  CHECK(Session(graph).devices().at(1) == "/device:GPU:0");
  CHECK(Session(graph, {.soft_placement = true, .max_gpus = 0})
            .run(last, {{x, ones({2})}})
            .device() == cpu());
  CHECK(refuses([&] { Session(graph, {.max_gpus = 0}).run(first, {{x, ones({2})}}); },
                "is to run on /device:GPU:0"));
}

TEST_CASE_METHOD(InStore, "a GPU's variables are saved, and stay there when they are restored",
                 "[.gpu]") {
  const Variable w(tensor({1.F, 2.F}));
  w.assign_add(ones({2}).to(cuda(0)));
  CHECK(w.read().device() == cuda(0));
  const Folder folder;
  const auto path = Saver().save(folder / "model");
  w.assign(zeros({2}));
  Saver().restore(path);
  CHECK(w.read().device() == cuda(0));
  CHECK(same(w, tensor({2.F, 3.F})));
}

TEST_CASE("a plan follows a variable that has moved", "[.gpu]") {
  const Variable w(ones({2}));
  const auto scaled = trace([&](const Tensor& x) { return x * w; });
  CHECK(scaled(ones({2})).device() == cpu());
  w.assign(full({2}, 3.F).to(cuda(0)));
  CHECK(same(scaled(ones({2})), full({2}, 3.F)));
  CHECK(scaled(ones({2})).device() == cuda(0));
}

TEST_CASE("the memory of captured graphs can be handed back too", "[.gpu][cached]") {
  const Tensor x = noise({2, 64, 4}, -1, 1, float32).to(cuda(0));
  const auto attend = [](const Tensor& y) { return softmax(attention(y, y, y)); };
  const Tensor wanted = attend(x);
  const auto traced = trace(attend);
  for (int round = 0; round < 2; ++round) {
    release_cached_memory();
    const simulator::Counts before = simulated_counts().value_or(simulator::Counts());
    for (int i = 0; i < 3; ++i) {
      CHECK(same(traced(x), wanted));
    }
    release_cached_memory();
    if (const auto after = simulated_counts()) {
      CHECK(after->graphs > before.graphs);
      CHECK(after->bytes == before.bytes);
    }
  }
}

TEST_CASE("a bad value is reported by the next read, and the GPU goes on", "[.gpu]") {
  const Tensor x = arange(0.F, 5.F).to(cuda(0));
  const Tensor bad = tensor({1, 7}).to(cuda(0));
  const auto late = [](const std::function<Tensor()>& compute, std::string_view message) {
    return refuses([&] { (compute() + 1).to_vector<double>(); }, message);
  };
  CHECK(late([&] { return gather(x, bad); }, "gather: index 7 is out of range for an extent of 5"));
  CHECK(late([&] { return scatter(x, bad, ones({2}), Combine::add); }, "scatter: index 7"));
  CHECK(late([&] { return sparse_softmax_cross_entropy(stack({x, x}), bad); },
             "label 7 is not one of the 5 classes"));
  CHECK(late([&] { return floor_divide(bad, bad - 1); }, "integer division by zero"));
  CHECK(late([&] { return pow(bad, -bad); }, "cannot be raised to the power"));
  CHECK(refuses(
      [&] {
        gather(x, bad);
        synchronize();
      },
      "in an earlier op on cuda:0"));
  CHECK(number(sum(x)) == 10);
}

TEST_CASE("memory that is reused while a GPU lags behind corrupts nothing", "[.gpu]") {
  const Device other = cuda(gpu_count() - 1);
  const auto host = std::make_shared<std::vector<float>>(5000);
  Tensors kept;
  for (int i = 0; i < 300; ++i) {
    std::ranges::fill(*host, static_cast<float>(i));
    const Tensor uploaded = borrow(std::span<const float>(*host), {5000}, host).to(cuda(0));
    kept.push_back(((uploaded + 1).to(other) * 2)(Slice{.step = 1000}));
  }
  CHECK(same(min(stack(kept), 1), arange(2.F, 602.F, 2.F)));
  CHECK(same(max(stack(kept), 1), arange(2.F, 602.F, 2.F)));

  const Tensor large = arange(3'000'000);
  CHECK(all(large.to(cuda(0)).to(cpu()) == large).item<bool>());
}

TEST_CASE("a GPU's memory is taken as needed and handed back, and running out is an error",
          "[.gpu][cached]") {
  const DeviceScope scope(cuda(0));
  release_cached_memory();
  const auto before = simulated_counts();
  ones({1 << 20});
  CHECK(cached_memory(cuda(0)) >= 4 << 20);
  release_cached_memory();
  CHECK(cached_memory(cuda(0)) == 0);
  if (before) {
    CHECK(simulated_counts().value_or(simulator::Counts()).bytes == before->bytes);
  }
  CHECK(refuses<ResourceExhausted>([] { ones({1 << 20, 1 << 20}); }, "on cuda:0"));
  CHECK(number(sum(ones({3}))) == 3);
}

TEST_CASE("threads share a GPU, and a traced function on it", "[.gpu][replays]") {
  const Tensor w = noise({8, 8}).to(cuda(0));
  const auto layer = [&](const Tensor& x) { return sum(matmul(softmax(matmul(x, w)), w), 0); };
  const auto traced = trace(layer);
  const auto agrees = [&](int thread) {
    bool equal = true;
    for (int i = 0; i < 20; ++i) {
      const Tensor x = full({4, 8}, 0.01 * (i + 20 * thread), float64).to(cuda(0));
      equal = equal && all(traced(x) == layer(x)).item<bool>();
    }
    return equal;
  };
  std::array<std::future<bool>, 3> threads;
  for (int i = 0; i < 3; ++i) {
    threads[i] = std::async(std::launch::async, agrees, i);
  }
  for (auto& thread : threads) {
    CHECK(thread.get());
  }
}

namespace {

// Only runs that are meant for one GPU open it before main.
// NOLINTBEGIN(concurrency-mt-unsafe)
const bool opens_gpu_early = std::getenv("REEL_CUDA_PLUGIN") != nullptr &&
                             std::getenv("REEL_TEST_RANKS_ON_GPUS") == nullptr && gpu_count() > 0;
// NOLINTEND(concurrency-mt-unsafe)
const Tensor on_gpu_before_main = opens_gpu_early ? ones({2}).to(cuda(0)) * 2 : Tensor();

}  // namespace

TEST_CASE("tensors and sessions on a GPU can be made before main and destroyed after it",
          "[.gpu]") {
  if (opens_gpu_early) {
    CHECK(same(on_gpu_before_main, full({2}, 2.F)));
  }
  thread_local const Tensor of_thread = ones({2}).to(cuda(0));
  static const Graph graph;
  static const Session session(graph, {.device = cuda(0)});
  const Scope recording = graph.as_default();
  const Tensor x = placeholder(float32, {2});
  const Tensor y = softmax(x) * Variable(ones({2}));
  session.initialize_remaining();
  for (int run = 0; run < 3; ++run) {
    CHECK(near(session.run(y, {{x, of_thread}}), full({2}, 0.5F)));
  }
}

TEST_CASE("a device scope does not reach another thread, and ends with an exception", "[.gpu]") {
  const auto is_on_host = [] { return (ones({2}) + 1).device() == cpu(); };
  CHECK(refuses(
      [&] {
        const DeviceScope gpu(cuda(0));
        CHECK_FALSE(is_on_host());
        CHECK(std::async(std::launch::async, is_on_host).get());
        throw InvalidArgument("stop");
      },
      "stop"));
  CHECK(is_on_host());
}

TEST_CASE("fused kernels are unloaded once no plan needs them", "[.gpu][replays]") {
  const Tensor x = ones({11}).to(cuda(0));
  const auto loaded_after_release = [] {
    release_cached_memory();
    return simulated_counts().value_or(simulator::Counts()).libraries;
  };
  const long before = loaded_after_release();
  {
    const auto fused = trace([](const Tensor& t) { return abs(t - 3) * t; });
    for (int run = 0; run < 4; ++run) {
      CHECK(near(fused(x), full({11}, 2)));
      CHECK(loaded_after_release() == before + (simulated_counts() ? 1 : 0));
    }
  }
  CHECK(loaded_after_release() == before);
}

}  // namespace reel::test
