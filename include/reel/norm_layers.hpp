#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <reel/layer.hpp>

#pragma GCC visibility push(default)
namespace reel::nn {

/// Batch renormalization: in training, the normalized value is scaled by r and shifted by d, toward
/// what running statistics would give.
struct Renorm {
  double momentum = 0.99;                            ///< That of those statistics.
  double rmin = 0;                                   ///< The least r.
  double rmax = std::numeric_limits<double>::max();  ///< The greatest r.
  double dmax = std::numeric_limits<double>::max();  ///< The greatest |d|.
};

/// Takes the input's shape, and gives a scale and a shift for the normalized value in training.
using Adjustment = std::function<std::pair<Tensor, Tensor>(const Tensor& shape)>;

/// Options of a batch-norm layer.
struct BatchNormOptions {
  /// The share of a moving statistic that each update keeps.
  double momentum = scoped_or(&BatchNormOptions::momentum, 0.99);
  /// Added to the variance.
  double epsilon = scoped_or(&BatchNormOptions::epsilon, 1e-3);
  /// Whether there is a "beta".
  bool center = scoped_or(&BatchNormOptions::center, true);
  /// Whether there is a "gamma".
  bool scale = scoped_or(&BatchNormOptions::scale, true);
  /// If not, neither optimizers nor training calls change it.
  bool trainable = scoped_or(&BatchNormOptions::trainable, true);
  /// The axes that have statistics of their own.
  std::vector<int> axes = scoped_or(&BatchNormOptions::axes, {-1});
  /// Adds "moving_stddev", "renorm_mean" and "renorm_stddev".
  std::optional<Renorm> renorm = scoped_or(&BatchNormOptions::renorm, {});
  /// Normalize groups of this many rows, taken at even strides, apart.
  std::optional<std::int64_t> virtual_batch_size =
      scoped_or(&BatchNormOptions::virtual_batch_size, {});
  /// Applied before gamma and beta.
  Adjustment adjustment = scoped_or(&BatchNormOptions::adjustment, {});
  /// In training, use the statistics of all ranks' batches together, which may differ in size.
  bool synchronized = scoped_or(&BatchNormOptions::synchronized, false);
  /// In a graph, the output runs the updates, which then join no collection.
  bool updates_in_place = scoped_or(&BatchNormOptions::updates_in_place, false);
  /// Its scope; by default "batch_normalization", numbered.
  std::string name{};
};

/// Normalizes each channel. Its variables are "gamma", "beta", "moving_mean" and "moving_variance".
/// As in TensorFlow, the moving variance follows the unbiased estimate for plain inputs of rank 4,
/// and the biased one otherwise.
class BatchNorm : public Layer {
 public:
  /// A layer for any number of channels.
  explicit BatchNorm(BatchNormOptions options = {});

  /// In training, uses the batch's statistics and moves the averages toward them; otherwise uses
  /// the averages. In a Graph the updates join `keys::update_ops`, and `minimize` runs them.
  Tensor operator()(const Tensor& x, const Training& training);

 private:
  friend struct detail::Access;
  BatchNorm(BatchNormOptions options, const char* default_name);

  class Call;

  BatchNormOptions options_;
  const char* default_name_;
  Variable gamma_;
  Variable beta_;
  Variable moving_mean_;
  Variable moving_variance_;
  Variable moving_stddev_;
  Variable renorm_mean_;
  Variable renorm_stddev_;
};

/// Makes a BatchNorm layer and applies it.
inline Tensor batch_norm(const Tensor& x, const Training& training, BatchNormOptions options = {}) {
  return BatchNorm(std::move(options))(x, training);
}

// The layers below keep no statistics. Their variables are "beta" and "gamma", [channels].

/// Options of a layer-norm layer.
struct LayerNormOptions {
  /// Added to the variance.
  double epsilon = scoped_or(&LayerNormOptions::epsilon, 1e-12);
  /// It normalizes over this axis and those after it.
  int first_axis = scoped_or(&LayerNormOptions::first_axis, -1);
  /// Whether there is a "beta".
  bool center = scoped_or(&LayerNormOptions::center, true);
  /// Whether there is a "gamma".
  bool scale = scoped_or(&LayerNormOptions::scale, true);
  /// Whether optimizers step its variables.
  bool trainable = scoped_or(&LayerNormOptions::trainable, true);
  /// Its scope; by default "LayerNorm", numbered.
  std::string name{};
};

/// Normalizes each item over its last axes.
class LayerNorm : public Layer {
 public:
  /// A layer for any number of channels.
  explicit LayerNorm(LayerNormOptions options = {});

  /// Applies the layer.
  Tensor operator()(const Tensor& x);

 private:
  LayerNormOptions options_;
  Variable gamma_;
  Variable beta_;
};

/// Options of an RMS norm.
struct RMSNormOptions {
  /// Added to the mean of the squares.
  double epsilon = scoped_or(&RMSNormOptions::epsilon, 1e-6);
  /// Whether optimizers step its variable.
  bool trainable = scoped_or(&RMSNormOptions::trainable, true);
  /// Its scope; by default "RMSNorm", numbered.
  std::string name{};
};

/// Divides by the root mean square over the last axis, and multiplies by its variable "gamma".
class RMSNorm : public Layer {
 public:
  /// A layer for any number of channels.
  explicit RMSNorm(RMSNormOptions options = {});

  /// Applies the layer.
  Tensor operator()(const Tensor& x);

 private:
  RMSNormOptions options_;
  Variable gamma_;
};

/// Makes a LayerNorm layer and applies it.
inline Tensor layer_norm(const Tensor& x, LayerNormOptions options = {}) {
  return LayerNorm(std::move(options))(x);
}

/// Options of a group-norm layer.
struct GroupNormOptions {
  /// How many; with none, one for each channel, which is instance norm.
  std::optional<std::int64_t> groups = scoped_or(&GroupNormOptions::groups, 32);
  /// Added to the variance.
  double epsilon = scoped_or(&GroupNormOptions::epsilon, 1e-6);
  /// Whether there is a "beta".
  bool center = scoped_or(&GroupNormOptions::center, true);
  /// Whether there is a "gamma".
  bool scale = scoped_or(&GroupNormOptions::scale, true);
  /// Whether optimizers step its variables.
  bool trainable = scoped_or(&GroupNormOptions::trainable, true);
  /// Its scope; by default "GroupNorm" or "InstanceNorm", numbered.
  std::string name{};
};

/// Normalizes each item over its spatial axes and each of some equal runs of channels.
class GroupNorm : public Layer {
 public:
  /// A layer for any multiple of its groups.
  explicit GroupNorm(GroupNormOptions options = {});

  /// Applies the layer.
  Tensor operator()(const Tensor& x);

 private:
  GroupNormOptions options_;
  Variable gamma_;
  Variable beta_;
};

/// Makes a GroupNorm layer and applies it.
inline Tensor group_norm(const Tensor& x, GroupNormOptions options = {}) {
  return GroupNorm(std::move(options))(x);
}

/// `group_norm` with a group for each channel.
inline Tensor instance_norm(const Tensor& x, GroupNormOptions options = {}) {
  options.groups.reset();
  return group_norm(x, std::move(options));
}

}  // namespace reel::nn
#pragma GCC visibility pop
