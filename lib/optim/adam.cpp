#include <reel/optim.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include <reel/statistics.hpp>

#include "ops/all.hpp"
#include "ops/steps.hpp"
#include "optim/state_home.hpp"

namespace reel::optim {

using namespace detail;

namespace {

double decay_of(const Variable& variable, const WeightDecay& decay) {
  return !decay.applies_to || decay.applies_to(variable) ? decay.factor : 0;
}

}  // namespace

Adam::Adam(AdamOptions options) : Adam("Adam", std::move(options)) {}

Adam::Adam(std::string name, AdamOptions options)
    : Optimizer(std::move(name)), options_(std::move(options)) {
  for (const double beta : {options_.beta1, options_.beta2}) {
    if (std::isnan(beta) || beta < 0 || beta >= 1) {
      fail("Adam: beta1 and beta2 must be in [0, 1), got {}", beta);
    }
  }
}

void Adam::build(const std::vector<Variable>& variables) {
  const MakingState making(*this, variables.empty() ? Variable() : variables[0]);
  // The powers are float32 whatever the weights are, as in TensorFlow's checkpoints.
  if (!beta1_power_.defined()) beta1_power_ = add_state("beta1_power", tensor(options_.beta1));
  if (!beta2_power_.defined()) beta2_power_ = add_state("beta2_power", tensor(options_.beta2));
  for (const Variable& variable : variables) {
    make_slot(variable, "m");
    make_slot(variable, "v");
  }
}

std::vector<Operation> Adam::update(const std::vector<Gradient>& gradients) {
  return decay_and_update(gradients, [](const Variable&) { return Tensor(); });
}

std::vector<Operation> Adam::decay_and_update(const std::vector<Gradient>& gradients,
                                              const std::function<Tensor(const Variable&)>& kept) {
  const Tensor root_correction = sqrt(1 - beta2_power_);
  const Tensor rate = options_.learning_rate(float32) * root_correction / (1 - beta1_power_);
  const Tensor epsilon = options_.epsilon_after_correction ? root_correction * options_.epsilon
                                                           : tensor(options_.epsilon);

  std::vector<Operation> updates;
  updates.reserve(gradients.size() + 2);
  for (const auto& [gradient, variable] : gradients) {
    const DType wide = computed_as(gradient.dtype());
    const std::array scalars{cast(rate, wide), cast(epsilon, wide), kept(variable)};
    const std::array state{&variable, &make_slot(variable, "m"), &make_slot(variable, "v")};
    const auto with_scalars = [&](InputList inputs) {
      for (const Tensor& scalar : scalars) {
        if (scalar.defined()) inputs.emplace_back(scalar);
      }
      return inputs;
    };
    const AdamAttributes decays{options_.beta1, options_.beta2};
    if (wide == variable.dtype()) {
      updates.push_back(apply_update(
          apply_adam_op,
          with_scalars({handle_of(variable), handle_of(*state[1]), handle_of(*state[2]), gradient}),
          decays));
      continue;
    }
    const std::array<Tensor, 4> in{wide_weight(variable), *state[1], *state[2],
                                   cast(gradient, wide)};
    const Tensors next = apply_all({adam_step_op, with_scalars({in.begin(), in.end()}), decays});
    set_weight(variable, next[0], updates);
    for (const std::size_t i : {1, 2}) updates.emplace_back(state[i]->assign(next[i]));
  }
  advance_powers(updates);
  return updates;
}

void Adam::advance_powers(std::vector<Operation>& updates) const {
  const Tensor first = beta1_power_ * options_.beta1;
  const Tensor second = beta2_power_ * options_.beta2;
  updates.emplace_back(beta1_power_.assign(first));
  updates.emplace_back(beta2_power_.assign(second));
}

AdamW::AdamW(const AdamOptions& options, WeightDecay decay)
    : Adam("AdamW", options), rate_(options.learning_rate), decay_(std::move(decay)) {}

std::vector<Operation> AdamW::update(const std::vector<Gradient>& gradients) {
  std::map<DType, Tensor> kept;
  return decay_and_update(gradients, [&](const Variable& variable) {
    if (decay_of(variable, decay_) == 0) return Tensor();
    const DType wide = computed_as(variable.dtype());
    Tensor& share = kept[wide];
    return share.defined() ? share : share = 1 - rate_(wide) * decay_.factor;
  });
}

LAMB::LAMB(AdamOptions options, WeightDecay decay)
    : Adam("LAMB", std::move(options)), decay_(std::move(decay)) {}

std::vector<Operation> LAMB::update(const std::vector<Gradient>& gradients) {
  std::vector<Operation> updates;
  for (const auto& [gradient, variable] : gradients) {
    const DType wide = computed_as(variable.dtype());
    const auto averaged = [&, &weight = variable](const char* name, const Tensor& value,
                                                  double beta, const Variable& power) {
      const Variable& average = make_slot(weight, name);
      const Tensor moved = average * beta + value * (1 - beta);
      updates.emplace_back(average.assign(moved));
      return moved / cast(1 - power, wide);
    };
    const Tensor g = cast(gradient, wide);
    const Tensor w = wide_weight(variable);
    const Tensor m = averaged("m", g, options_.beta1, beta1_power_);
    const Tensor v = averaged("v", square(g), options_.beta2, beta2_power_);
    const Tensor step = m / (sqrt(v) + options_.epsilon) + w * decay_of(variable, decay_);
    const Tensor size = norm(w);
    const Tensor step_size = norm(step);
    const Tensor trust = where((size > 0) & (step_size > 0), size / step_size, 1);
    set_weight(variable, w - options_.learning_rate(wide) * trust * step, updates);
  }
  advance_powers(updates);
  return updates;
}

}  // namespace reel::optim
