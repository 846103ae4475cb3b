// Whole training steps on a GPU.
#include "cuda/on_gpu.hpp"
#include "optim/optimizers.hpp"

namespace reel::test {
namespace {

using Network = Tensor (*)(const Tensor& x);

Tensor small_cnn(const Tensor& x) {
  const Tensor filter = get_variable("filter", {3, 3, 2, 4});
  const Tensor gains = get_variable("gains", {4}, {.initializer = init::ones()});
  const Tensor y =
      batch_norm(conv(reshape(x, {4, 4, 4, 2}), filter, {.padding = Padding::same}), gains, gains)
          .output;
  return nn::dense(nn::dropout(flatten(max_pool(relu(y), 2)), 0.25, true), 3, {.name = "last"});
}

Tensor small_lstm(const Tensor& x) {
  const Tensor kernel = get_variable("kernel", {13, 20});
  Tensor h = zeros({4, 5});
  Tensor c = h;
  for (const Tensor& step : unstack(reshape(x, {4, 4, 8}), 1)) {
    const Tensors gates = split(matmul(concat({step, h}, 1), kernel), 4, 1);
    c = sigmoid(gates[0]) * c + sigmoid(gates[1]) * tanh(gates[2]);
    h = sigmoid(gates[3]) * tanh(c);
  }
  return nn::dense(h, 3, {.name = "last"});
}

Tensor small_transformer(const Tensor& x) {
  const Tensor gains = get_variable("gains", {8}, {.initializer = init::ones()});
  Tensor y = gather(get_variable("table", {5, 8}), cast(abs(x(Slice{}, Slice{0, 6})) * 4.9, int32));
  const Tensors parts =
      split(matmul(layer_norm(y, gains, gains), get_variable("mix", {8, 24})), 3, -1);
  y += attention(parts[0], parts[1], parts[2], {.causal = true});
  return nn::dense(mean(gelu_tanh(y), 1), 3, {.name = "last"});
}

struct Trainer {
  explicit Trainer(Network network)
      : step([network, adam = optim::Adam({.learning_rate = 0.01})](const Tensor& x) mutable {
          const VariableScope sharing("net", {.reuse = Reuse::automatic});
          Tape tape;
          Tensor loss = mean(sparse_softmax_cross_entropy(network(x), tensor({0, 1, 2, 0})));
          adam.minimize(tape, loss);
          return loss;
        }) {
    random::seed(3);
  }

  InStore store;
  std::function<Tensor(const Tensor&)> step;
};

}  // namespace

TEST_CASE("training on a GPU follows the host's, with no wait inside a step", "[.gpu][replays]") {
  const Network network = GENERATE(as<Network>(), small_cnn, small_lstm, small_transformer);
  const bool is_traced = GENERATE(false, true);
  const bool by_scope = GENERATE(false, true);
  INFO("traced: " << is_traced << ", by a scope: " << by_scope);
  constexpr int steps = 12;
  std::optional<simulator::Counts> before_last;
  const auto losses_on = [&](Device device) {
    Trainer trainer(network);
    const Tensor x = noise({4, 32}, -1, 1, float32);
    const DeviceScope scope = by_scope ? DeviceScope(device) : DeviceScope(std::nullopt);
    const auto step = is_traced ? decltype(trainer.step)(trace(trainer.step)) : trainer.step;
    std::vector<float> losses;
    for (int i = 0; i < steps; ++i) {
      before_last = simulated_counts();
      losses.push_back(step(by_scope ? x : x.to(device)).item<float>());
    }
    for (const Variable& variable : trainable_variables()) {
      CHECK(variable.read().device() == device);
    }
    return tensor(losses);
  };
  const Tensor wanted = losses_on(cpu());
  CHECK(near(losses_on(cuda(0)), wanted, 2e-4));
  CHECK(number(wanted(-1)) < number(wanted(0)));

  const auto after = simulated_counts();
  if (!after || !before_last) {
    return;
  }
  CHECK(after->waits - before_last->waits == 3);  // for the loss, and for any error with it
  CHECK(after->allocations == before_last->allocations);
  if (!is_traced) {
    return;
  }
  CHECK(after->graphs - before_last->graphs == 1);
  CHECK(after->kernels - before_last->kernels <= 2);  // which bring the rates from the host
}

TEST_CASE("a replayed step on a GPU that fails after its updates changes nothing",
          "[.gpu][replays]") {
  for (const MakeOptimizer& make : all_optimizers()) {
    const InStore in_store;
    const DeviceScope gpu(cuda(0));
    bool fails = false;
    const CustomOp trap{.name = "trap", .kernel = [&](const Tensors& in) {
                          if (fails) throw Cancelled("trapped");
                          return in[0];
                        }};
    const Variable table(ones({6, 2}));
    const Variable plain(ones({4}));
    const Variable last(ones({2}), {.constraint = [&](const Tensor& x) { return trap({x}); }});
    const auto optimizer = make();
    const auto step = trace([&] {
      Tape tape;
      optimizer->minimize(tape, sum(plain) + sum(gather(table, tensor({5, 2, 5}))) + sum(last));
    });
    for (int i = 0; i < 3; ++i) step();
    const Tensors before = values_in(in_store.store);
    fails = true;
    CHECK(refuses<Cancelled>(step, "trapped"));
    CHECK(all_same(values_in(in_store.store), before));
  }
}

TEST_CASE("a replayed step is whole or nothing wherever a GPU's memory runs out",
          "[.gpu][replays]") {
  long* const left = of_simulator<long>("reel_allocations_left");
  if (left == nullptr) return;
  for (const MakeOptimizer& make : all_optimizers()) {
    const InStore in_store;
    const DeviceScope gpu(cuda(0));
    const Variable kernel(ones({300, 40}));
    const Variable bias(ones({3000}));
    const auto optimizer = make();
    const auto step = trace([&] {
      Tape tape;
      optimizer->minimize(tape, mean(square(kernel)) + mean(square(bias)));
    });
    for (int i = 0; i < 3; ++i) step();
    const std::vector<Variable> all = in_store.store.variables();
    const Tensors before = values_in(in_store.store);
    step();
    const Tensors after = values_in(in_store.store);
    long allowed = 0;
    for (bool has_failed = true; has_failed; ++allowed) {
      for (std::size_t i = 0; i < all.size(); ++i) all[i].assign(before[i]);
      release_cached_memory();
      *left = allowed;
      has_failed = static_cast<bool>(refuses<ResourceExhausted>(step, ""));
      *left = -1;
      CHECK(all_same(values_in(in_store.store), has_failed ? before : after));
    }
    CHECK(allowed > 1);
  }
}

}  // namespace reel::test
