// Loss scaling.
#include <reel/control_flow.hpp>
#include <reel/optim.hpp>
#include <reel/sparse.hpp>

#include "base/settings.hpp"
#include "ops/all.hpp"
#include "optim/state_home.hpp"

namespace reel::optim {

using namespace detail;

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
  const MakingState making(*this, {});
  if (!scale_.defined()) {
    scale_ = add_state("current_loss_scale", tensor(options_.initial, float32));
  }
  if (!good_steps_.defined()) {
    good_steps_ = add_state("good_steps", tensor(0, int64));
  }
  return scale_;
}

void LossScaled::build(const std::vector<Variable>& variables) {
  const MakingState making(*this, variables.empty() ? Variable() : variables[0]);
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
