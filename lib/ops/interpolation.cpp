#include "ops/interpolation.hpp"

#include "core/element.hpp"
#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

using image::Border;
using image::Method;

// How many pixels on each side have a weight.
int radius_of(const Interpolation& how) { return how.method == Method::bicubic ? 2 : 1; }

// The weight of a pixel at a distance of at most 1, and of one from 1 to the radius.
Tensor near_weight(const Tensor& distance, const Interpolation& how) {
  if (how.method != Method::bicubic) return 1 - distance;
  return ((how.slope + 2) * distance - (how.slope + 3)) * square(distance) + 1;
}

Tensor far_weight(const Tensor& distance, const Interpolation& how) {
  return how.slope * (distance - 1) * square(distance - 2);
}

// A pixel with its weight, for each position.
struct Tap {
  Tensor index;
  Tensor weight;  // undefined for the nearest
};

std::vector<Tap> taps_around(const Tensor& positions, const Interpolation& how) {
  constexpr double farthest = 0x1p60;  // from which a few more steps do not overflow
  const auto as_index = [&](const Tensor& whole) {
    return cast(clip(whole, -farthest, farthest), int64);
  };
  if (how.method == Method::nearest) return {{as_index(round(positions)), {}}};
  const Tensor below = floor(stop_gradient(positions));
  const Tensor fraction = positions - below;
  const Tensor first = as_index(below);
  std::vector<Tap> taps;
  for (int step = 1 - radius_of(how); step <= radius_of(how); ++step) {
    const Tensor distance = step <= 0 ? fraction - step : step - fraction;
    taps.push_back({first + step, step == 0 || step == 1 ? near_weight(distance, how)
                                                         : far_weight(distance, how)});
  }
  return taps;
}

Tensor is_inside(const Tensor& index, const Tensor& extent) {
  return (index >= 0) & (index < extent);
}

// With `corners` the mirror is the middle of the last pixel, and else its outer edge.
Tensor reflected(const Tensor& index, const Tensor& extent, bool corners) {
  const Tensor period = maximum(2 * (extent - (corners ? 1 : 0)), 1);
  const Tensor place = mod(index, period);
  return where(place < extent, place, period - place - (corners ? 0 : 1));
}

// The number of taps follows the scale, so they lie along an axis.
Tensor smoothed(const Tensor& x, int axis, const Tensor& positions, const Interpolation& how,
                const Tensor& scale) {
  const Tensor extent = extent_of(x, axis);
  const Tensor narrowing = minimum(cast(scale, positions.dtype()), 1);
  const Tensor reach =
      minimum(cast(ceil(radius_of(how) / narrowing), int64), radius_of(how) * extent);
  const Tensor at = expand_dims(positions, 1);
  const Tensor indices = cast(floor(at), int64) + (arange(2 * reach) + 1 - reach);
  const Tensor distance = abs(cast(indices, at.dtype()) - at) * narrowing;
  Tensor weights = where(distance < 1, near_weight(distance, how),
                         where(distance < radius_of(how), far_weight(distance, how), 0));
  if (how.excludes_outside) weights = where(is_inside(indices, extent), weights, 0);
  weights = cast(weights / sum(weights, 1, true), x.dtype());
  return sum(gather(x, clip(indices, 0, extent - 1), axis) *
                 with_trailing_axes(weights, x.rank() - axis - 1),
             axis + 1);
}

class PointSampler {
 public:
  PointSampler(const Tensor& images, const std::vector<Tensor>& positions, const Interpolation& how,
               Border border, bool corners)
      : pixels_(merge_axes(images, 0, static_cast<int>(positions.size()) + 1)), how_(how) {
    for (const Tensor& along : positions) {
      Axis& axis = axes_.emplace_back(
          Axis{extent_of(images, static_cast<int>(axes_.size()) + 1), taps_around(along, how)});
      for (Tap& tap : axis.taps) {
        axis.inside.push_back(border == Border::zeros ? is_inside(tap.index, axis.extent)
                                                      : Tensor());
        tap.index = border == Border::reflect ? reflected(tap.index, axis.extent, corners)
                                              : clip(tap.index, 0, axis.extent - 1);
      }
    }
  }

  // `offset` counts the pixels of the axes before `first`.
  Tensor from_axis(std::size_t first, const Tensor& offset) const {
    if (first == axes_.size()) return gather(pixels_, offset);
    const Axis& axis = axes_[first];
    Tensor total;
    for (std::size_t i = 0; i < axis.taps.size(); ++i) {
      const auto& [index, weight] = axis.taps[i];
      Tensor part = from_axis(first + 1, offset * axis.extent + index);
      if (axis.inside[i].defined()) part = where(expand_dims(axis.inside[i], -1), part, 0);
      if (weight.defined()) part = part * expand_dims(cast(weight, part.dtype()), -1);
      total = how_.takes_largest_tap && i > 0 ? maximum(total, part) : add_present(total, part);
    }
    return total;
  }

