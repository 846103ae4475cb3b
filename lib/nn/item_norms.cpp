// The layers that normalize each item by itself.
#include <reel/norm_layers.hpp>
#include <reel/normalization.hpp>

#include "base/settings.hpp"
#include "nn/channels.hpp"

namespace reel::nn {

using namespace detail;

namespace {

template <class Options>
void make_beta_and_gamma(const Tensor& x, const Options& options, Variable& beta, Variable& gamma) {
  if (options.center) {
    beta = get_variable("beta", {x.shape()[-1]}, {x.dtype(), init::zeros(), options.trainable});
  }
  if (options.scale) {
    gamma = get_variable("gamma", {x.shape()[-1]}, {x.dtype(), init::ones(), options.trainable});
  }
}

Tensor per_channel(const Variable& variable, int otherwise, const Tensor& x) {
  if (!variable.defined()) return full({x.shape()[-1]}, otherwise, x.dtype());
  require_channels(x, variable, variable.shape()[0]);
  return variable;
}

}  // namespace

LayerNorm::LayerNorm(LayerNormOptions options) : options_(std::move(options)) {}

Tensor LayerNorm::operator()(const Tensor& x) {
  channels_of(x, "layer_norm");
  const int first = checked_axis(options_.first_axis, x.rank());
  const Building building(*this, options_.name, "LayerNorm", Builds::on_first_call);
  if (building) make_beta_and_gamma(x, options_, beta_, gamma_);
  const Tensor gamma = per_channel(gamma_, 1, x);
  const Tensor beta = per_channel(beta_, 0, x);
  if (first == x.rank() - 1) return reel::layer_norm(x, gamma, beta, options_.epsilon);
  const Tensor item = extents_of(x, first);
  return reel::layer_norm(x, broadcast_to(gamma, item), broadcast_to(beta, item), options_.epsilon);
}

RMSNorm::RMSNorm(RMSNormOptions options) : options_(std::move(options)) {}

Tensor RMSNorm::operator()(const Tensor& x) {
  const std::int64_t channels = channels_of(x, "rms_norm");
  const Building building(*this, options_.name, "RMSNorm", Builds::on_first_call);
  if (building)
    gamma_ = get_variable("gamma", {channels}, {x.dtype(), init::ones(), options_.trainable});
  return rms_norm(x, per_channel(gamma_, 1, x), options_.epsilon);
}

GroupNorm::GroupNorm(GroupNormOptions options) : options_(std::move(options)) {
  positive_count(options_.groups.value_or(1), "group_norm: the groups");
}

Tensor GroupNorm::operator()(const Tensor& x) {
  const std::int64_t channels = channels_of(x, "group_norm");
  const std::int64_t groups = options_.groups.value_or(channels);
  if (groups == 0 || channels % groups != 0) {
    fail("group_norm: {} channels do not make {} equal groups", channels, groups);
  }
  const Building building(*this, options_.name, options_.groups ? "GroupNorm" : "InstanceNorm",
                          Builds::on_first_call);
  if (building) make_beta_and_gamma(x, options_, beta_, gamma_);
  return reel::group_norm(x, groups, per_channel(gamma_, 1, x), per_channel(beta_, 0, x),
                          options_.epsilon);
}

}  // namespace reel::nn
