// What follows a bad value that only a kernel sees.
#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

// Those on a GPU, as they are now.
Tensors gpu_state_of(const Store& store) {
  Tensors values;
  for (const Variable& variable : store.variables()) {
    if (variable.read().device() != cpu()) values.push_back(variable.read().to(cpu()));
  }
  return values;
}

void cause_late_fault(Device device = cuda(0)) {
  gather(ones({3}).to(device), tensor({8}).to(device));
}

}  // namespace

TEST_CASE_METHOD(InStore, "no update or save follows a bad label", "[.gpu][replays]") {
  const int kind = GENERATE(0, 1, 2, 3);
  const bool is_traced = GENERATE(false, true);
  INFO("optimizer " << kind << ", traced: " << is_traced);
  std::unique_ptr<optim::Optimizer> optimizer;
  switch (kind) {
    case 0: optimizer = std::make_unique<optim::Adam>(); break;
    case 1: optimizer = std::make_unique<optim::SGD>(); break;
    case 2: optimizer = std::make_unique<optim::Momentum>(); break;
    default: optimizer = std::make_unique<optim::RMSProp>();
  }
  const DeviceScope gpu(cuda(0));
  const Variable table(noise({6, 4}, -1, 1, float32));
  const Variable weights(noise({4, 3}, -1, 1, float32));
  // Its gradient does not depend on the labels, so nothing but the guard holds it back.
  const Variable apart(noise({5}, -1, 1, float32));
  const Tensor rows = tensor({1, 4}).to(cuda(0));
  std::function<void(const Tensor&)> step = [&](const Tensor& labels) {
    Tape tape;
    const Tensor logits = matmul(gather(table, rows), weights);
    optimizer->minimize(tape,
                        sum(square(apart)) + mean(sparse_softmax_cross_entropy(logits, labels)));
  };
  if (is_traced) step = trace(step);
  const Tensor good = tensor({0, 2}).to(cuda(0));
  const Tensor bad = tensor({0, 9}).to(cuda(0));
  for (int i = 0; i < 4; ++i) step(good + 0);
  const Tensors before = gpu_state_of(store);

  const Folder folder;
  CHECK(refuses(
      [&] {
        step(bad + 0);
        step(good + 0);
        Saver().save(folder / "model");
      },
      "label 9 is not one of the 3 classes"));
  CHECK_FALSE(latest_checkpoint(folder.path()));
  const Tensors after = gpu_state_of(store);
  REQUIRE(after.size() == before.size());
  for (std::size_t i = 0; i < after.size(); ++i) CHECK(same(after[i], before[i]));

  step(good);
  CHECK_FALSE(same(gpu_state_of(store).at(0), before.at(0)));
}

TEST_CASE_METHOD(InStore, "no kind of assignment follows a fault", "[.gpu]") {
  const Tensor first = noise({9, 8});
  const Tensor other = noise({9, 8}).to(cuda(0));
  const Tensor rows = tensor({2, 5}).to(cuda(0));
  const std::function<void(const Variable&)> changes[] = {
      [&](const Variable& v) { v.assign(other); },
      [&](const Variable& v) { v.assign(transpose(reshape(other, {8, 9}))); },
      [&](const Variable& v) { v.assign_add(other); },
      [&](const Variable& v) { v.assign({3}, other(0)); },
      [&](const Variable& v) { v.scatter(rows, other(Slice{0, 2})); }};
  for (const auto& change : changes) {
    for (const Device home : {cuda(0), cpu()}) {
      for (const bool has_snapshot : {false, true}) {
        const Variable variable((first + 0).to(home));
        const Tensor snapshot = has_snapshot ? variable.read() : Tensor();
        CHECK(refuses(
            [&] {
              cause_late_fault();
              change(variable);
              synchronize();
            },
            "gather: index 8"));
        CHECK(same(variable.read().to(cpu()), first));
      }
    }
  }
  CHECK_FALSE(same(other.to(cpu()), first));
}

TEST_CASE_METHOD(InStore, "a scatter with a bad index changes no row", "[.gpu]") {
  const Variable table(zeros({4, 2}).to(cuda(0)));
  table.scatter(tensor({0, 6, 3}).to(cuda(0)), ones({3, 2}));
  CHECK(refuses([] { synchronize(); }, "scatter: index 6"));
  CHECK(near(table.read(), zeros({4, 2})));
}

TEST_CASE_METHOD(InStore, "a loop that never waits hears of a fault", "[.gpu]") {
  const Variable total(zeros({2}).to(cuda(0)));
  const Tensor one = ones({2}).to(cuda(0));
  const auto before = simulated_counts();
  for (int i = 0; i < 200; ++i) total.assign_add(one);
  if (before) CHECK(simulated_counts().value_or(*before).waits == before->waits);
  cause_late_fault();
  const auto keep_adding = [&] {
    for (int i = 0; i < 100'000; ++i) total.assign_add(one);
  };
  CHECK(refuses(keep_adding, "gather: index 8"));
  CHECK(near(total.read(), full({2}, 200)));
}

TEST_CASE_METHOD(InStore, "a fault travels with a copy to another GPU, and is thrown once",
                 "[.gpu]") {
  const Device other = cuda(gpu_count() - 1);
  const Variable total(zeros({2}).to(cuda(0)));
  CHECK(refuses(
      [&] {
        cause_late_fault(other);
        total.assign_add(ones({2}).to(other).to(cuda(0)));
        total.read().to(cpu());
      },
      "gather: index 8"));
  CHECK_NOTHROW(synchronize());
  CHECK(near(total.read(), zeros({2})));
}

}  // namespace reel::test
