// From a position in row-major order to the offsets in several strided arrays.
#pragma once

#include <array>

#include "device/launch.hpp"

namespace reel::detail::gpu {

template <int N>
struct Layout {
  static constexpr int most_axes = 6;

  struct Axis {
    Whole extent;
    Whole strides[N];
  };

  REEL_DEVICE void locate(Whole position, Whole (&offsets)[N]) const {
    for (int i = 0; i < N; ++i) {
      offsets[i] = starts[i];
    }
    for (int k = 0; k < rank; ++k) {
      const Whole rest = k == rank - 1 ? 0 : position / axes[k].extent;
      const Whole along = position - rest * axes[k].extent;
      for (int i = 0; i < N; ++i) {
        offsets[i] += along * axes[k].strides[i];
      }
      position = rest;
    }
  }

  Whole size = 1;
  Whole starts[N] = {};
  int rank = 0;
  Axis axes[most_axes] = {};  // innermost first
};

// Calls `visit(layout)` for parts that cover `shape`. Axes that all arrays cross evenly are merged,
// and then there is nearly always one part.
template <int N, class Visit>
void for_each_layout(const Shape& shape, const std::array<Dims, N>& strides, const Visit& visit) {
  SmallVector<typename Layout<N>::Axis, 8> axes;
  if (shape.size() == 0) {
    return;
  }
  for (int k = shape.rank() - 1; k >= 0; --k) {
    if (shape[k] == 1) {
      continue;
    }
    typename Layout<N>::Axis next{shape[k], {}};
    bool merges = !axes.empty();
    for (int i = 0; i < N; ++i) {
      next.strides[i] = strides[i][k];
      merges = merges && next.strides[i] == axes.back().strides[i] * axes.back().extent;
    }
    if (merges) {
      axes.back().extent *= next.extent;
    } else {
      axes.push_back(next);
    }
  }
  Layout<N> layout;
  layout.rank = std::min(static_cast<int>(axes.size()), Layout<N>::most_axes);
  for (int k = 0; k < layout.rank; ++k) {
    layout.size *= (layout.axes[k] = axes[k]).extent;
  }
  for (Whole part = 0; part < shape.size() / layout.size; ++part) {
    std::ranges::fill(layout.starts, 0);
    Whole rest = part;
    for (std::size_t k = layout.rank; k < axes.size(); rest /= axes[k++].extent) {
      for (int i = 0; i < N; ++i) {
        layout.starts[i] += rest % axes[k].extent * axes[k].strides[i];
      }
    }
    visit(layout);
  }
}

}  // namespace reel::detail::gpu
