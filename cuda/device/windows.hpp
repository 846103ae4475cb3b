// Where the windows of a convolution or pooling lie on a batch. Pixels and windows are numbered
// through the batch, in row-major order.
#pragma once

#include "device/launch.hpp"

namespace reel::detail::gpu {

struct Windows {
  // `image` is [batch, spatial axes..., channels], and `window` starts with the window's extents.
  Windows(const WindowAttributes& attributes, const Shape& image, const Shape& window) {
    const int rank = attributes.strides.rank();
    for (int k = 0; k < rank; ++k) {
      axes[3 - rank + k] = resolve_window(attributes, k, image[k + 1], window[k]);
    }
    cells = axes[0].window * axes[1].window * axes[2].window;
  }

  // Calls `visit(cell, pixel)` for the cells of a window that are not padding.
  template <class Visit>
  REEL_DEVICE void for_each_cell(Whole window, const Visit& visit) const {
    relate<true>(window, visit);
  }

  // Calls `visit(cell, window)` for the windows that hold a pixel.
  template <class Visit>
  REEL_DEVICE void for_each_holder(Whole pixel, const Visit& visit) const {
    relate<false>(pixel, visit);
  }

  // The pixel under one cell of a window, or -1.
  REEL_DEVICE Whole pixel_at(Whole window, Whole cell) const {
    Whole pixel = 0;
    Whole stride = 1;
    for (int k = 2; k >= 0; --k) {
      const Whole at = across<true>(axes[k], window % axes[k].output, cell % axes[k].window);
      if (at < 0) {
        return -1;
      }
      pixel += at * stride;
      stride *= axes[k].input;
      window /= axes[k].output;
      cell /= axes[k].window;
    }
    return pixel + window * stride;
  }

  // On one axis, from a window to a cell's pixel, or back; -1 if there is none.
  template <bool forward>
  static REEL_DEVICE Whole across(const WindowAxis& axis, Whole from, Whole cell) {
    if constexpr (forward) {
      const Whole pixel = from * axis.stride - axis.pad_before + cell * axis.dilation;
      return pixel >= 0 && pixel < axis.input ? pixel : -1;
    } else {
      const Whole start = from + axis.pad_before - cell * axis.dilation;
      return start >= 0 && start % axis.stride == 0 && start / axis.stride < axis.output
                 ? start / axis.stride
                 : -1;
    }
  }

  template <bool forward, class Visit>
  REEL_DEVICE void relate(Whole number, const Visit& visit) const {
    Whole from[3];
    Whole extents[3];
    for (int k = 2; k >= 0; --k) {
      const Whole own = forward ? axes[k].output : axes[k].input;
      from[k] = number % own;
      number /= own;
      extents[k] = forward ? axes[k].input : axes[k].output;
    }
    for (Whole d = 0; d < axes[0].window; ++d) {
      const Whole z = across<forward>(axes[0], from[0], d);
      for (Whole h = 0; z >= 0 && h < axes[1].window; ++h) {
        const Whole y = across<forward>(axes[1], from[1], h);
        for (Whole w = 0; y >= 0 && w < axes[2].window; ++w) {
          const Whole x = across<forward>(axes[2], from[2], w);
          if (x < 0) {
            continue;
          }
          visit((d * axes[1].window + h) * axes[2].window + w,
                ((number * extents[0] + z) * extents[1] + y) * extents[2] + x);
        }
      }
    }
  }

  WindowAxis axes[3];  // those that the image lacks come first, with extent 1
  Whole cells;
};

}  // namespace reel::detail::gpu
