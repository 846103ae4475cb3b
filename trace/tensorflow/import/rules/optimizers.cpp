// Optimizers' updates. A sparse one takes each row once, as TensorFlow's optimizers give them.
#include <reel/scope.hpp>

#include "trace/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

// The inputs start with the variables. In a sparse op the indices follow the gradient.
class Step {
 public:
  Step(const Op& op, int variables, int gradient) : op_(op), gradient_(gradient) {
    if (op.node().op().find("Sparse") != std::string::npos) {
      rows_ = with_rank(op[gradient + 1], 1, "the indices");
    }
    for (int i = 0; i < variables; ++i) {
      state.push_back(rows_.defined() ? gather(current_value(op, i), rows_) : current_value(op, i));
    }
    g = shaped_as(op[gradient], state[0], "the gradient");
  }

  // By its position in the dense op.
  Tensor number(int i) const {
    return assumed(op_[rows_.defined() && i > gradient_ ? i + 1 : i], {});
  }

  // The weight comes last, so that whatever waits for it waits for all.
  Value finish() const {
    std::vector<Operation> others;
    for (int i = 1; i < std::ssize(state); ++i) others.emplace_back(written(i));
    const ControlDependencies after(others);
    return updated(op_, written(0));
  }

  std::vector<Tensor> state;
  Tensor g;

 private:
  Tensor written(int i) const {
    if (!rows_.defined()) return apply(assign_op, {op_.handle(i), state[i]});
    return apply(variable_scatter_op, {op_.handle(i), rows_, state[i]}, AxisAttributes{0});
  }

  const Op& op_;
  int gradient_;
  Tensor rows_;
};

Tensor wide_number(const Op& op, int i) {
  return cast(assumed(op[i], {}), computed_as(op[i].dtype()));
}

Values descent_step(const Op& op) {
  return updated(op, apply(apply_descent_op, {op.handle(0), op[2], wide_number(op, 1)}));
}

Values adam_step(const Op& op) {
  const Tensor rate = wide_number(op, 5) * sqrt(1 - wide_number(op, 4)) / (1 - wide_number(op, 3));
  if (!op.flag("use_nesterov") && op[6].has_value() && op[7].has_value()) {
    const AdamAttributes decays{op.constant(6).item<double>(), op.constant(7).item<double>()};
    return updated(
        op,
        apply(apply_adam_op,
              {op.handle(0), op.handle(1), op.handle(2), op[9], rate, wide_number(op, 8)}, decays));
  }
  Step step(op, 3, 9);
  const Tensor beta1 = step.number(6);
  const Tensor m = step.state[1] += (step.g - step.state[1]) * (1 - beta1);
  const Tensor v = step.state[2] += (square(step.g) - step.state[2]) * (1 - step.number(7));
  step.state[0] -= (op.flag("use_nesterov") ? step.g * (1 - beta1) + m * beta1 : m) *
                   cast(rate, m.dtype()) / (sqrt(v) + step.number(8));
  return step.finish();
}

Values adamax_step(const Op& op) {
  Step step(op, 3, 8);
  const Tensor m = step.state[1] += (step.g - step.state[1]) * (1 - step.number(5));
  const Tensor v = step.state[2] = maximum(step.state[2] * step.number(6), abs(step.g));
  step.state[0] -= step.number(4) / (1 - step.number(3)) * (m / (v + step.number(7)));
  return step.finish();
}

Values momentum_step(const Op& op) {
  Step step(op, 2, 3);
  const Tensor velocity = step.state[1] = step.state[1] * step.number(4) + step.g;
  step.state[0] -=
      (op.flag("use_nesterov") ? step.g + velocity * step.number(4) : velocity) * step.number(2);
  return step.finish();
}

Values keras_momentum_step(const Op& op) {
  Step step(op, 2, 3);
  const Tensor push = step.g * step.number(2);
  const Tensor velocity = step.state[1] = step.state[1] * step.number(4) - push;
  step.state[0] += op.flag("use_nesterov") ? velocity * step.number(4) - push : velocity;
  return step.finish();
}

