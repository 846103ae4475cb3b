#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <reel/activation.hpp>
#include <reel/convolution.hpp>
#include <reel/init.hpp>
#include <reel/layer.hpp>

#pragma GCC visibility push(default)
namespace reel::nn {

/// Options of a dense layer.
struct DenseOptions {
  /// Applied last.
  Activation activation = scoped_or(&DenseOptions::activation, {});
  /// Whether there is a "bias".
  bool use_bias = scoped_or(&DenseOptions::use_bias, true);
  /// By default the variable scope's, else Glorot uniform.
  Initializer kernel_initializer = scoped_or(&DenseOptions::kernel_initializer, {});
  /// For the bias.
  Initializer bias_initializer = scoped_or(&DenseOptions::bias_initializer, init::zeros());
  /// By default the variable scope's.
  Regularizer kernel_regularizer = scoped_or(&DenseOptions::kernel_regularizer, {});
  /// What optimizers keep the kernel to.
  Constraint kernel_constraint = scoped_or(&DenseOptions::kernel_constraint, {});
  /// Whether optimizers step its variables.
  bool trainable = scoped_or(&DenseOptions::trainable, true);
  /// Its scope; by default "dense", numbered.
  std::string name{};
};

/// activation(x kernel + bias) on the last axis: [..., in] becomes [..., units]. Its variables are
/// "kernel" [in, units] and "bias" [units].
class Dense : public Layer {
 public:
  /// A layer with `units` outputs.
  explicit Dense(std::int64_t units, DenseOptions options = {});

  /// Applies the layer.
  Tensor operator()(const Tensor& x);

 private:
  std::int64_t units_;
  DenseOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// Makes a Dense layer and applies it.
inline Tensor dense(const Tensor& x, std::int64_t units, DenseOptions options = {}) {
  return Dense(units, std::move(options))(x);
}

/// Options of a convolution layer.
struct ConvOptions {
  /// The step between windows.
  PerAxis strides = scoped_or(&ConvOptions::strides, 1);
  /// Padded cells are zeros.
  Padding padding = scoped_or(&ConvOptions::padding, Padding::valid);
  /// The step between a window's cells.
  PerAxis dilations = scoped_or(&ConvOptions::dilations, 1);
  /// Applied last.
  Activation activation = scoped_or(&ConvOptions::activation, {});
  /// Whether there is a "bias".
  bool use_bias = scoped_or(&ConvOptions::use_bias, true);
  /// By default the variable scope's, else Glorot uniform.
  Initializer kernel_initializer = scoped_or(&ConvOptions::kernel_initializer, {});
  /// For the bias.
  Initializer bias_initializer = scoped_or(&ConvOptions::bias_initializer, init::zeros());
  /// By default the variable scope's.
  Regularizer kernel_regularizer = scoped_or(&ConvOptions::kernel_regularizer, {});
  /// What optimizers keep the kernel to.
  Constraint kernel_constraint = scoped_or(&ConvOptions::kernel_constraint, {});
  /// Whether optimizers step its variables.
  bool trainable = scoped_or(&ConvOptions::trainable, true);
  /// Its scope; by default such as "conv2d" or "conv2d_transpose", numbered.
  std::string name{};
};

/// activation(conv(x, kernel) + bias) over the one to three spatial axes of a channels-last input.
/// Its variables are "kernel" [window..., in, filters] and "bias" [filters].
class Conv : public Layer {
 public:
  /// A layer with `filters` output channels.
  Conv(std::int64_t filters, PerAxis window, ConvOptions options = {});

  /// Applies the layer.
  Tensor operator()(const Tensor& x);

 private:
  std::int64_t filters_;
  PerAxis window_;
  ConvOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// Makes a Conv layer and applies it.
inline Tensor conv(const Tensor& x, std::int64_t filters, PerAxis window,
                   ConvOptions options = {}) {
  return Conv(filters, std::move(window), std::move(options))(x);
}

/// The same with `conv_transpose`, which grows the image by the strides. Its "kernel" is
/// [window..., filters, in].
class ConvTranspose : public Layer {
 public:
  /// A layer with `filters` output channels.
  ConvTranspose(std::int64_t filters, PerAxis window, ConvOptions options = {});

  /// Applies the layer.
  Tensor operator()(const Tensor& x);

