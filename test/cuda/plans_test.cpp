// What a plan does for a GPU: epilogues, and updates inside its graph.
#include <future>

#include "cuda/on_gpu.hpp"

namespace reel::test {
namespace {

Tensor halves_on_gpu(const Shape& shape) { return noise(shape, -1, 1, bfloat16).to(cuda(0)); }

// How many graphs, and how many kernels outside of them, one call launches.
std::pair<long, long> launches_of(const std::function<void()>& call) {
  const simulator::Counts before = simulated_counts().value_or(simulator::Counts());
  call();
  const simulator::Counts after = simulated_counts().value_or(simulator::Counts{.graphs = 1});
  return {after.graphs - before.graphs, after.kernels - before.kernels};
}

}  // namespace

TEST_CASE("a GPU's product takes in its bias, residual and activation", "[.gpu][plans]") {
  restart_noise();
  const auto activation =
      GENERATE(as<Tensor (*)(const Tensor&)>(), gelu_tanh, [](const Tensor& x) { return relu(x); });
  const std::int64_t columns = GENERATE(64, 5);
  const Tensor w = halves_on_gpu({32, columns});
  const Tensor bias = halves_on_gpu({columns});
  const auto layer = [&](const Tensor& x, const Tensor& residual) {
    return activation(residual + (matmul(x, w) + bias));
  };
  const Tensor x = halves_on_gpu({2, 24, 32});
  const Tensor residual = where(arange(columns) == 1, nan, halves_on_gpu({2, 24, columns}));
  const auto traced = trace(layer);
  CHECK(near_in_scale(traced(x, residual), layer(x, residual).to(cpu()), 2e-2));
  const Names steps = steps_in(traced.explain(x, residual));
  REQUIRE(steps.size() == 1);
  CHECK(steps[0].starts_with("FusedMatMul[AddV2, AddV2, "));
}

TEST_CASE("a GPU's product of one row takes any layout and epilogue", "[.gpu][plans]") {
  restart_noise();
  const DType dtype = GENERATE(float32, bfloat16, float16);
  const bool transposed = GENERATE(false, true);
  const auto [depth, columns] = GENERATE(table<int, int>({{8, 8}, {24, 3}, {3, 24}, {1064, 72}}));
  // With gaps between the rows.
  const Tensor w =
      noise(transposed ? Shape{columns, depth + 8} : Shape{depth, columns + 8}, -1, 1, dtype)
          .to(cuda(0))(Slice{}, Slice{8, std::nullopt});
  const auto layer = [&](const Tensor& x, const Tensor& matrix, const Tensor& terms) {
    return relu(matmul(x, matrix, {.transpose_b = transposed}) + terms(0) + terms(Slice{1, 2}));
  };
  const Tensor x = noise({1, depth}, -1, 1, dtype);
  const Tensor terms = where(arange(columns) == 1, nan, noise({2, columns}, -1, 1, dtype));
  const Tensor expected = layer(x, w.to(cpu()), terms);
  const double tolerance = dtype == float32 ? 1e-5 : 2e-2;
  CHECK(near_in_scale(layer(x.to(cuda(0)), w, terms), expected, tolerance));
  CHECK(near_in_scale(trace(layer)(x.to(cuda(0)), w, terms.to(cuda(0))), expected, tolerance));
}

TEST_CASE("a GPU's attention reads a packed projection, and writes its gradient, in place",
          "[.gpu][plans]") {
  restart_noise();
  const std::int64_t length = GENERATE(5, 128);
  const auto gradient = [&](const Tensor& packed, const Tensor& weights) {
    Tape tape;
    tape.watch(packed);
    Tensors parts = split(packed, 3, -1);
    for (Tensor& part : parts) {
      part = transpose(reshape(part, {2, length, 2, 16}), {0, 2, 1, 3});
    }
    const Tensor y = attention(parts[0], parts[1], parts[2], {.causal = true});
    return tape.gradient(sum(y * weights), packed);
  };
  const Tensor packed = halves_on_gpu({2, length, 96});
  const Tensor weights = halves_on_gpu({2, 2, length, 16});
  const Tensor expected = gradient(packed.to(cpu()), weights.to(cpu()));
  const auto traced = trace(gradient);
  CHECK(near_in_scale(gradient(packed, weights), expected, 2e-2));
  CHECK(near_in_scale(traced(packed, weights), expected, 2e-2));
  CHECK_FALSE(mentions(traced.explain(packed, weights), "Concat"));
  CHECK_FALSE(mentions(traced.explain(packed, weights), "Reshape"));
}

TEST_CASE("a GPU's small products take any extents and strides", "[.gpu][plans]") {
  restart_noise();
  for (const auto [rows, depth, columns] :
       {std::array{32, 128, 48}, {17, 5, 33}, {4, 300, 8}, {36, 1028, 40}}) {
    for (const int turns : {0, 1, 2, 3}) {
      const MatmulOptions transposed{.transpose_a = turns % 2 == 1, .transpose_b = turns >= 2};
      const Tensor a =
          noise(transposed.transpose_a ? Shape{depth, 2, rows} : Shape{rows, 2, depth});
      const Tensor b =
          noise(transposed.transpose_b ? Shape{columns, depth} : Shape{depth, columns});
      const auto product = [&](DType dtype, Device device) {
        return matmul(transpose(cast(a, dtype).to(device), {1, 0, 2}), cast(b, dtype), transposed);
      };
      CAPTURE(rows, depth, columns, turns);
      CHECK(near_in_scale(product(float32, cuda(0)), cast(product(float64, cpu()), float32), 1e-5));
    }
  }
}

TEST_CASE("an LSTM's gates and their gradients each take one chain on a GPU", "[.gpu][plans]") {
  restart_noise();
  const auto [batch, units] = GENERATE(table<int, int>({{1, 3}, {3, 5}, {512, 128}}));
  const auto gradients = [](const Tensor& logits, const Tensor& c) {
    Tape tape;
    tape.watch(logits);
    const Tensors gates = split(logits, 4, 1);
    const Tensor next = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
    return tape.gradient(sum(square(sigmoid(gates[3]) * tanh(next))), logits);
  };
  const Tensor logits = noise({batch, 4 * units}, -2, 2, float32);
  const Tensor c = noise({batch, units}, -1, 1, float32);
  const auto traced = trace(gradients);
  CHECK(near_in_scale(traced(logits.to(cuda(0)), c.to(cuda(0))), gradients(logits, c), 1e-5));
  CHECK_FALSE(mentions(traced.explain(logits.to(cuda(0)), c.to(cuda(0))), "Concat"));
}

TEST_CASE("batches that are sent ahead to a GPU arrive whole and in order", "[.gpu][plans]") {
  Tensor total = zeros({1'200'003}, int32).to(cuda(0));
  for (int i = 1; i <= 3; ++i) {
    total = total * 2 + (cast(arange(total.size()), int32) * i).to(cuda(0));
  }
  CHECK(same(total.to(cpu()), cast(arange(total.size()), int32) * 11));
}

TEST_CASE("a GPU's batch norm works the mask of its ReLU out again", "[.gpu][plans]") {
  restart_noise();
  const DType dtype = GENERATE(float32, bfloat16);
  const auto gradients = [](const Tensor& x, const Tensor& scale, const Tensor& offset) {
    Tape tape;
    for (const Tensor& source : {x, scale, offset}) {
      tape.watch(source);
    }
    const Tensor y = relu(batch_norm(x, scale, offset).output);
    return tape.gradients(sum(y * sin(stop_gradient(x) * 9)), {x, scale, offset});
  };
  const Tensor x = noise({8, 16, 16, 32}, -1, 1, dtype).to(cuda(0));
  const Tensors numbers = unstack(noise({2, 32}, -1, 1, float32).to(cuda(0)));
  const Tensors expected = gradients(x, numbers[0], numbers[1]);
  const Tensors found = trace(gradients)(x, numbers[0], numbers[1]);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CHECK(near_in_scale(found[i], expected[i].to(cpu()), dtype == float32 ? 1e-5 : 2e-2));
  }
}

