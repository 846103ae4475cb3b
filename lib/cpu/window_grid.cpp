#include "cpu/window_grid.hpp"

namespace reel::detail::host {
namespace {

// The position on one axis of a window's cell, or -1 in the padding.
int64_t position(const WindowAxis& axis, int64_t window, int64_t cell) {
  const int64_t at = window * axis.stride - axis.pad_before + cell * axis.dilation;
  return at >= 0 && at < axis.input ? at : -1;
}

}  // namespace

WindowGrid::WindowGrid(const WindowAttributes& attributes, const Shape& image, const Shape& window)
    : rank(attributes.strides.rank()) {
  for (int axis = 0; axis < rank; ++axis) {
    axes[3 - rank + axis] = resolve_window(attributes, axis, image[axis + 1], window[axis]);
  }
}

void WindowGrid::list_cells(int64_t first, int64_t count, int64_t* pixels) const {
  const auto [deep, high, wide] = axes;
  for (int64_t window = first; window < first + count; ++window) {
    const int64_t column = window % wide.output;
    const int64_t row = window / wide.output % high.output;
    const int64_t layer = window / wide.output / high.output;
    for (int64_t d = 0; d < deep.window; ++d) {
      const int64_t z = position(deep, layer, d);
      for (int64_t h = 0; h < high.window; ++h) {
        const int64_t y = position(high, row, h);
        for (int64_t w = 0; w < wide.window; ++w) {
          const int64_t x = position(wide, column, w);
          *pixels++ = (z | y | x) < 0 ? -1 : (z * high.input + y) * wide.input + x;
        }
      }
    }
  }
}

}  // namespace reel::detail::host
