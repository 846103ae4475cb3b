// The optimizers that are one elementwise formula.
#include <reel/optim.hpp>

#include "base/settings.hpp"
#include "ops/all.hpp"

namespace reel::optim {

using namespace detail;

Momentum::Momentum(MomentumOptions options) : Optimizer("Momentum"), options_(std::move(options)) {
  require_share("Momentum: momentum", options_.momentum);
}

void Momentum::build(const std::vector<Variable>& variables) {
  for (const Variable& variable : variables) make_slot(variable, "momentum");
}

std::vector<Operation> Momentum::update(const std::vector<Gradient>& gradients) {
  return update_by(gradients, {"momentum"}, [&](std::vector<Tensor>& state, const Tensor& g) {
    const Tensor& a = state[1] = state[1] * options_.momentum + g;
    state[0] -=
        options_.learning_rate(g.dtype()) * (options_.nesterov ? g + a * options_.momentum : a);
  });
}

RMSProp::RMSProp(RMSPropOptions options) : Optimizer("RMSProp"), options_(std::move(options)) {
  require_share("RMSProp: decay", options_.decay);
  require_share("RMSProp: momentum", options_.momentum);
}

void RMSProp::build(const std::vector<Variable>& variables) {
  for (const Variable& variable : variables) {
    make_slot(variable, "rms", 1);
    if (options_.centered) make_slot(variable, "mg");
    make_slot(variable, "momentum");
  }
}

std::vector<Operation> RMSProp::update(const std::vector<Gradient>& gradients) {
  std::vector<std::string> slots{"rms", "momentum"};
  if (options_.centered) slots.emplace_back("mg");
  return update_by(gradients, slots, [&](std::vector<Tensor>& state, const Tensor& g) {
    Tensor spread = state[1] += (square(g) - state[1]) * (1 - options_.decay);
    if (options_.centered) {
      // Rounding can put the squared mean above the mean square.
      spread = maximum(spread - square(state[3] += (g - state[3]) * (1 - options_.decay)), 0);
    }
    state[2] = state[2] * options_.momentum +
               options_.learning_rate(g.dtype()) * g / sqrt(spread + options_.epsilon);
    state[0] -= state[2];
  });
}

Adagrad::Adagrad(AdagradOptions options) : Optimizer("Adagrad"), options_(std::move(options)) {
  require_above_zero("Adagrad: initial_accumulator", options_.initial_accumulator);
}

void Adagrad::build(const std::vector<Variable>& variables) {
  for (const Variable& variable : variables) {
    make_slot(variable, "accumulator", options_.initial_accumulator);
  }
}

std::vector<Operation> Adagrad::update(const std::vector<Gradient>& gradients) {
  return update_by(gradients, {"accumulator"}, [&](std::vector<Tensor>& state, const Tensor& g) {
    state[1] += square(g);
    state[0] -= options_.learning_rate(g.dtype()) * g / sqrt(state[1]);
  });
}

Adadelta::Adadelta(AdadeltaOptions options) : Optimizer("Adadelta"), options_(std::move(options)) {
  require_share("Adadelta: rho", options_.rho);
  require_above_zero("Adadelta: epsilon", options_.epsilon);
}

void Adadelta::build(const std::vector<Variable>& variables) {
  for (const Variable& variable : variables) {
    make_slot(variable, "accum");
    make_slot(variable, "accum_update");
  }
}

std::vector<Operation> Adadelta::update(const std::vector<Gradient>& gradients) {
  return update_by(
      gradients, {"accum", "accum_update"}, [&](std::vector<Tensor>& state, const Tensor& g) {
        state[1] += (square(g) - state[1]) * (1 - options_.rho);
        const Tensor step = sqrt((state[2] + options_.epsilon) / (state[1] + options_.epsilon)) * g;
        state[2] += (square(step) - state[2]) * (1 - options_.rho);
        state[0] -= options_.learning_rate(g.dtype()) * step;
      });
}

}  // namespace reel::optim