TEST_CASE("a GPU's convolution takes in only what fits its result", "[.gpu][plans]") {
  restart_noise();
  const Tensor x = halves_on_gpu({2, 6, 6, 8});
  const Tensor filter = halves_on_gpu({3, 3, 8, 8});
  const auto check = [&](const auto& block) {
    CHECK(near_in_scale(trace(block)(x), block(x).to(cpu()), 2e-2));
  };
  for (const Shape& shape : {Shape{2, 16, 8}, Shape{2, 2, 8, 8}, Shape{32, 8}}) {
    const Tensor residual = halves_on_gpu(shape);
    check([&](const Tensor& images) { return reshape(conv(images, filter), shape) + residual; });
  }
  const Tensor one_channel = halves_on_gpu({3, 3, 8, 1});
  const Tensor shift = noise({8}, -1, 1, float32).to(cuda(0));
  check([&](const Tensor& images) {
    return cast(cast(conv(images, one_channel), float32) + shift, bfloat16);
  });
}

TEST_CASE("Adam takes a 16-bit gradient when it cannot update in place", "[.gpu][plans]") {
  const auto trained_on = [](Device device) {
    const InStore store;
    const Variable w(noise({8, 8}, -1, 1, float32).to(device));
    optim::Adam adam({.learning_rate = 0.1});
    const auto step = trace([&](const Tensor& x) {
      Tape tape;
      const PrecisionScope mixed(bfloat16);
      Tensor loss = mean(matmul(x, w));
      adam.minimize(tape, loss);
      return loss;
    });
    // The optimizer's state starts on the host, and a profile runs step by step.
    const Tensor x = noise({4, 8}, 1, 2, float32).to(device);
    step(x);
    const Tensor snapshot = w.read();
    profile([&] { step(x); });
    return stack({snapshot, w.read()});
  };
  CHECK(near(trained_on(cuda(0)), trained_on(cpu()), 1e-3));
}

