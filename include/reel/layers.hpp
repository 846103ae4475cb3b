#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <reel/convolution.hpp>
#include <reel/init.hpp>
#include <reel/variable.hpp>

#pragma GCC visibility push(default)
namespace reel::nn {

// A layer object makes its variables on its first call, with `get_variable` in a scope of its name,
// and keeps them. An unnamed layer takes the next of "dense", "dense_1", ... The function of the
// same name makes a layer and calls it once, so it shares variables by the scope's `reuse`.

/// Applied to a layer's result, such as `relu`; empty for none.
using Activation = std::function<Tensor(Tensor)>;

/// What all layers have.
class Layer {
 public:
  /// Its variables, in the order they were made; none before the first call.
  const std::vector<Variable>& variables() const { return variables_; }

 protected:
  /// Unless the layer is built, calls `make` in the layer's scope and keeps what it returns.
  void build_once(const std::string& name, std::string_view default_name,
                  const std::function<std::vector<Variable>()>& make);

 private:
  std::vector<Variable> variables_;
  std::shared_ptr<void> claim_on_scope_;
};

/// Options of a dense layer.
struct DenseOptions {
  Activation activation{};                       ///< Applied last.
  bool use_bias = true;                          ///< Whether there is a "bias".
  Initializer kernel_initializer{};              ///< By default the scope's, else Glorot uniform.
  Initializer bias_initializer = init::zeros();  ///< For the bias.
  bool trainable = true;                         ///< Whether optimizers step its variables.
  std::string name{};                            ///< Its scope; by default "dense", numbered.
};

/// activation(x kernel + bias) on the last axis: [..., in] becomes [..., units]. Its variables are
/// "kernel" [in, units] and "bias" [units].
class Dense : public Layer {
 public:
  /// A layer with `units` outputs.
  explicit Dense(std::int64_t units, DenseOptions options = {})
      : units_(units), options_(std::move(options)) {}
  /// Applies the layer.
  Tensor operator()(const Tensor& x);

 private:
  std::int64_t units_;
  DenseOptions options_;
};

/// Makes a Dense layer and applies it.
inline Tensor dense(const Tensor& x, std::int64_t units, DenseOptions options = {}) {
  return Dense(units, std::move(options))(x);
}

/// Options of a convolution layer.
struct ConvOptions {
  PerAxis strides = 1;                           ///< The step between windows.
  Padding padding = Padding::valid;              ///< Padded cells are zeros.
  PerAxis dilations = 1;                         ///< The step between a window's cells.
  Activation activation{};                       ///< Applied last.
  bool use_bias = true;                          ///< Whether there is a "bias".
  Initializer kernel_initializer{};              ///< By default the scope's, else Glorot uniform.
  Initializer bias_initializer = init::zeros();  ///< For the bias.
  bool trainable = true;                         ///< Whether optimizers step its variables.
  std::string name{};  ///< Its scope; by default "conv1d", "conv2d" or "conv3d", numbered.
};

/// activation(conv(x, kernel) + bias) over the one to three spatial axes of a channels-last input.
/// Its variables are "kernel" [window..., in, filters] and "bias" [filters].
class Conv : public Layer {
 public:
  /// A layer with `filters` output channels.
  Conv(std::int64_t filters, PerAxis window, ConvOptions options = {})
      : filters_(filters), window_(std::move(window)), options_(std::move(options)) {}
  /// Applies the layer.
  Tensor operator()(const Tensor& x);

 private:
  std::int64_t filters_;
  PerAxis window_;
  ConvOptions options_;
};

/// Makes a Conv layer and applies it.
inline Tensor conv(const Tensor& x, std::int64_t filters, PerAxis window,
                   ConvOptions options = {}) {
  return Conv(filters, std::move(window), std::move(options))(x);
}

/// Options of a batch-norm layer.
struct BatchNormOptions {
  double momentum = 0.99;  ///< The share of a moving statistic that each update keeps.
  double epsilon = 1e-3;   ///< Added to the variance.
  bool center = true;      ///< Whether there is a "beta".
  bool scale = true;       ///< Whether there is a "gamma".
  bool trainable = true;   ///< If not, neither optimizers nor training calls change it.
  std::string name{};      ///< Its scope; by default "batch_normalization", numbered.
};

/// Normalizes each channel (the last axis). Its variables are "gamma", "beta", "moving_mean" and
/// "moving_variance". As in TensorFlow, the moving variance follows the unbiased estimate for
/// inputs of rank 4, and the biased one otherwise.
class BatchNorm : public Layer {
 public:
  /// A layer for any number of channels.
  explicit BatchNorm(BatchNormOptions options = {}) : options_(std::move(options)) {}
  /// In training, uses the batch's statistics and moves the averages toward them; otherwise uses
  /// the averages. In a Graph the updates join `keys::update_ops`, and `minimize` runs them.
  Tensor operator()(const Tensor& x, bool training);

 private:
  BatchNormOptions options_;
};

/// Makes a BatchNorm layer and applies it.
inline Tensor batch_norm(const Tensor& x, bool training, BatchNormOptions options = {}) {
  return BatchNorm(std::move(options))(x, training);
}

}  // namespace reel::nn
#pragma GCC visibility pop