 private:
  std::int64_t filters_;
  PerAxis window_;
  ConvOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// Makes a ConvTranspose layer and applies it.
inline Tensor conv_transpose(const Tensor& x, std::int64_t filters, PerAxis window,
                             ConvOptions options = {}) {
  return ConvTranspose(filters, std::move(window), std::move(options))(x);
}

/// The same with `depthwise_conv`. Its "depthwise_kernel" is [window..., in, multiplier].
class DepthwiseConv : public Layer {
 public:
  /// A layer with `multiplier` outputs for each channel.
  DepthwiseConv(std::int64_t multiplier, PerAxis window, ConvOptions options = {});

  /// Applies the layer.
  Tensor operator()(const Tensor& x);

 private:
  std::int64_t multiplier_;
  PerAxis window_;
  ConvOptions options_;
  Variable kernel_;
  Variable bias_;
};

/// Makes a DepthwiseConv layer and applies it.
inline Tensor depthwise_conv(const Tensor& x, std::int64_t multiplier, PerAxis window,
                             ConvOptions options = {}) {
  return DepthwiseConv(multiplier, std::move(window), std::move(options))(x);
}

/// `max_pool` as a step of a Sequential.
struct MaxPool {
  PerAxis window;         ///< Its extents.
  PoolOptions options{};  ///< Its strides and padding.

  /// Applies the layer.
  Tensor operator()(const Tensor& x) const { return max_pool(x, window, options); }
};

/// `avg_pool` as a step of a Sequential.
struct AvgPool {
  PerAxis window;         ///< Its extents.
  PoolOptions options{};  ///< Its strides and padding.

  /// Applies the layer.
  Tensor operator()(const Tensor& x) const { return avg_pool(x, window, options); }
};

/// Options of an embedding.
struct EmbeddingOptions {
  /// For the table.
  Initializer initializer = scoped_or(&EmbeddingOptions::initializer, init::uniform(-0.05, 0.05));
  /// That of the table.
  DType dtype = scoped_or(&EmbeddingOptions::dtype, float32);
  /// Whether optimizers step its variables.
  bool trainable = scoped_or(&EmbeddingOptions::trainable, true);
  /// Its scope; by default "embedding", numbered.
  std::string name{};
};

/// Looks integers up in a table, "embeddings" [count, width], whose gradient is sparse.
class Embedding : public Layer {
 public:
  /// A table of `count` rows.
  Embedding(std::int64_t count, std::int64_t width, EmbeddingOptions options = {});

  /// [...] becomes [..., width].
  Tensor operator()(const Tensor& ids);

 private:
  Shape shape_;
  EmbeddingOptions options_;
  Variable table_;
};

/// Makes an Embedding layer and applies it.
inline Tensor embedding(const Tensor& ids, std::int64_t count, std::int64_t width,
                        EmbeddingOptions options = {}) {
  return Embedding(count, width, std::move(options))(ids);
}

/// In training, zeroes each element with probability `rate`, and scales the others by
/// 1 / (1 - rate). An extent of 1 in `noise_shape` drops along that axis as one.
Tensor dropout(const Tensor& x, double rate, const Training& training,
               const std::optional<Sizes>& noise_shape = {});

/// `dropout` as a step of a Sequential.
class Dropout {
 public:
  /// `rate` must be in [0, 1).
  explicit Dropout(double rate);

  /// Applies the layer.
  Tensor operator()(const Tensor& x, const Training& training = false) const {
    return dropout(x, rate_, training);
  }

 private:
  double rate_;
};

/// relu(x) and relu(-x), side by side on the last axis.
Tensor crelu(const Tensor& x);

/// `leaky_relu` as an activation, or a step of a Sequential.
struct LeakyReLU {
  double slope = 0.2;  ///< Below zero.

  /// Applies the layer.
  Tensor operator()(const Tensor& x) const { return leaky_relu(x, slope); }
};

/// A leaky relu that learns its slope, "alpha" [channels], from 0.
class PReLU : public Layer {
 public:
  /// `name` is its scope; by default "p_re_lu", numbered.
  explicit PReLU(std::string name = {}) : name_(std::move(name)) {}

  /// Applies the layer.
  Tensor operator()(const Tensor& x);

 private:
  std::string name_;
  Variable alpha_;
};

}  // namespace reel::nn
#pragma GCC visibility pop
