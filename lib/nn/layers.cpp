#include <reel/layers.hpp>

#include <functional>

#include <reel/collection.hpp>
#include <reel/normalization.hpp>
#include <reel/tape.hpp>

#include "ops/all.hpp"
#include "state/context.hpp"

namespace reel::nn {
namespace {

using detail::describe;
using detail::fail;

std::int64_t channels_of(const Tensor& x, std::string_view layer) {
  if (x.rank() < 1 || x.shape()[-1] == unknown) {
    fail("{}: the last extent of the input must be known, got {}", layer, describe(x));
  }
  return x.shape()[-1];
}

template <class Options>
std::vector<Variable> kernel_and_bias(const Shape& kernel, DType dtype, const Options& options) {
  std::vector variables{
      get_variable("kernel", kernel, {dtype, options.kernel_initializer, options.trainable})};
  if (options.use_bias) {
    variables.push_back(
        get_variable("bias", {kernel[-1]}, {dtype, options.bias_initializer, options.trainable}));
  }
  return variables;
}

// A convolution would quietly take a multiple of the channels as groups.
void require_channels(const Tensor& x, const Variable& variable, int axis) {
  if (x.shape()[-1] == variable.shape()[axis]) return;
  fail("the layer of \"{}\" was built for {} channels, but the input is {}", variable.name(),
       variable.shape()[axis], describe(x));
}

Tensor finish(Tensor product, const std::vector<Variable>& variables,
              const Activation& activation) {
  if (variables.size() > 1) product = std::move(product) + variables[1];
  return activation ? activation(std::move(product)) : product;
}

void update_average(const Variable& average, const Tensor& value, double momentum,
                    const Tensor& output) {
  Tensor change = (average - value) * (1 - momentum);
  // An empty batch has no statistics.
  if (output.size() <= 0) change = where(size_of(output) > 0, change, 0);
  const Operation update = average.assign_sub(change);
  detail::Registry& registry = *detail::current_context().registry;
  // In a branch or a loop, the update runs with it.
  if (!registry.is_graph() || detail::is_recording_nested()) return;
  add_to_collection(keys::update_ops, update);
  const std::lock_guard lock(registry.mutex);
  registry.owed_updates.emplace_back(output, update);
}

}  // namespace

void Layer::build_once(const std::string& name, std::string_view default_name,
                       const std::function<std::vector<Variable>()>& make) {
  while (variables_.empty()) {
    const VariableScope scope(name.empty() ? default_name : name, {.unique = name.empty()});
    const detail::Context& context = detail::current_context();
    const std::lock_guard lock(context.registry->mutex);
    std::weak_ptr<void>& claim = context.registry->layer_scopes[scope.name()];
    if (name.empty() && context.repeats != detail::Repeats::no && !claim.expired()) continue;
    variables_ = make();
    claim_on_scope_ = claim.lock();
    if (!claim_on_scope_) claim = claim_on_scope_ = std::make_shared<char>();
  }
}

Tensor Dense::operator()(const Tensor& x) {
  const std::int64_t channels = channels_of(x, "dense");
  build_once(options_.name, "dense",
             [&] { return kernel_and_bias({channels, units_}, x.dtype(), options_); });
  require_channels(x, variables()[0], -2);
  return finish(matmul(x, variables()[0]), variables(), options_.activation);
}

Tensor Conv::operator()(const Tensor& x) {
  if (x.rank() < 3 || x.rank() > 5) {
    fail("conv: needs an input of rank 3, 4 or 5, got {}", describe(x));
  }
  const int axes = x.rank() - 2;
  build_once(options_.name, fmt::format("conv{}d", axes), [&] {
    Shape kernel = window_.expand(axes);
    kernel.push_back(channels_of(x, "conv"));
    kernel.push_back(filters_);
    return kernel_and_bias(kernel, x.dtype(), options_);
  });
  require_channels(x, variables()[0], -2);
  return finish(
      reel::conv(x, variables()[0], {options_.strides, options_.padding, options_.dilations}),
      variables(), options_.activation);
}

Tensor BatchNorm::operator()(const Tensor& x, bool training) {
  const Shape channels{channels_of(x, "batch_norm")};
  const DType dtype = x.dtype();
  build_once(options_.name, "batch_normalization", [&] {
    std::vector<Variable> made;
    if (options_.scale) {
      made.push_back(get_variable("gamma", channels, {dtype, init::ones(), options_.trainable}));
    }
    if (options_.center) {
      made.push_back(get_variable("beta", channels, {dtype, init::zeros(), options_.trainable}));
    }
    made.push_back(get_variable("moving_mean", channels, {dtype, init::zeros(), false}));
    made.push_back(get_variable("moving_variance", channels, {dtype, init::ones(), false}));
    return made;
  });
  require_channels(x, variables().back(), 0);
  auto next = variables().begin();
  const Tensor gamma = options_.scale ? (next++)->read() : ones(channels, dtype);
  const Tensor beta = options_.center ? (next++)->read() : zeros(channels, dtype);
  const Variable& moving_mean = next[0];
  const Variable& moving_variance = next[1];
  if (!training) {
    return reel::batch_norm(x, gamma, beta, moving_mean, moving_variance, options_.epsilon);
  }

  auto [output, mean, variance] = reel::batch_norm(x, gamma, beta, options_.epsilon);
  if (!options_.trainable) return output;
  const NoGradient no_gradient;
  if (x.rank() == 4) {
    const Tensor count = size_of(x) / channels[0];
    variance *= cast(count / maximum(count - 1, 1), dtype);
  }
  update_average(moving_mean, mean, options_.momentum, output);
  update_average(moving_variance, variance, options_.momentum, output);
  return output;
}

}  // namespace reel::nn
