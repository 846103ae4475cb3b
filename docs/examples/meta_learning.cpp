// Model-agnostic meta-learning (Finn and others, 2017) finds weights from which three steps of SGD
// on ten points fit a new sine wave. It trains them by differentiating through those steps.
#include <numbers>
#include <vector>

#include "expect.hpp"

using namespace reel;

namespace {

// The inner steps make new tensors and assign nothing, so the network takes its weights as an
// argument. Every tensor has a first axis of tasks, and so all the tasks adapt at once.
using Weights = std::vector<Tensor>;

Tensor predict(const Weights& w, const Tensor& x) {
  const Tensor first = relu(matmul(x, w[0]) + w[1]);
  const Tensor second = relu(matmul(first, w[2]) + w[3]);
  return matmul(second, w[4]) + w[5];
}

// The mean squared error of each task.
Tensor errors(const Weights& w, const Tensor& x, const Tensor& y) {
  return mean(square(predict(w, x) - y), {1, 2});
}

// Draws waves, fits a copy of `start` to ten points of each, and gives the error on ten others.
Tensor error_after(int steps, const std::vector<Variable>& start, int tasks) {
  const Tensor amplitude = random::uniform({tasks, 1, 1}, {.low = 0.1, .high = 5});
  const Tensor phase = random::uniform({tasks, 1, 1}, {.high = std::numbers::pi});
  const auto wave = [&](const Tensor& x) { return amplitude * sin(x + phase); };
  const Tensor seen = random::uniform({tasks, 10, 1}, {.low = -5, .high = 5});
  const Tensor unseen = random::uniform({tasks, 10, 1}, {.low = -5, .high = 5});

  Weights w;
  for (const Variable& shared : start) w.push_back(tile(shared, {tasks, 1, 1}));
  for (int step = 0; step < steps; ++step) {
    const Weights slopes = grad(errors)(w, seen, wave(seen));
    for (std::size_t i = 0; i < w.size(); ++i) w[i] = w[i] - 0.01 * slopes[i];
  }
  return mean(errors(w, unseen, wave(unseen)));
}

void example() {
  random::seed(1);
  const std::vector<Variable> start = {get_variable("w1", {1, 1, 32}),  Variable(zeros({1, 1, 32})),
                                       get_variable("w2", {1, 32, 32}), Variable(zeros({1, 1, 32})),
                                       get_variable("w3", {1, 32, 1}),  Variable(zeros({1, 1, 1}))};
  const auto untrained = error_after(3, start, 500).item<float>();

  optim::Adam adam({.learning_rate = 0.003});
  const auto step = trace([&] {
    Tape tape;
    adam.minimize(tape, error_after(3, start, 8), {.clip_norm = 10});
  });
  for (int i = 0; i < 2000; ++i) step();

  const auto unadapted = error_after(0, start, 500).item<float>();
  const auto adapted = error_after(3, start, 500).item<float>();
  std::printf("error after three steps: %.2f untrained, %.2f trained; %.2f with no steps\n",
              untrained, adapted, unadapted);
  expect(adapted < untrained / 2, "the trained weights adapt better than those they started as");
  expect(adapted < unadapted / 2, "and the inner steps are what fits each wave");
}

}  // namespace

int main() { return status_of(example); }