 private:
  struct Axis {
    Tensor extent;
    std::vector<Tap> taps;
    std::vector<Tensor> inside{};  // for each tap, if there are zeros beyond the edge
  };

  Tensor pixels_;
  Interpolation how_;
  std::vector<Axis> axes_;
};

}  // namespace

Tensor interpolated(const Tensor& x, int given_axis, const Tensor& positions,
                    const Interpolation& how, const Tensor& scale) {
  const int axis = checked_axis(given_axis, known_rank(x));
  if (scale.defined()) return smoothed(x, axis, positions, how, scale);
  const Tensor extent = extent_of(x, axis);
  std::vector<Tap> taps = taps_around(positions, how);
  Tensor whole;
  for (Tap& tap : taps) {
    if (!how.excludes_outside) break;
    tap.weight = where(is_inside(tap.index, extent), tap.weight, 0);
    whole = add_present(whole, tap.weight);
  }
  Tensor total;
  for (const auto& [index, weight] : taps) {
    const Tensor share = cast(whole.defined() ? weight / whole : weight, x.dtype());
    total = add_present(total, gather(x, clip(index, 0, extent - 1), axis) *
                                   with_trailing_axes(share, x.rank() - axis - 1));
  }
  return total;
}

Tensor sampled_at(const Tensor& images, const Tensor& which, const std::vector<Tensor>& positions,
                  const Interpolation& how, Border border, bool corners) {
  return PointSampler(images, positions, how, border, corners).from_axis(0, which);
}

}  // namespace detail

using namespace detail;

Tensor image::grid_sample(const Tensor& images, const Tensor& grid, const SampleOptions& options) {
  return composed("image::grid_sample", [&] {
    constexpr int most_spatial_axes = 4;  // each multiplies the number of taps
    const int axes = known_rank(images, 3) - 2;
    if (axes > most_spatial_axes)
      fail("takes at most {} spatial axes, got {}", most_spatial_axes, describe(images));
    require(grid, Accepts::floats);
    const int rank = known_rank(grid, 2);
    const Tensor sizes = joined({extent_of(images, 0), extents_of(grid, 1, -1), axes});
    const Tensor points = cast(with_shape(grid, sizes, "the grid"), computed_as(grid.dtype()));
    std::vector<Tensor> positions;
    for (int axis = 0; axis < axes; ++axis) {
      const Tensor share = (points(ellipsis, axes - 1 - axis) + 1) / 2;
      const Tensor extent = cast(extent_of(images, axis + 1), points.dtype());
      positions.push_back(options.corners ? share * (extent - 1) : share * extent - 0.5);
    }
    const bool blends = options.method != Method::nearest;
    const bool is_float = is_floating(images.dtype());
    const Tensor wide =
        blends ? cast(images, is_float ? computed_as(images.dtype()) : float32) : images;
    const Tensor which = with_trailing_axes(arange(extent_of(images, 0)), rank - 2);
    const Tensor result =
        sampled_at(wide, which, positions, {options.method}, options.border, options.corners);
    return is_float ? cast(result, images.dtype()) : result;
  });
}

Tensor image::affine_grid(const Tensor& transforms, const Sizes& size, const GridOptions& options) {
  return in_floats("image::affine_grid", transforms, [&](const Tensor& matrices) {
    shape_from(size.tensor());
    const Tensor extents = cast(size.tensor(), int64);
    const std::vector<Tensor> counts = unstack(extents);
    const int axes = static_cast<int>(counts.size());
    require_shape(matrices, {unknown, axes, axes + 1}, "the transforms");
    std::vector<Tensor> coordinates;
    for (int axis = axes - 1; axis >= 0; --axis) {
      const Tensor count = cast(counts[axis], matrices.dtype());
      const Tensor centred = 2 * cast(arange(counts[axis]), count.dtype()) + 1 - count;
      const Tensor scaled = centred / (options.corners ? maximum(count - 1, 1) : count);
      coordinates.push_back(broadcast_to(with_trailing_axes(scaled, axes - 1 - axis), extents));
    }
    coordinates.push_back(ones(extents, matrices.dtype()));
    const Tensor points =
        matmul(merge_axes(stack(coordinates, -1), 0, axes), matrices, {.transpose_b = true});
    return reshape(points, joined({extent_of(matrices, 0), extents, axes}));
  });
}

}  // namespace reel
