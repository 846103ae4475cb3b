// Fits two normalizing flows to points on a parabola.
#include "expect.hpp"

using namespace reel;

namespace {

template <class Flow>
void fit(const std::string& name, const Flow& flow) {
  const Tensor noise = random::normal({256, 2});
  const Tensor points =
      stack({noise(ellipsis, 0), square(noise(ellipsis, 0)) + 0.3 * noise(ellipsis, 1)}, 1);
  const prob::Transformed model(prob::DiagonalNormal(zeros({2}), 1), flow);
  optim::Adam adam({.learning_rate = 0.01});
  const auto step = trace([&](const Tensor& batch) {
    Tape tape;
    const Tensor loss = -mean(model.log_prob(batch));
    adam.minimize(tape, loss);
    return -loss;
  });
  const auto first = step(points).template item<float>();
  const std::size_t variables = global_variables().size();
  for (int i = 0; i < 200; ++i) step(points);
  expect(step(points).template item<float>() > first + 1, name + ": the likelihood rises");

  const auto [y, log_det] = flow.forward_with_log_det(noise);
  const auto [x, inverse_log_det] = flow.inverse_with_log_det(y);
  expect(close_to(x, noise, 1e-3), name + ": the inverse gives the input back");
  expect(close_to(log_det + inverse_log_det, 0, 1e-3), name + ": the log-determinants cancel");
  expect(global_variables().size() == variables, name + ": calls add no variables");
}

void example() {
  const Scope store = Store().as_default();
  random::seed(1);
  fit("RealNVP", prob::RealNVP(1, prob::coupling_network({32, 32})));
  fit("autoregressive", prob::MaskedAutoregressiveFlow(prob::autoregressive_network({32, 32})));
}

}  // namespace

int main() { return status_of(example); }
