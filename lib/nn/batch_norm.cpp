#include <algorithm>
#include <cmath>

#include <reel/collection.hpp>
#include <reel/control_flow.hpp>
#include <reel/distributed.hpp>
#include <reel/norm_layers.hpp>
#include <reel/normalization.hpp>
#include <reel/statistics.hpp>

#include "base/settings.hpp"
#include "ops/all.hpp"
#include "state/context.hpp"

namespace reel::nn {

using namespace detail;

// One call of the layer.
class BatchNorm::Call {
 public:
  // The output, and the mean and variance that the averages move toward.
  using Normalized = std::tuple<Tensor, Tensor, Tensor>;

  Call(const BatchNorm& layer, const Tensor& x)
      : layer_(layer), options_(layer.options_), x_(x), spread_(Dims(known_rank(x, 1), 1)) {
    for (const int given : options_.axes) {
      const int axis = checked_axis(given, x.rank());
      if (std::ranges::count(kept_, axis) != 0) {
        fail("batch_norm: axis {} is repeated", axis);
      }
      if (x.shape()[axis] == unknown) {
        fail("batch_norm: the extent of axis {} of the input must be known, got {}", axis,
             describe(x));
      }
      kept_.push_back(axis);
      spread_.set(axis, x.shape()[axis]);
    }
  }

  // That of each variable, as TensorFlow has it.
  Shape shape() const {
    if (options_.virtual_batch_size) {
      return with_first(1, spread_);
    }
    return kept_.size() == 1 ? Shape{spread_[kept_[0]]} : spread_;
  }

  Normalized infer() const {
    const Tensor mean = layer_.moving_mean_;
    const Tensor variance = layer_.moving_variance_;
    return {reel::batch_norm(x_, spread(gamma()), spread(beta()), spread(mean), spread(variance),
                             options_.epsilon),
            mean, variance};
  }

  Normalized train() const {
    const bool is_plain = kept_.size() == 1 && !options_.renorm && !options_.virtual_batch_size &&
                          !options_.adjustment;
    Tensor count;  // of the values in each statistic, if they are not this rank's alone
    auto [output, mean, variance] =
        is_plain && kept_[0] == x_.rank() - 1 && !is_shared() ? in_one_op() : in_steps(count);
    const HiddenFromTapes hidden;
    if (is_plain && x_.rank() == 4) {
      count = count.defined() ? count : size_of(x_) / spread_.size();
      variance *= cast(count / maximum(count - 1, 1), variance.dtype());
    }
    if (is_shared()) {
      return {output, where(count > 0, mean, layer_.moving_mean_),
              where(count > 0, variance, layer_.moving_variance_)};
    }
    return {output, mean, variance};
  }

  std::vector<Operation> update(const Normalized& batch, const Tensor& flag) const {
    const HiddenFromTapes hidden;
    const auto& [output, mean, variance] = batch;
    // An empty batch has no statistics. Nor has one that overflowed, whose step a loss scale skips.
    Tensor moves = isfinite(mean + variance);
    if (flag.defined()) moves = moves & flag;
    if (x_.size() <= 0 && !is_shared()) moves = moves & (size_of(x_) > 0);
    const auto move = [&](const Variable& average, const Tensor& value, double momentum) {
      const Tensor change = (average - value) * (1 - momentum);
      return average.assign_sub(where(moves, change, 0));
    };
    const Operation of_mean = move(layer_.moving_mean_, mean, options_.momentum);
    if (!options_.renorm) {
      return {of_mean, move(layer_.moving_variance_, variance, options_.momentum)};
    }
    const Tensor stddev = sqrt(variance + options_.epsilon);
    const Tensor moved =
        relu(square(move(layer_.moving_stddev_, stddev, options_.momentum)) - options_.epsilon);
    return {group({of_mean, move(layer_.renorm_mean_, mean, options_.renorm->momentum)}),
            group({move(layer_.moving_variance_, moved, 0),
                   move(layer_.renorm_stddev_, stddev, options_.renorm->momentum)})};
  }

 private:
  bool is_shared() const { return options_.synchronized && distributed::size() > 1; }

  // One collective carries each rank's count and moments. The spread between the ranks' means is
  // kept apart from that within each, so that little cancels.
  Moments shared_moments(const Tensor& x, const Axes& axes, Tensor& count) const {
    const auto [mean, variance] = moments(x, axes, true);
    const Tensor own = cast(size_of(x), float64) / spread_.size();
    const Tensor centre = cast(mean, float64);
    const Tensor figures =
        stack({ones_like(centre), centre, square(centre), cast(variance, float64)});
    const Tensor sums = distributed::all_reduce(where(own > 0, figures, 0) * own,
                                                {.name = layer_.moving_mean_.name()});
    count = stop_gradient(max(sums(0)));
    const Tensor means = sums / maximum(count, 1);
    return {cast(means(1), x.dtype()),
            cast(means(3) + relu(means(2) - square(means(1))), x.dtype())};
  }

  // Statistics are float32 for a 16-bit input, and so is all that is computed with them.
  DType wide() const { return computed_as(x_.dtype()); }
  Tensor gamma() const { return options_.scale ? widen(layer_.gamma_) : ones(shape(), wide()); }
  Tensor beta() const { return options_.center ? widen(layer_.beta_) : zeros(shape(), wide()); }
  Tensor widen(const Tensor& x) const { return x.dtype() == x_.dtype() ? cast(x, wide()) : x; }

