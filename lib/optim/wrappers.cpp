// Optimizers that decide when another one steps.
#include <reel/control_flow.hpp>
#include <reel/optim.hpp>
#include <reel/sparse.hpp>
#include <reel/store.hpp>

#include "core/room.hpp"
#include "core/settings.hpp"
#include "ops/all.hpp"

namespace reel::optim {

using namespace detail;

Accumulated::Accumulated(std::shared_ptr<Optimizer> inner, std::int64_t count)
    : Optimizer("Accumulated"), count_(count) {
  require_above_zero("Accumulated: the count", static_cast<double>(count));
  wrap(std::move(inner));
}

void Accumulated::build(const std::vector<Variable>& variables) {
  inner().build(variables);
  if (!held_.defined()) {
    held_ = add_state("accumulated_steps", tensor(0, int64));
  }
  for (const Variable& variable : variables) {
    if (slot(variable, "sum").defined()) {
      continue;
    }
    // The step that was recorded would end a round without this one.
    if (was_recorded_) {
      fail<FailedPrecondition>(
          "Accumulated: \"{}\" is new since a step was recorded; build() with all the variables "
          "first",
          variable.name());
    }
    make_room(summed_);
    make_slot(variable, "sum");
    summed_.push_back(variable);
  }
}

std::vector<Operation> Accumulated::update(const std::vector<Gradient>& gradients) {
  was_recorded_ |= !executing_eagerly();
  std::vector<Operation> updates;
  for (const auto& [gradient, variable] : gradients) {
    const Variable& total = make_slot(variable, "sum");
    const std::optional<SparseRows> rows = sparse_rows(gradient);
    updates.emplace_back(rows ? total.scatter(rows->indices, rows->values / count_, Combine::add)
                              : total.assign_add(gradient / count_));
  }
  // All that ever had a gradient are stepped, since this call may lack one that the last had.
  const auto step_and_clear = [&] {
    std::vector<Gradient> means;
    means.reserve(summed_.size());
    for (const Variable& variable : summed_) {
      means.push_back({slot(variable, "sum"), variable});
    }
    inner().apply_gradients(means);
    for (const auto& [mean, variable] : means) {
      slot(variable, "sum").assign(zeros_like(mean));
    }
    held_.assign(0);
  };
  const ControlDependencies after(updates);
  updates.push_back(cond(held_.assign_add(1) >= count_, step_and_clear, [] {}));
  return updates;
}

LossScaled::LossScaled(std::shared_ptr<Optimizer> inner, const LossScaleOptions& options)
    : Optimizer("LossScaled"), options_(options) {
  require_above_zero("LossScaled: the initial scale", options.initial);
  require_above_zero("LossScaled: growth_steps", static_cast<double>(options.growth_steps));
  wrap(std::move(inner));
  if (Optimizer::joins_ranks()) {
    fail("LossScaled: ranks would skip different steps; write DataParallel(LossScaled(...))");
  }
}

Tensor LossScaled::loss_scale() {
  if (!scale_.defined()) {
    scale_ = add_state("current_loss_scale", tensor(options_.initial, float32));
  }
  if (!good_steps_.defined()) {
    good_steps_ = add_state("good_steps", tensor(0, int64));
  }
  return scale_;
}

void LossScaled::build(const std::vector<Variable>& variables) {
  inner().build(variables);
  if (!good_steps_.defined()) {
    loss_scale();
  }
}

std::vector<Operation> LossScaled::update(const std::vector<Gradient>& gradients) {
  Tensor finite = tensor(true);
  for (const Gradient& each : gradients) {
    const std::optional<SparseRows> rows = sparse_rows(each.gradient);
    finite = finite & all(isfinite(rows ? rows->values : each.gradient));
  }
  const Operation step = cond(finite, [&] { inner().apply_gradients(gradients); }, [] {});
  const Tensor good = where(finite, good_steps_ + 1, 0);
  const Tensor grows = (good >= options_.growth_steps) & isfinite(scale_ * 2);
  const Tensor scale = where(finite, where(grows, scale_ * 2, scale_), maximum(scale_ / 2, 1));
  return {step, scale_.assign(scale), good_steps_.assign(where(grows, 0, good))};
}

}  // namespace reel::optim
