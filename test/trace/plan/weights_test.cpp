// What is computed from weights is kept, shared, and never stale.
#include <thread>

#include "core/body.hpp"
#include "distributed/on_ranks.hpp"
#include "scale/memory_use.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

// Uses `w` in each way whose result is kept: packed, transposed, as a filter, cast, and in ops.
Tensors uses_of(const Tensor& x, const Tensor& w) {
  const Tensor image = reshape(x, {1, 6, 8, 96});
  return {matmul(x, w), relu(matmul(x, w, {.transpose_b = true})),
          conv(image(ellipsis, Slice{0, 32}), reshape(w, {3, 3, 32, 32})), matmul(x, tanh(w) * 2),
          cast(matmul(cast(x, bfloat16), cast(w, bfloat16)), float32)};
}

struct WatchedWeights : InStore {
  // Often enough for all results to be kept, and then used.
  void check_uses() const {
    // Borrowed memory has no kept results.
    const std::vector<float> now = w.read().to_vector<float>();
    const Tensors wanted = uses_of(x, borrow(std::span(now), w.shape()));
    for (int run = 0; run < 3; ++run) {
      for (const Tensors& got : {traced(x), uses_of(x, w), in_loop(x)}) {
        for (std::size_t i = 0; i < got.size(); ++i) {
          INFO("run " << run << ", result " << i);
          CHECK(near_in_scale(got[i], wanted[i], i == 4 ? 2e-2 : 1e-5));
        }
      }
    }
  }

  void check_after(const std::function<void()>& change) const {
    check_uses();
    const Tensor before = tensor(w.read().to_vector<float>(), w.shape());
    change();
    CHECK_FALSE(near(w.read(), before, 0.1));
    check_uses();
  }

  Tensor fresh() const { return noise(w.shape(), -1, 1, float32); }

  Tensor x = noise({48, 96}, -1, 1, float32);
  Variable w{noise({96, 96}, -1, 1, float32), {.name = "w"}};
  std::function<Tensors(const Tensor&)> traced =
      trace([this](const Tensor& in) { return uses_of(in, w); });
  std::function<Tensors(const Tensor&)> in_loop = trace([this](const Tensor& in) {
    const auto pass = [&](const Tensor& item) { return uses_of(item, w)[3]; };
    Tensors all = uses_of(in, w);
    all[3] = map_fn(pass, stack({in, in}))(1);
    return all;
  });
};

}  // namespace

TEST_CASE_METHOD(WatchedWeights,
                 "the next replay and the next eager call see each change of a variable") {
  const Folder folder;
  optim::SGD sgd({.learning_rate = 1});
  optim::Adam adam({.learning_rate = 1});
  const auto replayed_update = trace([&](const Tensor& g) { adam.apply_gradients({{g, w}}); });
  const Saver saver({.variables = std::vector{w}});
  saver.save(folder / "first");
  const std::map<std::string, std::function<void()>> changes{
      {"assign", [&] { w.assign(fresh()); }},
      {"assign to a slice", [&] { w.assign({3}, 5); }},
      {"assign_add", [&] { w.assign_add(fresh()); }},
      {"scatter", [&] { w.scatter(tensor({7}), ones({1, 96}), Combine::add); }},
      {"an optimizer", [&] { sgd.apply_gradients({{fresh(), w}}); }},
      {"an optimizer with a sparse gradient",
       [&] {
         Tape tape;
         sgd.minimize(tape, sum(gather(w, tensor({2}))));
       }},
      {"a replayed optimizer", [&] { replayed_update(fresh()); }},
      {"a restore", [&] { saver.restore(folder / "first"); }},
      {"another thread", [&] { std::thread([&, step = fresh()] { w.assign_sub(step); }).join(); }},
  };
  for (int round = 0; round < 2; ++round) {
    for (const auto& [name, change] : changes) {
      INFO(name);
      check_after(change);
    }
  }
}

TEST_CASE_METHOD(WatchedWeights, "they see what a collective gives a variable", "[ranks]") {
  check_after([&] {
    w.assign_add(fresh() + distributed::rank());
    check_uses();
    distributed::broadcast_variables(std::vector{w});
  });
  CHECK(same(distributed::all_reduce(traced(x)[3], {distributed::Reduce::max}), traced(x)[3]));
  check_after([&] { w.assign(distributed::all_reduce(w * 2)); });
}

TEST_CASE_METHOD(WatchedWeights, "they see a variable that moves between devices",
                 "[.gpu][plans]") {
  for (const Device device : {cpu(), cuda(0), cuda(0)}) {
    check_after([&] {
      const DeviceScope there(device);
      w.assign_add(fresh() + w.read() * 0);
    });
    CHECK(w.read().device() == device);
  }
}