TEST_CASE("a frozen batch norm is folded into a GPU's convolution", "[.gpu][plans]") {
  restart_noise();
  const std::int64_t window = GENERATE(1, 3);
  const Tensor filter = halves_on_gpu({window, window, 16, 16});
  const Tensors numbers = unstack(noise({4, 16}, 0.5, 2, float32));
  const auto block = [&](const Tensor& x) {
    const Tensor y = conv(x, filter, {.padding = Padding::same});
    return relu(batch_norm(y, numbers[0], numbers[1], numbers[2], numbers[3]) + x);
  };
  const Tensor x =
      where(arange(6)(Slice{}, newaxis, newaxis) == 0, nan, halves_on_gpu({2, 6, 6, 16}));
  const auto traced = trace(block);
  CHECK(near_in_scale(traced(x), block(x).to(cpu()), 2e-2));
  CHECK(mentions(traced.explain(x), "FusedConv"));
  CHECK_FALSE(mentions(traced.explain(x), "Mul"));
}

TEST_CASE("updates inside a GPU's graph keep their order, and leave snapshots alone",
          "[.gpu][plans]") {
  const auto history = [](Device device) {
    const InStore store;
    const DeviceScope scope(device);
    const Variable a(noise({4, 4}, -1, 1, float32));
    const Variable b(noise({4, 4}, -1, 1, float32));
    const auto step = trace([&](const Tensor& x, const Tensor& row) {
      const Tensor before = a.read();
      a.assign(transpose(b.read()) * 0.5);
      b.assign(before);
      a.scatter(row, x(Slice{0, 1}), Combine::add);
      const Tensor between = tanh(matmul(x, a));
      a.assign_sub(between);
      b.assign(transpose(b.read()));
      return Tensors{between + before, matmul(a, b), a.read()};
    });
    Tensors seen;
    for (int i = 0; i < 8; ++i) {
      const Tensors results = step(noise({4, 4}, -1, 1, float32), tensor({i % 4}).to(device));
      seen.push_back(stack(results));
      if (i % 3 == 2) {
        seen.push_back(broadcast_to(b.read(), {3, 4, 4}));
      }
    }
    return stack(seen);
  };
  CHECK(near(history(cuda(0)), history(cpu())));
}

