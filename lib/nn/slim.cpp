#include <reel/slim.hpp>

#include <algorithm>

#include <reel/collection.hpp>
#include <reel/norm_layers.hpp>

#include "base/settings.hpp"
#include "nn/channels.hpp"
#include "state/context.hpp"
#include "state/variable.hpp"

namespace reel::slim {

using namespace detail;

namespace {

Variable as_model_variable(const Getter& next, const VariableRequest& request) {
  VariableRequest changed = request;
  changed.options.collections = request.options.collections.value_or(
      std::vector<std::string>{keys::global_variables, keys::model_variables});
  return next(changed);
}

// A store's layers run at every step, so it keeps only the latest value of each.
void collect_output(std::string_view key, const NamedOutput& output) {
  const Registry& registry = *current_context().registry;
  if (registry.is_graph()) return add_to_collection(key, output);
  const std::lock_guard lock(registry.mutex);
  for (std::any& item : get_collection_ref(key)) {
    auto* earlier = std::any_cast<NamedOutput>(&item);
    if (earlier == nullptr || earlier->name != output.name) continue;
    earlier->value = output.value;
    return;
  }
  add_to_collection(key, output);
}

template <class Options, class Product>
Tensor weighted_layer(const Tensor& x, const Shape& shape, const Options& options,
                      std::string_view default_name, const Product& product) {
  positive_count(shape[-1], "a layer's outputs");
  const UnnamedCall call(default_name, {});
  const VariableListener listener([&](const Variable& variable) {
    if (options.name.empty()) call.note(variable);
  });
  const VariableScope scope(options.name.empty() ? default_name : options.name,
                            {.custom_getter = as_model_variable, .unique = options.name.empty()});
  Tensor y = product(get_variable("weights", shape,
                                  {.dtype = x.dtype(),
                                   .initializer = options.weights_initializer,
                                   .trainable = options.trainable,
                                   .regularizer = options.weights_regularizer}));
  if (options.normalizer) {
    y = options.normalizer(y);
  } else if (options.biases_initializer) {
    y += get_variable("biases", {shape[-1]},
                      {x.dtype(), options.biases_initializer, options.trainable});
  }
  if (options.activation) y = options.activation(std::move(y));
  if (!options.outputs_collection.empty()) {
    collect_output(options.outputs_collection, {scope.name(), y});
  }
  return y;
}

// The layer's variables become model variables, whether it makes or finds them.
template <class Layer, class... Arguments>
Tensor as_model_layer(Layer layer, const Arguments&... arguments) {
  Tensor output = layer(arguments...);
  const std::vector<Variable> listed = get_collection<Variable>(keys::model_variables);
  for (const Variable& variable : layer.variables()) {
    if (std::ranges::none_of(listed, [&](const Variable& each) { return each.is(variable); })) {
      add_to_collection(keys::model_variables, variable);
    }
  }
  return output;
}

}  // namespace

Tensor conv2d(const Tensor& x, std::int64_t filters, const PerAxis& window,
              const ConvOptions& options) {
  if (x.rank() != 4) fail("conv2d: needs an input of rank 4, got {}", describe(x));
  const Shape cells = window.expand(2);
  return weighted_layer(x, {cells[0], cells[1], channels_of(x, "conv2d"), filters}, options, "Conv",
                        [&](const Tensor& weights) {
                          return conv(x, weights,
                                      {options.strides, options.padding, options.dilations});
                        });
}

Tensor fully_connected(const Tensor& x, std::int64_t units, const FullyConnectedOptions& options) {
  return weighted_layer(x, {channels_of(x, "fully_connected"), units}, options, "fully_connected",
                        [&](const Tensor& weights) { return matmul(x, weights); });
}

Tensor batch_norm(const Tensor& x, const BatchNormOptions& options) {
  const nn::BatchNormOptions same{.momentum = options.decay,
                                  .epsilon = options.epsilon,
                                  .center = options.center,
                                  .scale = options.scale,
                                  .trainable = options.trainable,
                                  .updates_in_place = options.updates_in_place,
                                  .name = options.name};
  return as_model_layer(detail::Access::make<nn::BatchNorm>(same, "BatchNorm"), x,
                        options.training);
}

Tensor layer_norm(const Tensor& x, std::string_view name) {
  return as_model_layer(nn::LayerNorm({.first_axis = 1, .name = std::string(name)}), x);
}

Tensor max_pool2d(const Tensor& x, const PerAxis& window, const PoolOptions& options) {
  return max_pool(x, window, {options.strides, options.padding});
}

Tensor avg_pool2d(const Tensor& x, const PerAxis& window, const PoolOptions& options) {
  return avg_pool(x, window, {options.strides, options.padding});
}

Tensor repeat(const Tensor& x, int count, std::string_view name,
              const std::function<Tensor(const Tensor&, const std::string&)>& layer) {
  const VariableScope scope(name);
  Tensor y = x;
  for (int i = 1; i <= count; ++i) y = layer(y, fmt::format("{}_{}", name, i));
  return y;
}

std::vector<Variable> variables_to_restore(const std::vector<std::string>& include,
                                           const std::vector<std::string>& exclude) {
  const auto is_in = [](const Variable& variable, const std::vector<std::string>& scopes) {
    return std::ranges::any_of(
        scopes, [&](const std::string& scope) { return is_under(variable.name(), scope); });
  };
  std::vector<Variable> variables = global_variables();
  std::erase_if(variables, [&](const Variable& variable) {
    return (!include.empty() && !is_in(variable, include)) || is_in(variable, exclude);
  });
  return variables;
}

}  // namespace reel::slim
