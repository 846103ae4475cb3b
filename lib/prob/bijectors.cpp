#include <reel/bijectors.hpp>

#include <algorithm>
#include <numeric>

#include "prob/parameters.hpp"

namespace reel::prob {

using namespace detail;

namespace {

// For each element, whether an inverse was given an event that its function never gives. What comes
// next is given a harmless point instead, so that no NaN reaches a sum or a gradient.
Tensor is_out_of_range(const Mapped& back, int event_rank) {
  return with_trailing_axes(back.log_det == -INFINITY, event_rank);
}

constexpr double largest_finite(DType dtype) {
  const double binade = dtype == float64 ? 0x1p1023 : dtype == float16 ? 0x1p15 : 0x1p127;
  return binade * (2 - epsilon_of(dtype));
}

// What moves y = x * scale + shift back to x's side of 0 or of 1, where rounding would bring its
// inverse onto that end of a support. Elsewhere it is 0.
Tensor inward_step(const Tensor& x, const Tensor& y, const Tensor& shift, const Tensor& scale) {
  const Tensor back = (y - shift) / scale;
  const double epsilon = epsilon_of(y.dtype());
  const Tensor up = maximum(abs(y) * epsilon, least_positive(y.dtype()));
  const Tensor down = up + abs(scale) * epsilon;
  const Tensor step = where((x > 0) & (back == 0), up, where((x < 1) & (back >= 1), -down, 0));
  return stop_gradient(where(isfinite(y), step * sign(scale), 0));
}

}  // namespace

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

Tensor Bijector::forward(const Tensor& x) const { return map_forward(x).value; }
Tensor Bijector::inverse(const Tensor& y) const { return map_inverse(y).value; }
Mapped Bijector::forward_with_log_det(const Tensor& x, std::optional<int> event_rank) const {
  return over_events(map_forward(x), event_rank);
}
Mapped Bijector::inverse_with_log_det(const Tensor& y, std::optional<int> event_rank) const {
  return over_events(map_inverse(y), event_rank);
}

Mapped Exp::map_forward(const Tensor& x) const {
  const Tensor overflows = isinf(exp(stop_gradient(x)));
  const Tensor y = where(overflows, largest_finite(x.dtype()), exp(where(overflows, 0, x)));
  return {maximum(y, least_positive(x.dtype())), x};
}

Mapped Exp::map_inverse(const Tensor& y) const {
  const Tensor x = log_by(log, y, 0);
  return {x, where(y <= 0, -INFINITY, -x)};
}

Affine::Affine(Parameter shift, Parameter scale)
    : Bijector(0), shift_(std::move(shift)), scale_(std::move(scale)) {
  broadcast_parameters(shift_, scale_);
}

Mapped Affine::map_forward(const Tensor& x) const {
  const auto [shift, scale] = broadcast_parameters(shift_, scale_);
  const Tensor y = x * scale + shift;
  return {y + inward_step(x, y, shift, scale), log(abs(scale))};
}

Mapped Affine::map_inverse(const Tensor& y) const {
  const auto [shift, scale] = broadcast_parameters(shift_, scale_);
  return {(y - shift) / scale, -log(abs(scale))};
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
    const Tensor is_off = is_out_of_range(all, least_event_rank());
    const Mapped own =
        steps_[left - 1]->inverse_with_log_det(where(is_off, 1, all.value), least_event_rank());
    all = {where(is_off, NAN, own.value), all.log_det + own.log_det};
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
  const int rank = event_shape().rank();
  const Mapped back = bijector_->inverse_with_log_det(x, rank);
  const Tensor of_base = base_->log_prob(where(is_out_of_range(back, rank), 1, back.value));
  return where(back.log_det == -INFINITY, 0, of_base) + back.log_det;
}

}  // namespace reel::prob
