// Values between pixels, as weighted sums of gathers.
#pragma once

#include <reel/image.hpp>

namespace reel::detail {

struct Interpolation {
  image::Method method;
  double slope = -0.75;  // of the cubic kernel, at a distance of one pixel
  // Pixels beyond the edge get no weight, and the others more. Otherwise they repeat the edge.
  bool excludes_outside = false;
  // The result is the largest weighted pixel, and not their sum.
  bool takes_largest_tap = false;
};

// `x` at a vector of `positions` along `axis`, by a method that blends. If the scalar `scale` is
// defined and below 1, the kernel widens by its inverse.
Tensor interpolated(const Tensor& x, int axis, const Tensor& positions, const Interpolation& how,
                    const Tensor& scale = {});

// The pixels of [batch, spatial axes..., channels] at points. `which` gives the int64 position in
// the batch, and `positions` those on the spatial axes, in pixels. They all broadcast.
Tensor sampled_at(const Tensor& images, const Tensor& which, const std::vector<Tensor>& positions,
                  const Interpolation& how, image::Border border, bool corners = false);

}  // namespace reel::detail
