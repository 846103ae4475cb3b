// Variational inference, by copying a likelihood with its prior swapped for a learned normal.
#include "expect.hpp"

using namespace reel;

namespace {

void example() {
  const InteractiveSession session;
  random::seed(1);
  const Tensor observed = data::slice_input_producer({tensor({2.F})})[0];
  const prob::Normal prior(zeros({64}), 1);
  const Tensor z = prob::StochasticTensor(prior);
  const Tensor likelihood = prob::Normal(z, 1).log_prob(observed);

  const Variable centre(tensor(0.F));
  const Variable log_scale(tensor(0.F));
  const prob::Normal guess(centre + zeros({64}), exp(log_scale));
  const Tensor under_guess = copy_with_swaps({likelihood}, {{z, guess.sample()}})[0];
  const Variable steps = create_global_step();
  const Operation train =
      optim::Adam({optim::cosine_decay(steps, {0.05, 500})})
          .minimize(mean(guess.kl_divergence(prior) - under_guess), {.global_step = steps});

  session.initialize_remaining();
  data::Coordinator coordinator;
  coordinator.start_queue_runners(session);
  for (int i = 0; i < 500; ++i) session.run(train);
  coordinator.join();
  expect(close_to(session.run(guess.mean()), 1, 0.05), "the mean is the posterior's");
  expect(close_to(session.run(guess.variance()), 0.5, 0.05), "and so is the variance");

  // Annealing blends one density into another.
  const Tensor point = tensor(0.3F);
  const auto blend = [&](const Tensor&, const Tensor& i) {
    const Tensor share = cast(i + 1, float32) / 10;
    return (1 - share) * prior.log_prob(point) + share * guess.log_prob(point);
  };
  expect(close_to(session.run(foldl(blend, arange(10), zeros({64})) - guess.log_prob(point)), 0),
         "the last blend is the target");
}

}  // namespace

int main() { return status_of(example); }
