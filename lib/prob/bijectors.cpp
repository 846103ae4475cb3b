#include <reel/bijectors.hpp>

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>

#include "prob/parameters.hpp"

namespace reel::prob {

using namespace detail;

struct Bijector::Memory {
  struct Last {
    Tensor from;
    Mapped to;
  };

  std::mutex mutex;
  std::array<Last, 2> by_direction;
};

Bijector::Bijector(int event_rank) : rank_(event_rank), memory_(std::make_shared<Memory>()) {}

Mapped Bijector::mapped(const Tensor& point, bool is_forward) const {
  std::unique_lock lock(memory_->mutex);
  const auto [from, to] = memory_->by_direction[is_forward ? 0 : 1];
  lock.unlock();
  if (from.defined() && body(to.value).id == body(point).id) return {from, -to.log_det};
  Mapped found = is_forward ? map_forward(point) : map_inverse(point);
  lock.lock();
  memory_->by_direction[is_forward ? 1 : 0] = {point, found};
  return found;
}

Mapped Bijector::over_events(Mapped found, std::optional<int> event_rank) const {
  const int rank = event_rank.value_or(rank_);
  if (rank < rank_ || rank > known_rank(found.value)) {
    fail("the bijector needs events of {} to {} axes, got {}", rank_, found.value.rank(), rank);
  }
  const Tensor each =
      broadcast_to(found.log_det, extents_of(found.value, 0, found.value.rank() - rank_));
  found.log_det = rank == rank_ ? each : sum(each, arange(rank_ - rank, 0));
  return found;
}

Tensor Bijector::forward(const Tensor& x) const { return mapped(x, true).value; }
Tensor Bijector::inverse(const Tensor& y) const { return mapped(y, false).value; }
Mapped Bijector::forward_with_log_det(const Tensor& x, std::optional<int> event_rank) const {
  return over_events(mapped(x, true), event_rank);
}
Mapped Bijector::inverse_with_log_det(const Tensor& y, std::optional<int> event_rank) const {
  return over_events(mapped(y, false), event_rank);
}

Mapped Exp::map_forward(const Tensor& x) const { return {exp(x), x}; }

Mapped Exp::map_inverse(const Tensor& y) const {
  const Tensor x = log(y);
  return {x, -x};
}

Affine::Affine(Operand shift, Operand scale) : Bijector(0) {
  std::tie(shift_, scale_) = broadcast_parameters(shift, scale);
}
Mapped Affine::map_forward(const Tensor& x) const {
  return {x * scale_ + shift_, log(abs(scale_))};
}
Mapped Affine::map_inverse(const Tensor& y) const {
  return {(y - shift_) / scale_, -log(abs(scale_))};
}

Permute::Permute(const std::vector<std::int64_t>& order) : Bijector(1), order_(tensor(order)) {
  std::vector<std::int64_t> each(order.size());
  std::iota(each.begin(), each.end(), 0);
  if (!std::ranges::is_permutation(order, each)) {
    fail("Permute: the order must have each of 0 to {} once", std::ssize(order) - 1);
  }
}

Mapped Permute::map_forward(const Tensor& x) const {
  return {gather(with_shape(x, joined({extents_of(x, 0, -1), order_.size()}), "Permute: the input"),
                 order_, -1),
          zeros({}, x.dtype())};
}

Mapped Permute::map_inverse(const Tensor& y) const {
  return {gather(with_shape(y, joined({extents_of(y, 0, -1), order_.size()}), "Permute: the input"),
                 argsort(order_), -1),
          zeros({}, y.dtype())};
}

Chain::Chain(std::vector<std::shared_ptr<const Bijector>> steps, int /*tag*/)
    : Bijector(std::accumulate(
          steps.begin(), steps.end(), 0,
          [](int rank, const auto& step) { return std::max(rank, step->least_event_rank()); })),
      steps_(std::move(steps)) {}

Mapped Chain::map_forward(const Tensor& x) const {
  Mapped all{x, zeros({}, x.dtype())};
  for (const auto& step : steps_) {
    const Mapped own = step->forward_with_log_det(all.value, least_event_rank());
    all = {own.value, all.log_det + own.log_det};
  }
  return all;
}

Mapped Chain::map_inverse(const Tensor& y) const {
  Mapped all{y, zeros({}, y.dtype())};
  for (std::size_t left = steps_.size(); left > 0; --left) {
    const Mapped own = steps_[left - 1]->inverse_with_log_det(all.value, least_event_rank());
    all = {own.value, all.log_det + own.log_det};
  }
  return all;
}

Shape Transformed::batch_shape() const { return base_->batch_shape(); }
Shape Transformed::event_shape() const { return base_->event_shape(); }
bool Transformed::is_reparameterized() const { return base_->is_reparameterized(); }
Tensor Transformed::draw(const Tensor& count, const random::Seed& seed) const {
  const Tensor drawn = base_->sample(count, seed);
  Tensor moved = bijector_->forward(drawn);
  // Otherwise one draw would serve for several.
  require_shape(moved, drawn.shape(), "Transformed: the bijector's result for a draw of its base");
  return moved;
}

Tensor Transformed::log_prob(const Tensor& x) const {
  const auto [original, log_det] = bijector_->inverse_with_log_det(x, event_shape().rank());
  return base_->log_prob(original) + log_det;
}

}  // namespace reel::prob
