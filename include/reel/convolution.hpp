#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

// Images are channels-last: [batch, spatial axes..., channels], with one to three spatial axes.

/// A size for each spatial axis: one number for all of them, or a braced list.
class PerAxis {
 public:
  /// The same size on every axis.
  PerAxis(std::int64_t size) : sizes_{size} {}
  /// One size per axis, outermost first.
  PerAxis(std::initializer_list<std::int64_t> sizes) : sizes_(sizes) {}

  /// One size per axis. Throws if a list has another length, or a size is below 1.
  Shape expand(int axes) const;

 private:
  detail::Dims sizes_;
};

/// How the edges of the spatial axes are treated.
class Padding {
 public:
  /// The rules that need no numbers.
  enum Rule : std::uint8_t {
    valid,  ///< No padding: windows stay inside the input.
    same,   ///< Enough for ceil(extent / stride) windows; an odd cell goes at the end.
  };

  /// `Padding::valid` or `Padding::same`.
  Padding(Rule rule) : rule_(rule) {}
  /// Cells to add before and after each spatial axis: `{{1, 1}, {0, 2}}`.
  Padding(std::initializer_list<std::pair<std::int64_t, std::int64_t>> cells) : cells_(cells) {}

  /// The rule, which is `valid` when cells are given.
  Rule rule() const { return rule_; }
  /// The cells that were given, if any.
  const std::vector<std::pair<std::int64_t, std::int64_t>>& cells() const { return cells_; }

 private:
  Rule rule_ = valid;
  std::vector<std::pair<std::int64_t, std::int64_t>> cells_;
};

/// Options of `conv`.
struct ConvOptions {
  PerAxis strides = 1;               ///< The step between windows.
  Padding padding = Padding::valid;  ///< Padded cells are zeros.
  PerAxis dilations = 1;             ///< The step between a window's cells.
};

/// Cross-correlates `x` with `filter`, which is [window..., channels / groups, outputs], giving
/// [batch, windows..., outputs]. The filter's rank tells the number of spatial axes. If it has
/// fewer input channels than `x`, the channels are convolved in that many separate groups.
Tensor conv(const Tensor& x, const Tensor& filter, const ConvOptions& options = {});

/// Convolves each channel by itself. `filter` is [window..., channels, multiplier], and channel c
/// gives the outputs from c * multiplier on.
Tensor depthwise_conv(const Tensor& x, const Tensor& filter, const ConvOptions& options = {});

/// Options of `conv_transpose`. The first three are those of the convolution that it transposes.
struct ConvTransposeOptions {
  PerAxis strides = 1;               ///< The factor by which the image grows.
  Padding padding = Padding::valid;  ///< Padded cells are cut from the result.
  PerAxis dilations = 1;             ///< The step between a window's cells.
  /// The result's shape, since several convolve to that of `x`. By default the smallest, or under
  /// `Padding::same` each extent times its stride. More channels than the filter's mean groups.
  std::optional<Sizes> shape{};
};

/// The transpose of `conv`, which is also its gradient by its input. `filter` is
/// [window..., outputs, channels of x].
Tensor conv_transpose(const Tensor& x, const Tensor& filter,
                      const ConvTransposeOptions& options = {});

/// The cells of each window, in row-major order, as the channels of one pixel:
/// [batch, windows..., cells * channels]. `x` is floating-point, of known rank.
Tensor patches(const Tensor& x, const PerAxis& window, const ConvOptions& options = {});

/// Options of pooling.
struct PoolOptions {
  std::optional<PerAxis> strides{};  ///< The step between windows; by default, the window.
  Padding padding = Padding::valid;  ///< Padded cells are ignored.
};

/// The largest element of each window, per channel, or NaN if there is one. Among equals, the
/// gradient goes to the first. The rank of `x` must be known.
Tensor max_pool(const Tensor& x, const PerAxis& window, const PoolOptions& options = {});

/// The mean of each window, per channel. The rank of `x` must be known.
Tensor avg_pool(const Tensor& x, const PerAxis& window, const PoolOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
