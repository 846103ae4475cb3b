// A physics-informed network (Raissi and others, 2019) solves the heat equation u_t = k u_xx for x
// and t in [0, 1]. The rod starts at sin(pi x), and its ends are held at 0. The loss holds
// derivatives by the inputs, and the network never sees the solution.
#include <numbers>

#include "expect.hpp"

using namespace reel;
using std::numbers::pi;

namespace {

constexpr double diffusivity = 0.1;

Tensor exact(const Tensor& x, const Tensor& t) {
  return sin(pi * x) * exp(-diffusivity * pi * pi * t);
}

void example() {
  random::seed(1);
  nn::Sequential net(nn::Dense(20), tanh, nn::Dense(20), tanh, nn::Dense(1));
  const auto u = [&](const Tensor& x, const Tensor& t) {
    const Tensor centred = 2 * stack({x, t}, -1) - 1;
    return squeeze(net(centred), -1);
  };

  // `grad` differentiates the sum of a result by the first argument. Points do not affect each
  // other, so that is the derivative at each point.
  const auto u_xx = grad(grad(u));
  const auto u_t = [&](const Tensor& x, const Tensor& t) {
    return grad([&](const Tensor& time) { return u(x, time); })(t);
  };

  const Variable steps = create_global_step();
  optim::Adam adam({.learning_rate = optim::cosine_decay(steps, {.initial = 0.02, .steps = 2000})});
  const auto step = trace([&] {
    const Tensor x = random::uniform({64});
    const Tensor t = random::uniform({64});
    Tape tape;
    const Tensor equation = mean(square(u_t(x, t) - diffusivity * u_xx(x, t)));
    const Tensor start = mean(square(u(x, zeros_like(t)) - sin(pi * x)));
    const Tensor ends = mean(square(u(round(x), t)));  // Rounding picks the nearer end.
    adam.minimize(tape, equation + start + ends, {.global_step = steps});
  });
  for (int i = 0; i < 2000; ++i) step();

  const Tensor x = broadcast_to(linspace(0, 1, 41), {41, 41});
  const Tensor t = transpose(x);
  std::printf("largest error: %.4f\n", max(abs(u(x, t) - exact(x, t))).item<float>());
  expect(close_to(u(x, t), exact(x, t), 0.05), "the network matches the exact solution");
}

}  // namespace

int main() { return status_of(example); }
