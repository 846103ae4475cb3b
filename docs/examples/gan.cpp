// A Wasserstein GAN with a gradient penalty (Gulrajani and others, 2017) learns to draw a ring.
// The penalty holds a gradient, so each step of the critic differentiates twice.
#include <functional>
#include <numbers>

#include "expect.hpp"

using namespace reel;
using std::numbers::pi;

namespace {

constexpr int batch = 64;
constexpr double radius = 2;

Tensor ring() {
  const Tensor angle = random::uniform({batch}, {.high = 2 * pi});
  return radius * stack({cos(angle), sin(angle)}, 1) + random::normal({batch, 2}, {.stddev = 0.05});
}

nn::Sequential network(int outputs) {
  return nn::Sequential(nn::Dense(32), relu, nn::Dense(32), relu, nn::Dense(outputs));
}

void example() {
  random::seed(1);
  nn::Sequential generator = network(2);
  nn::Sequential critic = network(1);
  const auto draw = [&](int count) { return generator(random::normal({count, 8})); };

  const Variable steps = create_global_step();
  const optim::AdamOptions options{
      .learning_rate = optim::cosine_decay(steps, {.initial = 0.005, .steps = 1000}),
      .beta1 = 0.5,
      .beta2 = 0.9};
  optim::Adam generator_adam(options);
  optim::Adam critic_adam(options);

  // The critic scores real points above fakes, with a slope near 1 on the lines between them.
  const auto train_critic = [&] {
    const Tensor real = ring();
    const Tensor fake = draw(batch);  // Made before the tape opens, so only the critic is stepped.
    const Tensor between = real + random::uniform({batch, 1}) * (fake - real);
    Tape tape;
    const Tensor slope = grad(std::ref(critic))(between);
    const Tensor penalty = mean(square(norm(slope, 1) - 1));
    critic_adam.minimize(tape, mean(critic(fake)) - mean(critic(real)) + 0.1 * penalty);
  };
  const auto train_generator = [&] {
    Tape tape;
    const Tensor loss = -mean(critic(draw(batch)));
    generator_adam.minimize(tape, loss,
                            {.variables = generator.trainable_variables(), .global_step = steps});
  };
  const auto step = trace([&] {
    for (int i = 0; i < 5; ++i) train_critic();
    train_generator();
  });

  const auto distance = [](const Tensor& points) {
    return mean(abs(norm(points, 1) - radius)).item<float>();
  };
  const float before = distance(draw(2000));
  for (int i = 0; i < 1000; ++i) step();
  const Tensor points = draw(2000);
  const float after = distance(points);
  std::printf("mean distance from the ring: %.2f before, %.2f after\n", before, after);
  expect(after < 0.4F, "the points lie near the ring");

  // A collapsed generator would leave some of the eight sectors empty. Each is due 250 points.
  const Tensor angle = arctan2(points(Slice{}, 1), points(Slice{}, 0));
  const Tensor counts = histogram(angle, {.bins = 8, .low = -pi, .high = pi});
  std::printf("points in each sector: %s\n", to_string(counts).c_str());
  expect(min(counts).item<int>() > 100, "and all the way round it");
}

}  // namespace

int main() { return status_of(example); }
