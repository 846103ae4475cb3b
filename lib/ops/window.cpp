#include "ops/window.hpp"

#include <algorithm>

#include "core/recorder.hpp"

namespace reel {
namespace {

// Keeps the products of sizes, strides and padding far from overflow.
constexpr std::int64_t largest_size = INT32_MAX;

}  // namespace

Shape PerAxis::expand(int axes) const {
  if (sizes_.size() != 1 && static_cast<int>(sizes_.size()) != axes) {
    detail::fail("{} sizes were given for {} spatial axes", sizes_.size(), axes);
  }
  for (const std::int64_t size : sizes_) {
    if (size < 1 || size > largest_size) {
      detail::fail("windows, strides and dilations must be from 1 to {}, got {}", largest_size,
                   size);
    }
  }
  return Shape(sizes_.size() == 1 ? detail::Dims(axes, sizes_[0]) : sizes_);
}

namespace detail {

WindowAttributes window_attributes(std::string_view function, int rank, const PerAxis& window,
                                   const ConvOptions& options) try {
  if (rank == unknown) fail("the rank must be known");
  if (rank < 3 || rank > 5) {
    fail("needs rank 3, 4 or 5, for 1 to 3 spatial axes; got rank {}", rank);
  }
  const int axes = rank - 2;
  WindowAttributes attributes{.window = window.expand(axes),
                              .strides = options.strides.expand(axes),
                              .dilations = options.dilations.expand(axes),
                              .same = options.padding.rule() == Padding::same,
                              .pad_before = Shape(Dims(axes)),
                              .pad_after = Shape(Dims(axes))};
  const auto& cells = options.padding.cells();
  if (!cells.empty() && std::ssize(cells) != axes) {
    fail("padding was given for {} axes, but there are {} spatial axes", cells.size(), axes);
  }
  for (int axis = 0; axis < std::ssize(cells); ++axis) {
    const auto [before, after] = cells[axis];
    if (std::min(before, after) < 0 || std::max(before, after) > largest_size) {
      fail("padding must be from 0 to {}, got {} and {}", largest_size, before, after);
    }
    attributes.pad_before.set(axis, before);
    attributes.pad_after.set(axis, after);
  }
  return attributes;
} catch (Error& error) {
  if (listeners.composing.empty()) error.surround(fmt::format("{}: ", function));
  throw;
}

Shape windowed_shape(const Shape& image, const Shape& window, const WindowAttributes& attributes,
                     std::int64_t channels) {
  const int axes = attributes.strides.rank();
  if (image.has_rank() && image.rank() != axes + 2) {
    fail("windows over {} axes need an input of rank {}, got shape {}", axes, axes + 2, image);
  }
  Shape shape{image[0]};
  for (int axis = 0; axis < axes; ++axis) {
    shape.push_back(resolve_window(attributes, axis, image[axis + 1], window[axis]).output);
  }
  shape.push_back(channels);
  return shape;
}

}  // namespace detail
}  // namespace reel
