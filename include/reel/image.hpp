#pragma once

#include <cstdint>
#include <limits>

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel::image {

// Images are [..., height, width, channels], of known rank, and a `size` is {height, width}.
// Results that blend pixels of integer images are float32. Conventions are TensorFlow 1's.

/// How a value between pixels is found.
enum class Method : std::uint8_t {
  bilinear,  ///< From the two nearest on each axis.
  nearest,   ///< The nearest one as it is.
  bicubic,   ///< From the four nearest on each axis, with PyTorch's weights. It may overshoot.
};

/// Where `resize` puts the new pixels on the old ones.
enum class Grid : std::uint8_t {
  origin,      ///< Pixel i lies at i * old / new, as in TensorFlow 1.
  corners,     ///< The first and last pixels of both lie on each other.
  half_pixel,  ///< The outer edges of both lie on each other, as in PyTorch and TensorFlow 2.
};

/// Options of `resize`.
struct ResizeOptions {
  Method method = Method::bilinear;  ///< See Method.
  Grid grid = Grid::origin;          ///< See Grid.
  /// Smooths an image that shrinks, so that every pixel counts, as Pillow does. It needs a method
  /// that blends.
  bool antialias = false;
};

/// The images at another size. A `size` of one or three extents resizes that many axes before the
/// channels.
Tensor resize(const Tensor& images, const Sizes& size, const ResizeOptions& options = {});

/// Options of `crop_and_resize`.
struct CropOptions {
  Method method = Method::bilinear;  ///< Unless `nearest`, the boxes have a gradient too.
  double outside = 0;                ///< The value at points beyond the image.
};

/// A crop of `size` for each of `boxes`, from the image in the batch that `sources` gives for it. A
/// box is (y1, x1, y2, x2), where 0 is the first pixel and 1 the last, and may be flipped.
Tensor crop_and_resize(const Tensor& images, const Tensor& boxes, const Tensor& sources,
                       const Sizes& size, const CropOptions& options = {});

/// What `grid_sample` finds beyond the edge of an image.
enum class Border : std::uint8_t {
  zeros,    ///< Nothing.
  edge,     ///< The nearest pixel.
  reflect,  ///< The image's mirror image.
};

/// Options of `grid_sample`.
struct SampleOptions {
  Method method = Method::bilinear;  ///< Unless `nearest`, the grid has a gradient too.
  Border border = Border::zeros;     ///< See Border.
  /// -1 and 1 are the middles of the first and last pixels, and not their outer edges.
  bool corners = false;
};

/// From each image of a batch, the pixels at its points in `grid`: [batch, ..., 2] gives
/// [batch, ..., channels]. As in PyTorch a point is (x, y), each from -1 to 1 across the image. A
/// volume's points are (x, y, z).
Tensor grid_sample(const Tensor& images, const Tensor& grid, const SampleOptions& options = {});

/// Options of `affine_grid`.
struct GridOptions {
  bool corners = false;  ///< As for `grid_sample`.
};

/// The grids of `size` whose points are moved by `transforms`, which is [batch, 2, 3], or
/// [batch, 3, 4] for volumes.
///
///     Tensor mirror = tensor({{{-1.F, 0.F, 0.F}, {0.F, 1.F, 0.F}}});
///     image::grid_sample(ones({1, 8, 8, 3}), image::affine_grid(mirror, {4, 4}));
Tensor affine_grid(const Tensor& transforms, const Sizes& size, const GridOptions& options = {});

/// Options of `glimpse`.
struct GlimpseOptions {
  bool centered = true;  ///< Measure from the image's center, in half units; else from its corner.
  bool normalized = true;  ///< The unit is the image's extent; else a pixel.
};

/// From each image of a batch, the part of `size` around its row of `centers`, which is (y, x). By
/// default -1 and 1 are the image's edges. Beyond them are zeros.
Tensor glimpse(const Tensor& images, const Tensor& centers, const Sizes& size,
               const GlimpseOptions& options = {});

/// The middle of the images, cut or padded with zeros to `size`. An odd cell is at the end.
Tensor crop_or_pad(const Tensor& images, const Sizes& size);

/// For each image, the sum of the absolute differences between neighbouring pixels.
Tensor total_variation(const Tensor& images);

/// Each image with a mean of 0 and a deviation of 1. A flat one becomes zeros.
Tensor standardize(const Tensor& images);

/// Converts to `dtype`, with white being 1 in a floating-point type and the largest value in an
/// integer one. Values out of an integer type's range become the nearest end.
Tensor convert(const Tensor& images, DType dtype);

/// Options of `non_max_suppression`.
struct SuppressionOptions {
  /// A box goes if its intersection over union with one that stays is above this, from 0 to 1.
  double max_overlap = 0.5;
  /// A box goes unless its score is above this.
  double min_score = std::numeric_limits<double>::lowest();
};

/// The int32 positions of the boxes that stay, best first, and at most `limit` of them. `boxes` is
/// [count, 4], two opposite corners (y, x) each. Among equal scores the first wins.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, Operand limit,
                           const SuppressionOptions& options = {});

}  // namespace reel::image
#pragma GCC visibility pop
