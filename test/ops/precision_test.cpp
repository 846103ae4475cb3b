// Mixed precision.
#include "support/support.hpp"

namespace reel::test {
namespace {

Tensor floats(const Shape& shape) { return noise(shape, -1, 1, float32); }

// With every kind of layer that has weights, and a branch and a loop.
Tensor mixed_network(const Tensor& images) {
  const VariableScope sharing("net", {.reuse = Reuse::automatic});
  Tensor x = nn::Conv(4, 3, {.name = "conv"})(images);
  x = max_pool(relu(nn::BatchNorm({.name = "norm"})(x, true)), 2);
  x = nn::TransformerBlock(2, 8, {.name = "block"})(reshape(x, {4, -1, 4}), false);
  nn::LSTMCell cell(4);
  x = nn::dynamic_rnn(cell, cast(x, float32)).output(Slice{}, -1);
  x = cond(sum(x) > -1e9, [&] { return nn::dense(x, 4, {.name = "branch"}); }, [&] { return x; });
  return nn::dense(x, 3, {.name = "last"});
}

}  // namespace

TEST_CASE_METHOD(InStore, "a precision scope narrows products, and keeps sums and losses wide") {
  const Tensor x = floats({3, 4});
  const Tensor w = floats({4, 4});
  const Tensor rounded = matmul(cast(x, bfloat16), cast(w, bfloat16));
  const PrecisionScope mixed(bfloat16);
  const Tensor y = matmul(x, w);
  CHECK(same(y, rounded));
  CHECK(conv(floats({1, 3, 3, 2}), floats({2, 2, 2, 1})).dtype() == bfloat16);
  CHECK((y + floats({4})).dtype() == bfloat16);
  CHECK(same(y + x, cast(y, float32) + x));
  CHECK(concat({x, y}).dtype() == float32);
  for (const Tensor& wide :
       {sum(y), mean(y, 0), softmax(y), exp(y), sparse_softmax_cross_entropy(y, tensor({0, 1, 2})),
        softmax_cross_entropy(y, x), sigmoid_cross_entropy(y, x), losses::mean_squared_error(y, y),
        batch_norm(y, ones({4}), zeros({4})).variance}) {
    CHECK(wide.dtype() == float32);
  }
  CHECK(matmul(cast(x, float64), cast(w, float64)).dtype() == float64);
  const Variable total(zeros({3, 4}));
  CHECK(same(total.assign_add(y), cast(y, float32)));
  CHECK(refuses([] { const PrecisionScope other(float16); }, "bfloat16 or float32, got float16"));
  const PrecisionScope full(float32);
  CHECK(matmul(x, w).dtype() == float32);
  CHECK(refuses([&] { return x + y; }, "different types"));
}

TEST_CASE("a gradient has the precision of its op, whatever scope is open by then") {
  restart_noise();
  const Tensor x = floats({3, 4});
  const Tensor w = floats({4, 4});
  const auto slope = [&](DType forward, DType backward) {
    Tape tape;
    tape.watch(w);
    std::optional<PrecisionScope> scope(forward);
    const Tensor loss = sum(square(cast(matmul(x, w), float32)));
    scope.emplace(backward);
    return tape.gradient(loss, w);
  };
  CHECK(same(slope(float32, bfloat16), slope(float32, float32)));
  CHECK(same(slope(bfloat16, bfloat16), slope(bfloat16, float32)));
  CHECK(near(slope(bfloat16, float32), slope(float32, float32), 3e-2));
  CHECK_FALSE(same(slope(bfloat16, float32), slope(float32, float32)));
}

TEST_CASE("a block that is recomputed in a precision scope gives the same results") {
  const Variable w(floats({8, 8}));
  const Tensor x = floats({4, 8});
  const auto results = [&](bool recomputes) {
    Tape tape;
    const PrecisionScope mixed(bfloat16);
    const auto block = [&] { return tanh(matmul(x, w)); };
    const Tensor y = recomputes ? recompute(block) : block();
    return std::pair(y, tape.gradient(mean(y), w));
  };
  CHECK(same(results(true).first, results(false).first));
  CHECK(same(results(true).second, results(false).second));
}

TEST_CASE("a trace records again in another precision, and a session ignores the scope") {
  restart_noise();
  const Tensor x = floats({4, 4});
  const auto squared = trace([](const Tensor& y) { return matmul(y, y); });
  const Tensor exact = squared(x);
  const Graph graph;
  const auto [fed, product] = [&] {
    const Scope recording = graph.as_default();
    const Tensor input = placeholder(float32, {unknown, unknown});
    return std::pair(input, attention(input, input, input));
  }();
  const Tensor attended = Session(graph).run(product, {{fed, x}});
  {
    const PrecisionScope mixed(bfloat16);
    CHECK(same(squared(x), matmul(x, x)));
    CHECK(same(Session(graph).run(product, {{fed, x}}), attended));
  }
  CHECK(same(squared(x), exact));
}

TEST_CASE("layers train in mixed precision as they do in float32, on float32 variables") {
  const bool is_traced = GENERATE(false, true);
  const auto losses_in = [&](DType operands) {
    const InStore store;
    random::seed(5);
    const Tensor images = floats({4, 6, 6, 2});
    optim::AdamW adam({.learning_rate = 0.01});
    const std::function step = [&](const Tensor& x) {
      const PrecisionScope scope(operands);
      Tape tape;
      Tensor loss = mean(sparse_softmax_cross_entropy(mixed_network(x), tensor({0, 1, 2, 0})));
      adam.minimize(tape, loss);
      return loss;
    };
    const auto run = is_traced ? decltype(step)(trace(step)) : step;
    Tensors losses(8);
    std::ranges::generate(losses, [&] { return run(images); });
    for (const Variable& variable : global_variables()) {
      CHECK(variable.dtype() == float32);
    }
    return stack(losses);
  };
  const Tensor mixed = losses_in(bfloat16);
  CHECK(near(mixed, losses_in(float32), 2e-2));
  CHECK(number(mixed(-1)) < 0.95 * number(mixed(0)));
}

}  // namespace reel::test
