// Optimizers' updates.
#include <reel/control_flow.hpp>
#include <reel/scope.hpp>

#include "trace/formats/tensorflow/import/rules/shared.hpp"

namespace reel::detail {
namespace {

// The inputs start with the variables. In a sparse op the indices follow the gradient.
class Step {
 public:
  Step(const Op& op, int variables, int gradient) : op_(op), gradient_(gradient) {
    const bool is_sparse = op.node().op().find("Sparse") != std::string::npos;
    if (is_sparse) rows_ = with_rank(op[gradient + 1], 1, "the indices");
    may_repeat_ = is_sparse && !op.value(gradient + 1).is_distinct;
    const Tensor order = may_repeat_ ? argsort(rows_) : Tensor();
    if (may_repeat_) rows_ = gather(rows_, order);
    for (int i = 0; i < variables; ++i) {
      state.push_back(is_sparse ? gather(current_value(op, i), rows_) : current_value(op, i));
    }
    g = shaped_as(op[gradient], state[0], "the gradient");
    if (may_repeat_) g = gather(g, order);
  }

  // By its position in the dense op.
  Tensor number(int i) const {
    return assumed(op_[rows_.defined() && i > gradient_ ? i + 1 : i], {});
  }

  // `update` changes `state`. The weight is written last, so that whatever waits for it waits for
  // all.
  Value take(FunctionRef<void()> update) {
    const std::vector<Tensor> before = state;
    update();
    if (may_repeat_) repeat(before, update);
    std::vector<Operation> others;
    for (int i = 1; i < std::ssize(state); ++i) others.emplace_back(written(i));
    const ControlDependencies after(others);
    return updated(op_, written(0));
  }

  std::vector<Tensor> state;
  Tensor g;

 private:
  // A row that is named again goes on from where its last mention left it. The rows are sorted, and
  // each pass settles one more mention of each.
  void repeat(const std::vector<Tensor>& before, FunctionRef<void()> update) {
    const Tensor places = arange(size_of(rows_));
    const Tensor earlier_mentions = places - searchsorted(rows_, rows_);
    const Tensor passes = max(earlier_mentions);
    const Tensor previous = maximum(places - 1, 0);
    const Tensor is_first = with_trailing_axes(earlier_mentions == 0, known_rank(before[0]) - 1);
    const auto pass = [&](const Tensor& count, const std::vector<Tensor>& last) {
      for (std::size_t i = 0; i < state.size(); ++i) {
        state[i] = where(is_first, before[i], gather(last[i], previous));
      }
      update();
      return std::pair(count + 1, state);
    };
    state =
        while_loop([&](const Tensor& count, const std::vector<Tensor>&) { return count < passes; },
                   pass, std::pair(tensor(0, int64), state))
            .second;
    const Tensor last_mention = searchsorted(rows_, rows_, Side::right) - 1;
    for (Tensor& each : state) each = gather(each, last_mention);
  }

  Tensor written(int i) const {
    if (!rows_.defined()) return apply(assign_op, {op_.handle(i), state[i]});
    return apply(variable_scatter_op, {op_.handle(i), rows_, state[i]}, AxisAttributes{0});
  }

  const Op& op_;
  int gradient_;
  Tensor rows_;
  bool may_repeat_;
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
  return step.take([&] {
    const Tensor beta1 = step.number(6);
    const Tensor m = step.state[1] += (step.g - step.state[1]) * (1 - beta1);
    const Tensor v = step.state[2] += (square(step.g) - step.state[2]) * (1 - step.number(7));
    step.state[0] -= (op.flag("use_nesterov") ? step.g * (1 - beta1) + m * beta1 : m) *
                     cast(rate, m.dtype()) / (sqrt(v) + step.number(8));
  });
}

Values adamax_step(const Op& op) {
  Step step(op, 3, 8);
  return step.take([&] {
    const Tensor m = step.state[1] += (step.g - step.state[1]) * (1 - step.number(5));
    const Tensor v = step.state[2] = maximum(step.state[2] * step.number(6), abs(step.g));
    step.state[0] -= step.number(4) / (1 - step.number(3)) * (m / (v + step.number(7)));
  });
}

Values momentum_step(const Op& op) {
  Step step(op, 2, 3);
  return step.take([&] {
    const Tensor velocity = step.state[1] = step.state[1] * step.number(4) + step.g;
    step.state[0] -=
        (op.flag("use_nesterov") ? step.g + velocity * step.number(4) : velocity) * step.number(2);
  });
}

Values keras_momentum_step(const Op& op) {
  Step step(op, 2, 3);
  return step.take([&] {
    const Tensor push = step.g * step.number(2);
    const Tensor velocity = step.state[1] = step.state[1] * step.number(4) - push;
    step.state[0] += op.flag("use_nesterov") ? velocity * step.number(4) - push : velocity;
  });
}

Values adagrad_step(const Op& op) {
  const bool has_epsilon = op.node().op().ends_with("V2");
  Step step(op, 2, has_epsilon ? 4 : 3);
  return step.take([&] {
    if (op.flag("update_slots", true)) step.state[1] += square(step.g);
    step.state[0] -= step.g * step.number(2) /
                     (has_epsilon ? sqrt(step.state[1]) + step.number(3) : sqrt(step.state[1]));
  });
}

Values adadelta_step(const Op& op) {
  Step step(op, 3, 6);
  return step.take([&] {
    const Tensor decay = step.number(4);
    step.state[1] = step.state[1] * decay + square(step.g) * (1 - decay);
    const Tensor change =
        sqrt(step.state[2] + step.number(5)) * rsqrt(step.state[1] + step.number(5)) * step.g;
    step.state[0] -= change * step.number(3);
    step.state[2] = step.state[2] * decay + square(change) * (1 - decay);
  });
}

// The state is the weight, if centred the mean, the mean square, and the momentum.
Values rmsprop_step(const Op& op) {
  const int count = op.node().op().find("Centered") == std::string::npos ? 3 : 4;
  Step step(op, count, count + 4);
  return step.take([&] {
    const Tensor share = 1 - step.number(count + 1);
    Tensor spread = step.state[count - 2] += (square(step.g) - step.state[count - 2]) * share;
    if (count == 4) spread -= square(step.state[1] += (step.g - step.state[1]) * share);
    Tensor& momentum = step.state[count - 1];
    momentum = momentum * step.number(count + 2) +
               step.g * step.number(count) / sqrt(spread + step.number(count + 3));
    step.state[0] -= momentum;
  });
}

Values ftrl_step(const Op& op) {
  if (op.flag("multiply_linear_by_lr")) {
    fail<Unimplemented>("it multiplies its linear term by the rate");
  }
  Step step(op, 3, 3);
  return step.take([&] {
    const auto scale_at = [&](const Tensor& squares) {
      return pow(squares, -step.number(7)) / step.number(4);
    };
    const Tensor before = scale_at(step.state[1]);
    const Tensor after = scale_at(step.state[1] += square(step.g));
    const Tensor linear = step.state[2] += step.g - (after - before) * step.state[0];
    step.state[0] =
        (clip(linear, -step.number(5), step.number(5)) - linear) / (after + step.number(6) * 2);
  });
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