  Tensor spread(const Tensor& values) const {
    return values.rank() == 1 && kept_[0] == x_.rank() - 1 ? values : reshape(values, spread_);
  }

  Normalized in_one_op() const {
    auto [output, mean, variance] = reel::batch_norm(x_, gamma(), beta(), options_.epsilon);
    return {std::move(output), std::move(mean), std::move(variance)};
  }

  // On [rows of a group, groups, ...].
  Normalized in_steps(Tensor& count) const {
    const Tensor x = widen(x_);
    const Tensor grouped =
        options_.virtual_batch_size
            ? composed("batch_norm", [&] { return split_axis(x, 0, *options_.virtual_batch_size); })
            : expand_dims(x, 1);
    std::vector<int> reduced{0};
    for (int axis = 1; axis < x_.rank(); ++axis) {
      if (std::ranges::count(kept_, axis) == 0) {
        reduced.push_back(axis + 1);
      }
    }
    const auto [mean, variance] =
        is_shared() ? shared_moments(grouped, reduced, count) : moments(grouped, reduced, true);
    const Tensor stddev = sqrt(variance + options_.epsilon);
    Tensor normalized = (grouped - mean) / stddev;
    if (const std::optional<Renorm>& renorm = options_.renorm) {
      const Tensor running = maximum(spread(layer_.renorm_stddev_), std::sqrt(options_.epsilon));
      normalized = normalized * stop_gradient(clip(stddev / running, renorm->rmin, renorm->rmax)) +
                   stop_gradient(clip((mean - spread(layer_.renorm_mean_)) / running, -renorm->dmax,
                                      renorm->dmax));
    }
    normalized =
        options_.virtual_batch_size ? merge_axes(normalized, 0, 2) : squeeze(normalized, 1);
    if (options_.adjustment) {
      const auto [scale, shift] = options_.adjustment(shape_of(x_));
      normalized = normalized * widen(scale) + widen(shift);
    }
    return {cast(normalized * spread(gamma()) + spread(beta()), x_.dtype()),
            reshape(reel::mean(mean, 1), shape()), reshape(reel::mean(variance, 1), shape())};
  }

  const BatchNorm& layer_;
  const BatchNormOptions& options_;
  const Tensor& x_;
  Dims kept_;
  Shape spread_;  // the input's, with 1 for each other axis
};

BatchNorm::BatchNorm(BatchNormOptions options)
    : BatchNorm(std::move(options), "batch_normalization") {}

BatchNorm::BatchNorm(BatchNormOptions options, const char* default_name)
    : options_(std::move(options)), default_name_(default_name) {
  require_share("batch_norm: momentum", options_.momentum);
  positive_count(options_.virtual_batch_size.value_or(1), "batch_norm: virtual_batch_size");
  if (options_.synchronized && options_.virtual_batch_size) {
    fail("batch_norm: virtual batches cannot be synchronized");
  }
  if (options_.axes.empty() || std::ranges::count(options_.axes, 0) != 0) {
    fail("batch_norm: needs some axes other than the batch's");
  }
}

Tensor BatchNorm::operator()(const Tensor& x, const Training& training) {
  const Call call(*this, x);
  const Building building(*this, options_.name, default_name_, Builds::on_first_call);
  if (building) {
    const auto weight = [&](const char* name, int start) {
      return get_variable(name, call.shape(),
                          {x.dtype(), init::constant(start), options_.trainable});
    };
    const auto make = [&](const char* name, int start) {
      return get_variable(name, call.shape(),
                          {computed_as(x.dtype()), init::constant(start), false});
    };
    if (options_.scale) {
      gamma_ = weight("gamma", 1);
    }
    if (options_.center) {
      beta_ = weight("beta", 0);
    }
    moving_mean_ = make("moving_mean", 0);
    moving_variance_ = make("moving_variance", 1);
    if (options_.renorm) {
      moving_stddev_ = make("moving_stddev", 1);
      renorm_mean_ = make("renorm_mean", 0);
      renorm_stddev_ = make("renorm_stddev", 1);
    }
  }
  if (call.shape() != moving_mean_.shape()) {
    fail("the layer of \"{}\" was built for {} channels, but the input is {}", moving_mean_.name(),
         moving_mean_.shape().size(), describe(x));
  }
  if (!training.may_be()) {
    return std::get<0>(call.infer());
  }

  const Call::Normalized batch =
      training.flag().defined()
          ? cond(
                training.flag(), [&] { return call.train(); }, [&] { return call.infer(); })
          : call.train();
  const Tensor& output = std::get<0>(batch);
  if (!options_.trainable) {
    return output;
  }
  const std::vector<Operation> updates = call.update(batch, training.flag());
  Registry& registry = *current_context().registry;
  // In a branch or a loop, the updates run with it.
  if (!registry.is_graph() || is_recording_nested()) {
    return output;
  }
  if (options_.updates_in_place) {
    return with_dependencies(updates, {output})[0];
  }
  const std::lock_guard lock(registry.mutex);
  for (const Operation& update : updates) {
    add_to_collection(keys::update_ops, update);
    registry.owed_updates.emplace_back(output, update);
  }
  return output;
}

}  // namespace reel::nn
