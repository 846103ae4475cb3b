// Where the windows of a convolution or pooling lie on one image.
#pragma once

#include <algorithm>
#include <array>

#include "core/allocator.hpp"
#include "core/op_attributes.hpp"
#include "cpu/loops.hpp"

namespace reel::detail::host {

struct WindowGrid {
  // `image` is [batch, spatial axes..., channels], and `window` starts with the window's extents.
  WindowGrid(const WindowAttributes& attributes, const Shape& image, const Shape& window);

  int64_t pixels() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t windows() const { return axes[0].output * axes[1].output * axes[2].output; }
  int64_t cells() const { return axes[0].window * axes[1].window * axes[2].window; }

  // Fills the `pixels` of a Windows for `count` windows from `first` on.
  void list_cells(int64_t first, int64_t count, int64_t* pixels) const;

  // Calls `visit(windows, number of the first)` for [begin, end), at most `tile` at a time.
  template <class Visit>
  void for_each_tile(int64_t begin, int64_t end, int64_t tile, int64_t channels,
                     const Visit& visit) const {
    const Scratch<int64_t> listed(std::min(tile, end - begin) * cells());
    for (int64_t first = begin; first < end; first += tile) {
      const int64_t count = std::min(tile, end - first);
      list_cells(first, count, listed.data());
      visit(Windows{listed.data(), count, cells(), channels}, first);
    }
  }

  bool operator==(const WindowGrid&) const = default;

  int rank;
  std::array<WindowAxis, 3> axes;  // those that the image lacks come first, with extent 1
};

// A convolution's sizes. Channels are counted per group.
struct Convolution {
  WindowGrid grid;
  int64_t batch;
  int64_t groups;
  int64_t channels;
  int64_t outputs;

  bool operator==(const Convolution&) const = default;
};

}  // namespace reel::detail::host
