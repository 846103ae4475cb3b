#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <reel/activation.hpp>
#include <reel/convolution.hpp>
#include <reel/layer.hpp>

#pragma GCC visibility push(default)
/// Layers with the names and defaults of TF-Slim, which most old checkpoints have. Their variables
/// join `keys::model_variables` too. An OptionScope is Slim's `arg_scope`.
namespace reel::slim {

/// Such as `[](const Tensor& x) { return slim::batch_norm(x); }`.
using Normalizer = std::function<Tensor(const Tensor&)>;

/// A layer's output, under the name of its scope.
struct NamedOutput {
  std::string name;  ///< Such as "net/conv1".
  Tensor value;      ///< After the activation.
};

/// Options of `conv2d`.
struct ConvOptions {
  /// The step between windows.
  PerAxis strides = scoped_or(&ConvOptions::strides, 1);
  /// Padded cells are zeros.
  Padding padding = scoped_or(&ConvOptions::padding, Padding::same);
  /// The step between a window's cells.
  PerAxis dilations = scoped_or(&ConvOptions::dilations, 1);
  /// Applied last.
  nn::Activation activation =
      scoped_or(&ConvOptions::activation, [](const Tensor& x) { return relu(x); });
  /// Applied before that, in place of "biases".
  Normalizer normalizer = scoped_or(&ConvOptions::normalizer, {});
  /// By default the variable scope's, else Glorot uniform.
  Initializer weights_initializer = scoped_or(&ConvOptions::weights_initializer, {});
  /// By default the variable scope's.
  Regularizer weights_regularizer = scoped_or(&ConvOptions::weights_regularizer, {});
  /// If it is empty, there are no biases.
  Initializer biases_initializer = scoped_or(&ConvOptions::biases_initializer, init::zeros());
  /// Whether optimizers step its variables.
  bool trainable = scoped_or(&ConvOptions::trainable, true);
  /// If given, the output joins it as a NamedOutput. A store keeps the latest of each name.
  std::string outputs_collection = scoped_or(&ConvOptions::outputs_collection, {});
  /// Its scope; by default "Conv", numbered.
  std::string name{};
};

/// A convolution with "weights" [height, width, in, filters] and "biases".
Tensor conv2d(const Tensor& x, std::int64_t filters, const PerAxis& window,
              const ConvOptions& options = {});

/// Options of `fully_connected`.
struct FullyConnectedOptions {
  /// Applied last.
  nn::Activation activation =
      scoped_or(&FullyConnectedOptions::activation, [](const Tensor& x) { return relu(x); });
  /// Applied before that, in place of "biases".
  Normalizer normalizer = scoped_or(&FullyConnectedOptions::normalizer, {});
  /// By default the variable scope's, else Glorot uniform.
  Initializer weights_initializer = scoped_or(&FullyConnectedOptions::weights_initializer, {});
  /// By default the variable scope's.
  Regularizer weights_regularizer = scoped_or(&FullyConnectedOptions::weights_regularizer, {});
  /// If it is empty, there are no biases.
  Initializer biases_initializer =
      scoped_or(&FullyConnectedOptions::biases_initializer, init::zeros());
  /// Whether optimizers step its variables.
  bool trainable = scoped_or(&FullyConnectedOptions::trainable, true);
  /// If given, the output joins it as a NamedOutput. A store keeps the latest of each name.
  std::string outputs_collection = scoped_or(&FullyConnectedOptions::outputs_collection, {});
  /// Its scope; by default "fully_connected", numbered.
  std::string name{};
};

/// A dense layer with "weights" [in, units] and "biases".
Tensor fully_connected(const Tensor& x, std::int64_t units,
                       const FullyConnectedOptions& options = {});

/// Options of Slim's `batch_norm`.
struct BatchNormOptions {
  /// Whether it uses, and moves toward, the batch's statistics.
  nn::Training training = scoped_or(&BatchNormOptions::training, true);
  /// The share of a moving statistic that each update keeps.
  double decay = scoped_or(&BatchNormOptions::decay, 0.999);
  /// Added to the variance.
  double epsilon = scoped_or(&BatchNormOptions::epsilon, 1e-3);
  /// Whether there is a "beta".
  bool center = scoped_or(&BatchNormOptions::center, true);
  /// Whether there is a "gamma".
  bool scale = scoped_or(&BatchNormOptions::scale, false);
  /// In a graph, the output runs the updates, which then join no collection.
  bool updates_in_place = scoped_or(&BatchNormOptions::updates_in_place, false);
  /// Whether optimizers step its variables.
  bool trainable = scoped_or(&BatchNormOptions::trainable, true);
  /// Its scope; by default "BatchNorm", numbered.
  std::string name{};
};

/// `nn::batch_norm`, with Slim's defaults.
Tensor batch_norm(const Tensor& x, const BatchNormOptions& options = {});

/// `nn::layer_norm` over all axes but the first.
Tensor layer_norm(const Tensor& x, std::string_view name = {});

/// Options of Slim's pooling.
struct PoolOptions {
  /// The step between windows.
  PerAxis strides = scoped_or(&PoolOptions::strides, 2);
  /// Padded cells are ignored.
  Padding padding = scoped_or(&PoolOptions::padding, Padding::valid);
};

/// `max_pool`, with Slim's defaults.
Tensor max_pool2d(const Tensor& x, const PerAxis& window, const PoolOptions& options = {});

/// `avg_pool`, with Slim's defaults.
Tensor avg_pool2d(const Tensor& x, const PerAxis& window, const PoolOptions& options = {});

/// Applies `layer` `count` times in the scope `name`, and gives it the names "NAME_1", "NAME_2",
/// ...
Tensor repeat(const Tensor& x, int count, std::string_view name,
              const std::function<Tensor(const Tensor&, const std::string&)>& layer);

/// The global variables under any of the scopes `include`, or all if there is none, but for those
/// under any of `exclude`.
std::vector<Variable> variables_to_restore(const std::vector<std::string>& include,
                                           const std::vector<std::string>& exclude = {});

}  // namespace reel::slim
#pragma GCC visibility pop