TEST_CASE_METHOD(InStore, "a cache that is written and then read is one graph", "[.gpu][plans]") {
  const DeviceScope on_gpu(cuda(0));
  const Variable cache(zeros({8, 4}));
  const bool uses_result = GENERATE(false, true);
  const auto step = trace([&](const Tensor& x, const Tensor& position) {
    const Tensor updated = cache.scatter(position, tanh(x));
    return sum(matmul(x, uses_result ? updated : cache.read(), {.transpose_b = true}));
  });
  const Tensor x = ones({1, 4});
  for (int i = 0; i < 8; ++i) {
    const Tensor position = tensor({i}).to(cuda(0));
    const auto launches =
        launches_of([&] { CHECK(near(step(x, position), (i + 1) * 4 * std::tanh(1))); });
    CHECK((i < 7 || launches == std::pair(1L, 0L)));
  }
}

TEST_CASE("a mixed-precision step with moving averages is one graph", "[.gpu][plans]") {
  const bool by_adam = GENERATE(false, true);
  const auto losses_on = [&](Device device) {
    const InStore store;
    random::seed(2);
    const DeviceScope scope(device);
    nn::Conv first(8, 3);
    nn::BatchNorm norm;
    nn::Dense last(3);
    optim::AdamW adam({.learning_rate = 0.01}, {.factor = 2});
    optim::Momentum momentum({.learning_rate = 0.05, .momentum = 0.9});
    const auto step = trace([&](const Tensor& x) {
      const PrecisionScope mixed(bfloat16);
      Tape tape;
      const Tensor logits = last(flatten(relu(norm(first(x), true))));
      Tensor loss = mean(sparse_softmax_cross_entropy(logits, tensor({0, 1, 2, 0})));
      by_adam ? adam.minimize(tape, loss) : momentum.minimize(tape, loss);
      return loss;
    });
    const Tensor x = noise({4, 5, 5, 2}, -1, 1, float32).to(device);
    std::vector<float> losses;
    for (int i = 0; i < 8; ++i) {
      const auto launches = launches_of([&] { losses.push_back(step(x).item<float>()); });
      // Only the optimizer's rates come by launches of their own.
      CHECK((i < 7 || device == cpu() || (launches.first == 1 && launches.second <= 3)));
    }
    return tensor(losses);
  };
  CHECK(near(losses_on(cuda(0)), losses_on(cpu()), 2e-2));
}

TEST_CASE_METHOD(InStore, "threads that update on a GPU lose none of their steps",
                 "[.gpu][plans]") {
  const Variable a(zeros({5}).to(cuda(0)));
  const Variable b(zeros({5}).to(cuda(0)));
  const auto step = trace([&](const Tensor& x) {
    a.assign_add(x * 2);
    b.assign_sub(x);
    return sum(x);
  });
  const Tensor x = ones({5}).to(cuda(0));
  std::array<std::future<void>, 3> threads;
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (int i = 0; i < 30; ++i) {
        step(x + a.read() * 0);
      }
    });
  }
  std::ranges::for_each(threads, &std::future<void>::get);
  CHECK(same(stack({a.read(), b.read()}), stack({x * 180, x * -90})));
}

}  // namespace reel::test
