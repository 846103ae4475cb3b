// Resizing and cropping images, as gathers at computed positions.
#include <reel/image.hpp>

#include "ops/all.hpp"
#include "ops/interpolation.hpp"

namespace reel::image {

using namespace detail;

namespace {

// The extents in `size`, as int64 scalars.
std::vector<Tensor> listed_extents(const Sizes& size, std::int64_t count = 2) {
  known_integers(size.tensor());
  require_shape(size.tensor(), {count}, "the size");
  return unstack(
      cast(checked(size.tensor(), size.tensor() > 0, "the size must be positive"), int64));
}

DType blended_type(const Tensor& images) { return images.dtype() == float64 ? float64 : float32; }

Tensor blended_result(const Tensor& blend, const Tensor& images) {
  return is_floating(images.dtype()) ? cast(blend, images.dtype()) : blend;
}

// Whole `positions`, as indices on an axis of `extent`.
Tensor clamped(const Tensor& positions, const Tensor& extent) {
  return clip(cast(positions, int64), 0, extent - 1);
}

// The values at fractional `positions`, of which `fetch` gives those at whole ones with
// `later_axes` more axes. Unlike `interpolated`, it rounds as TensorFlow does.
template <class Fetch>
Tensor between_pixels(const Tensor& positions, const Tensor& extent, int later_axes,
                      const Fetch& fetch) {
  const Tensor below = floor(stop_gradient(positions));
  const Tensor before = fetch(clamped(below, extent));
  const Tensor after = fetch(clamped(ceil(positions), extent));
  return (after - before) * with_trailing_axes(positions - below, later_axes) + before;
}

Tensor resized_axis(const Tensor& images, int axis, const Tensor& count,
                    const ResizeOptions& options) {
  const bool nearest = options.method == Method::nearest;
  // TensorFlow's choice of the nearest pixel depends on rounding in float32.
  const DType dtype = nearest ? float32 : images.dtype();
  const Tensor extent = extent_of(images, axis);
  const int ends = options.grid == Grid::corners ? 1 : 0;
  const double centre = options.grid == Grid::half_pixel ? 0.5 : 0;
  const Tensor scale = cast(extent - ends, dtype) / cast(maximum(count - ends, 1), dtype);
  const Tensor positions = (cast(arange(count), dtype) + centre) * scale;
  const auto fetch = [&](const Tensor& at) { return gather(images, at, axis); };
  if (nearest) return fetch(clamped(positions + 0.5 * ends, extent));
  if (options.antialias) {
    return interpolated(images, axis, positions - centre, {options.method, -0.5, true}, 1 / scale);
  }
  if (options.method == Method::bicubic) {
    return interpolated(images, axis, positions - centre, {Method::bicubic});
  }
  return between_pixels(positions - centre, extent, -axis - 1, fetch);
}

// `count` positions from the first edge of each box to its second; one lies in the middle.
Tensor across_boxes(const Tensor& first, const Tensor& second, const Tensor& count,
                    const Tensor& extent) {
  const DType dtype = first.dtype();
  const Tensor share =
      where(count == 1, 0.5, cast(arange(count), dtype) / cast(maximum(count - 1, 1), dtype));
  return (expand_dims(first, 1) * (1 - share) + expand_dims(second, 1) * share) *
         cast(extent - 1, dtype);
}

Tensor within(const Tensor& positions, const Tensor& extent) {
  return (positions >= 0) & (positions <= cast(extent - 1, positions.dtype()));
}

void require_batch(const Tensor& images) {
  require_shape(images, {unknown, unknown, unknown, unknown}, "the images");
}

// `pixels` where both the row and the column are in `images`.
Tensor where_inside(const Tensor& images, const Tensor& rows, const Tensor& columns,
                    const Tensor& pixels, Operand outside) {
  const Tensor inside =
      within(rows, extent_of(images, -3)) & within(columns, extent_of(images, -2));
  return where(expand_dims(inside, -1), pixels, std::move(outside));
}

}  // namespace

Tensor resize(const Tensor& images, const Sizes& size, const ResizeOptions& options) {
  return composed("image::resize", [&] {
    const std::vector<Tensor> counts = listed_extents(size, unknown);
    const int axes = static_cast<int>(counts.size());
    known_rank(images, axes + 1);
    const bool blends = options.method != Method::nearest;
    if (options.antialias && !blends) fail("antialiasing needs a method that blends pixels");
    Tensor result = blends ? cast(images, blended_type(images)) : images;
    for (int axis = -2; axis >= -axes - 1; --axis) {
      result = resized_axis(result, axis, counts[axes + axis + 1], options);
    }
    return blends ? blended_result(result, images) : result;
  });
}

Tensor crop_and_resize(const Tensor& images, const Tensor& boxes, const Tensor& sources,
                       const Sizes& size, const CropOptions& options) {
  return composed("image::crop_and_resize", [&] {
    require_batch(images);
    require(boxes, Accepts::floats);
    const std::vector<Tensor> counts = listed_extents(size);
    const Tensor wide = cast(images, blended_type(images));
    const std::vector<Tensor> edges = unstack(
        cast(with_shape(boxes, joined({size_of(sources), 4}), "the boxes"), wide.dtype()), 1);
    const Tensor height = extent_of(images, 1);
    const Tensor width = extent_of(images, 2);
    const Tensor which = reshape(in_range(sources, extent_of(images, 0), Negatives::refused),
                                 joined({size_of(sources), 1, 1}));
    const Tensor rows = expand_dims(across_boxes(edges[0], edges[2], counts[0], height), 2);
    const Tensor columns = expand_dims(across_boxes(edges[1], edges[3], counts[1], width), 1);
    const Tensor pixels =
        options.method == Method::nearest
            ? wide(which, clamped(rows + 0.5, height), clamped(columns + 0.5, width))
        : options.method == Method::bicubic
            ? sampled_at(wide, which, {rows, columns}, {Method::bicubic}, Border::edge)
            : between_pixels(rows, height, 1, [&](const Tensor& row) {
                return between_pixels(columns, width, 1, [&](const Tensor& column) {
                  return wide(which, row, column);
                });
              });
    return blended_result(where_inside(images, rows, columns, pixels, options.outside), images);
  });
}

Tensor glimpse(const Tensor& images, const Tensor& centers, const Sizes& size,
               const GlimpseOptions& options) {
  return composed("image::glimpse", [&] {
    require_batch(images);
    const std::vector<Tensor> counts = listed_extents(size);
    const Tensor batch = extent_of(images, 0);
    const Tensor extents = cast(extents_of(images, 1, 3), float32);
    Tensor middle = cast(with_shape(centers, joined({batch, 2}), "the centers"), float32);
    if (options.normalized) middle *= extents;
    if (options.centered) middle = middle / 2 + extents / 2;
    const Tensor corner = cast(cast(middle - cast(stack(counts), float32) / 2, int32), int64);
    const Tensor rows = expand_dims(corner(Slice{}, 0, newaxis) + arange(counts[0]), 2);
    const Tensor columns = corner(Slice{}, 1, newaxis, newaxis) + arange(counts[1]);
    const Tensor pixels =
        images(with_trailing_axes(arange(batch), 2), clamped(rows, extent_of(images, 1)),
               clamped(columns, extent_of(images, 2)));
    return where_inside(images, rows, columns, pixels, 0);
  });
}

Tensor crop_or_pad(const Tensor& images, const Sizes& size) {
  return composed("image::crop_or_pad", [&] {
    known_rank(images, 3);
    const std::vector<Tensor> counts = listed_extents(size);
    const Tensor height = extent_of(images, -3);
    const Tensor width = extent_of(images, -2);
    const Tensor rows = expand_dims(arange(counts[0]) + trunc_divide(height - counts[0], 2), 1);
    const Tensor columns = arange(counts[1]) + trunc_divide(width - counts[1], 2);
    return where_inside(images, rows, columns,
                        images(ellipsis, clamped(rows, height), clamped(columns, width), Slice{}),
                        0);
  });
}

}  // namespace reel::image
