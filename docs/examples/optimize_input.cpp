// Optimizes an input and not weights, as style transfer does.
#include "expect.hpp"

using namespace reel;

namespace {

void example() {
  const InteractiveSession session;
  const Variable pixels(zeros({3}));
  const Variable rate(tensor(3.F), {.trainable = false});
  const Tensor loss = sum(square(pixels - tensor({1.F, -1.F, 3.F})));
  const VariableScope scope("optimizer");
  const Operation step = optim::Adam({.learning_rate = rate}).minimize(loss);
  const Tensor clamped = pixels.assign(clip(pixels, -1.5, 1.5));
  expect(global_variables("optimizer").size() == 4, "Adam has four variables, in its scope");
  session.initialize({pixels, rate});
  session.initialize(global_variables("optimizer"));
  const std::size_t nodes = session.graph().size();

  session.run(step);
  expect(close_to(session.run(pixels), tensor({3.F, -3.F, 3.F})), "the first step is the rate");
  session.run(clamped);
  session.assign(rate, tensor(0.1F));
  for (int i = 0; i < 300; ++i) session.run({step, clamped});
  expect(close_to(session.run(pixels), tensor({1.F, -1.F, 1.5F})), "it gets as near as it may");
  expect(session.graph().size() == nodes, "the graph has not grown");
}

}  // namespace

int main() { return status_of(example); }