Values adagrad_step(const Op& op) {
  const bool has_epsilon = op.node().op().ends_with("V2");
  Step step(op, 2, has_epsilon ? 4 : 3);
  if (op.flag("update_slots", true)) step.state[1] += square(step.g);
  step.state[0] -= step.g * step.number(2) /
                   (has_epsilon ? sqrt(step.state[1]) + step.number(3) : sqrt(step.state[1]));
  return step.finish();
}

Values adadelta_step(const Op& op) {
  Step step(op, 3, 6);
  const Tensor decay = step.number(4);
  step.state[1] = step.state[1] * decay + square(step.g) * (1 - decay);
  const Tensor change =
      sqrt(step.state[2] + step.number(5)) * rsqrt(step.state[1] + step.number(5)) * step.g;
  step.state[0] -= change * step.number(3);
  step.state[2] = step.state[2] * decay + square(change) * (1 - decay);
  return step.finish();
}

// The state is the weight, if centred the mean, the mean square, and the momentum.
Values rmsprop_step(const Op& op) {
  const int count = op.node().op().find("Centered") == std::string::npos ? 3 : 4;
  Step step(op, count, count + 4);
  const Tensor share = 1 - step.number(count + 1);
  Tensor spread = step.state[count - 2] += (square(step.g) - step.state[count - 2]) * share;
  if (count == 4) spread -= square(step.state[1] += (step.g - step.state[1]) * share);
  Tensor& momentum = step.state[count - 1];
  momentum = momentum * step.number(count + 2) +
             step.g * step.number(count) / sqrt(spread + step.number(count + 3));
  step.state[0] -= momentum;
  return step.finish();
}

Values ftrl_step(const Op& op) {
  if (op.flag("multiply_linear_by_lr")) {
    fail<Unimplemented>("it multiplies its linear term by the rate");
  }
  Step step(op, 3, 3);
  const auto scale_at = [&](const Tensor& squares) {
    return pow(squares, -step.number(7)) / step.number(4);
  };
  const Tensor before = scale_at(step.state[1]);
  const Tensor after = scale_at(step.state[1] += square(step.g));
  const Tensor linear = step.state[2] += step.g - (after - before) * step.state[0];
  step.state[0] =
      (clip(linear, -step.number(5), step.number(5)) - linear) / (after + step.number(6) * 2);
  return step.finish();
}

constexpr Rule optimizer_table[] = {
    {"ApplyGradientDescent ResourceApplyGradientDescent", descent_step},
    {"ApplyAdam ResourceApplyAdam", adam_step},
    {"ApplyAdaMax ResourceApplyAdaMax", adamax_step},
    {"ApplyMomentum ResourceApplyMomentum SparseApplyMomentum ResourceSparseApplyMomentum",
     momentum_step},
    {"ResourceApplyKerasMomentum ResourceSparseApplyKerasMomentum", keras_momentum_step},
    {"ApplyAdagrad ResourceApplyAdagrad SparseApplyAdagrad ResourceSparseApplyAdagrad "
     "ApplyAdagradV2 ResourceApplyAdagradV2 SparseApplyAdagradV2 ResourceSparseApplyAdagradV2",
     adagrad_step},
    {"ApplyAdadelta ResourceApplyAdadelta SparseApplyAdadelta ResourceSparseApplyAdadelta",
     adadelta_step},
    {"ApplyRMSProp ResourceApplyRMSProp SparseApplyRMSProp ResourceSparseApplyRMSProp "
     "ApplyCenteredRMSProp ResourceApplyCenteredRMSProp SparseApplyCenteredRMSProp "
     "ResourceSparseApplyCenteredRMSProp",
     rmsprop_step},
    {"ApplyFtrl ResourceApplyFtrl SparseApplyFtrl ResourceSparseApplyFtrl", ftrl_step},
};

}  // namespace

std::span<const Rule> optimizer_rules() { return optimizer_table; }

}  // namespace reel::detail
