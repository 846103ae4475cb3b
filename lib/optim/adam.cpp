#include <reel/optim.hpp>

#include <cmath>

#include "ops/all.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"

namespace reel::optim {

using namespace detail;

Adam::Adam(AdamOptions options) : Optimizer("Adam"), options_(std::move(options)) {
  for (const double beta : {options_.beta1, options_.beta2}) {
    if (std::isnan(beta) || beta < 0 || beta >= 1) {
      fail("Adam: beta1 and beta2 must be in [0, 1), got {}", beta);
    }
  }
}

void Adam::build(const std::vector<Variable>& variables) {
  if (!beta1_power_.defined()) {
    // The powers are float32 whatever the weights are, as in TensorFlow's checkpoints.
    beta1_power_ = add_state("beta1_power", tensor(options_.beta1));
    beta2_power_ = add_state("beta2_power", tensor(options_.beta2));
  }
  for (const Variable& variable : variables) {
    slot(variable, "m");
    slot(variable, "v");
  }
}

std::vector<Operation> Adam::update(const std::vector<Gradient>& gradients) {
  const Tensor root_correction = sqrt(1 - beta2_power_);
  const Tensor rate = options_.learning_rate(float32) * root_correction / (1 - beta1_power_);
  const Tensor epsilon = options_.epsilon_after_correction ? root_correction * options_.epsilon
                                                           : tensor(options_.epsilon);

  std::vector<Operation> updates;
  updates.reserve(gradients.size() + 2);
  for (const auto& [gradient, variable] : gradients) {
    const DType wide = computed_as(gradient.dtype());
    updates.emplace_back(
        apply(apply_adam_op,
              {handle_of(variable), handle_of(slot(variable, "m")), handle_of(slot(variable, "v")),
               gradient, cast(rate, wide), cast(epsilon, wide)},
              AdamAttributes{options_.beta1, options_.beta2}));
  }
  updates.emplace_back(beta1_power_.assign(beta1_power_ * options_.beta1));
  updates.emplace_back(beta2_power_.assign(beta2_power_ * options_.beta2));
  return updates;
}

}  // namespace reel::optim
