#include <reel/stochastic.hpp>

#include <reel/collection.hpp>

#include "ops/all.hpp"
#include "state/context.hpp"

namespace reel::prob {

using namespace detail;

namespace {

bool depends_on(const Tensor& loss, const Tensor& sample) {
  if (!body(loss).recorded() || !current_context().registry->is_graph()) return true;
  bool found = false;
  recorder_of(body(loss).node)
      ->visit_ancestors({&loss, 1}, [&](const Call&, std::span<const Tensor> outputs) {
        for (const Tensor& output : outputs) found |= body(output).id == body(sample).id;
      });
  return found;
}

}  // namespace

StochasticTensor::StochasticTensor(std::shared_ptr<const Distribution> distribution,
                                   const ValueType& type, Tensor baseline)
    : distribution_(std::move(distribution)), type_(type), baseline_(std::move(baseline)) {
  if (type.samples < 1) {
    fail("StochasticTensor: the samples must be at least 1, got {}", type.samples);
  }
  if (type.mean || type.samples == 1) {
    value_ = draws_ = type.mean ? distribution_->mean() : distribution_->sample();
  } else {
    draws_ = distribution_->sample({type.samples});
    value_ = distribution_->batch_shape().rank() == 0 ? draws_ : merge_axes(draws_, 0, 2);
  }
  if (current_context().registry->is_graph() && !is_recording_nested()) {
    add_to_collection(keys::stochastic_tensors, *this);
  }
}

Tensor StochasticTensor::score_term(const Tensor& downstream) const {
  if (type_.mean || distribution_->is_reparameterized()) return {};
  Tensor log_prob = distribution_->log_prob(stop_gradient(draws_));
  if (type_.samples > 1 && distribution_->batch_shape().rank() != 0) {
    log_prob = merge_axes(log_prob, 0, 2);
  }
  // Several variables of one example all answer for its loss.
  if (log_prob.rank() > known_rank(downstream)) {
    log_prob = sum(log_prob, arange(downstream.rank(), log_prob.rank()));
  }
  const Tensor advantage = stop_gradient(baseline_.defined() ? downstream - baseline_ : downstream);
  return with_trailing_axes(log_prob, downstream.rank() - known_rank(log_prob)) * advantage;
}

Tensor surrogate_loss(const std::vector<Tensor>& losses,
                      const std::optional<std::vector<StochasticTensor>>& samples) {
  if (!samples && !current_context().registry->is_graph()) {
    fail("surrogate_loss: outside a graph, give the samples");
  }
  Tensor total;
  for (const Tensor& loss : losses) {
    if (loss.rank() == 0) {
      fail("surrogate_loss: a loss needs an entry for each example, got a scalar");
    }
    total = add_present(total, loss);
  }
  if (!total.defined()) fail("surrogate_loss: there are no losses");
  for (const StochasticTensor& sample :
       samples ? *samples : get_collection<StochasticTensor>(keys::stochastic_tensors)) {
    Tensor downstream;
    for (const Tensor& loss : losses) {
      if (depends_on(loss, sample.value())) downstream = add_present(downstream, loss);
    }
    if (downstream.defined()) total = add_present(total, sample.score_term(downstream));
  }
  return total;
}

}  // namespace reel::prob
