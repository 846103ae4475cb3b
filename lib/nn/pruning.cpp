#include <reel/pruning.hpp>

#include <algorithm>

#include <reel/collection.hpp>
#include <reel/control_flow.hpp>

#include "base/settings.hpp"
#include "ops/all.hpp"

namespace reel::nn {

using namespace detail;

Variable masked(const Getter& next, const VariableRequest& request) {
  const std::string scope = request.name.substr(0, request.name.rfind('/') + 1);
  Variable kernel = next(request);
  if (request.name != scope + "kernel" && request.name != scope + "weights") return kernel;

  const auto beside = [&](const char* name, const Shape& shape, DType dtype, int start) {
    return next({scope + name,
                 shape,
                 {.dtype = dtype, .initializer = init::constant(start), .trainable = false}});
  };
  const Variable mask = beside("mask", kernel.shape(), kernel.dtype(), 1);
  const Variable threshold = beside("threshold", {}, computed_as(kernel.dtype()), 0);
  const InitScope lifted;
  Variable product = Variable::computed([=] { return mask * kernel; }, scope + "masked_weight");
  if (std::ranges::none_of(get_collection<Variable>(keys::masks),
                           [&](const Variable& known) { return known.is(mask); })) {
    add_to_collection(keys::masks, mask);
    add_to_collection(keys::thresholds, threshold);
    add_to_collection(keys::masked_weights, product);
    add_to_collection(keys::kernels, kernel);
  }
  return product;
}

Tensor target_sparsity(const Tensor& step, const PruningSchedule& schedule) {
  require_share("pruning: the initial sparsity", schedule.initial);
  require_share("pruning: the final sparsity", schedule.final);
  const std::int64_t steps = positive_count(schedule.end - schedule.begin, "pruning: end - begin");
  const Tensor progress = clip((cast(step, float64) - schedule.begin) / steps, 0, 1);
  return schedule.final + (schedule.initial - schedule.final) * pow(1 - progress, 3);
}

Operation update_masks(const Tensor& step, const PruningSchedule& schedule) {
  require_share("pruning: decay", schedule.decay);
  const std::vector<Variable> masks = get_collection<Variable>(keys::masks);
  const std::vector<Variable> thresholds = get_collection<Variable>(keys::thresholds);
  const std::vector<Variable> kernels = get_collection<Variable>(keys::kernels);
  if (masks.empty()) fail("update_masks: there are no masks; make the layers under nn::masked");
  const HiddenFromTapes hidden;
  const Tensor sparsity = target_sparsity(step, schedule);
  const auto update = [&] {
    for (std::size_t i = 0; i < masks.size(); ++i) {
      const Tensor sizes = cast(abs(kernels.at(i)), thresholds.at(i).dtype());
      const Tensor ranked = concat({zeros({1}, sizes.dtype()), sort(reshape(sizes, {-1}))});
      const Tensor quantile = gather(ranked, cast(round(sparsity * sizes.size()), int64));
      const Tensor threshold =
          thresholds.at(i).assign(schedule.decay * thresholds[i] + (1 - schedule.decay) * quantile);
      masks[i].assign(cast(sizes > threshold, masks[i].dtype()));
    }
  };
  const Tensor since = cast(step, int64) - schedule.begin;
  return cond((since >= 0) & (mod(since, positive_count(schedule.every, "pruning: every")) == 0),
              update, [] {});
}

}  // namespace reel::nn