TEST_CASE_METHOD(InStore, "a replay beside a thread that updates sees one whole value",
                 "[threads]") {
  const Variable w(zeros({96, 96}));
  const auto both = trace([&](const Tensor& x) {
    const Tensor read = w.read();
    return stack({matmul(x, read), matmul(x, read * 2) / 2});
  });
  std::thread updater([&] {
    for (int i = 0; i < 300; ++i) w.assign_add(ones({96, 96}));
  });
  for (double last = 0; last < 300 * 96;) {
    const Tensor y = both(ones({48, 96}));
    const double now = number(min(y));
    if (now < last || now != number(max(y))) {
      FAIL_CHECK("got " << y << " after " << last);
      break;
    }
    last = now;
  }
  updater.join();
}

TEST_CASE_METHOD(InGraph, "each session has the results of its own weights") {
  const Tensor x = placeholder(float32, {1, 8});
  const Variable w(ones({8, 8}));
  const Tensor y = sum(matmul(x, w * 2));
  const Session other(graph);
  session.initialize_remaining();
  other.run(w.assign(zeros({8, 8})));
  for (int run = 0; run < 2; ++run) {
    CHECK(number(session.run(y, {{x, ones({1, 8})}})) == 128);
    CHECK(number(other.run(y, {{x, ones({1, 8})}})) == 0);
    CHECK(number(session.run(y, {{x, ones({1, 8})}, {w, full({8, 8}, 2.F)}})) == 256);
  }
}

TEST_CASE_METHOD(InStore, "a GPU that runs out of memory drops what was kept", "[.gpu][cached]") {
  const Variable w(ones({128, 128}).to(cuda(0)));
  cast(w, bfloat16);
  const Tensor kept = cast(w, bfloat16);
  const auto is_kept = [&] {
    return detail::body(cast(w, bfloat16)).data == detail::body(kept).data;
  };
  CHECK(is_kept());
  const DeviceScope there(cuda(0));
  CHECK(refuses<ResourceExhausted>([] { ones({1 << 20, 1 << 20}); }, "on cuda:0"));
  CHECK_FALSE(is_kept());
}

TEST_CASE_METHOD(InStore, "an error among the weights names its own op") {
  const Variable w(ones({8, 8}));
  const auto picked =
      trace([&](const Tensor& x) { return matmul(x, gather(w, tensor({1, 9})) * 2); });
  CHECK(refuses([&] { picked(ones({1, 2})); }, "gather: index 9"));
}

TEST_CASE_METHOD(InStore, "results that differ only in a number are kept apart") {
  const Variable w(ones({8, 8}));
  const auto scaled =
      trace([&](const Tensor& x, double factor) { return sum(matmul(x, w * factor)); });
  for (const double factor : {2, 3, 2, 3})
    CHECK(number(scaled(ones({1, 8}), factor)) == 64 * factor);
}

TEST_CASE_METHOD(InStore, "kept results that become a variable's next values do not pile up") {
  const Tensor initial = ones({128, 128});
  const Variable w(initial);
  const auto step = trace([&](const Tensor& x) {
    const Tensor next = w + 1;
    return std::pair(next, matmul(x, next));
  });
  w.assign(step(ones({2, 128})).first);
  const double before = megabytes_in_use();
  for (int i = 0; i < 200; ++i) w.assign(step(ones({2, 128})).first);
  CHECK(megabytes_in_use() < before + 2);
  CHECK(same(w.read(), initial + 201));
}

TEST_CASE("a recording copies the borrowed memory that it captures") {
  std::vector<float> numbers(96 * 96, 1);
  numbers[0] = 2;
  const Tensor w = borrow(std::span<const float>(numbers), {96, 96});
  const auto product = trace([&](const Tensor& x) { return sum(matmul(x, w)); });
  const double first = number(product(ones({48, 96})));
  numbers[1] = 5;
  CHECK(number(product(ones({48, 96}))) == first);
}

TEST_CASE_METHOD(InStore, "plans for many lengths share the weights, and are bounded") {
  const Variable w(noise({1024, 1024}, -1, 1, float32));
  const auto layer = trace([&](const Tensor& x) { return matmul(x, w) + matmul(x, tanh(w)); });
  for (int run = 0; run < 3; ++run) layer(ones({40, 1024}));
  const double before = megabytes_in_use();
  for (int length = 20; length < 60; ++length) {
    for (int run = 0; run < 2; ++run) layer(ones({length, 1024}));
  }
  CHECK(megabytes_in_use() < before + 3);
}

}  // namespace reel::test
