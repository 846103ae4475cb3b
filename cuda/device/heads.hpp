// Arrays of [batch, heads, positions, depth], as the kernels of attention see them.
#pragma once

#include "device/launch.hpp"

namespace reel::detail::gpu {

struct HeadRow {
  Whole batch;
  Whole head;
  Whole position;
};

struct Heads {
  Heads() = default;
  explicit Heads(const Array& array)
      : elements(elements_in(array)),
        heads(array.shape[1]),
        positions(array.shape[2]),
        depth(array.shape[3]),
        strides{array.strides[0], array.strides[1], array.strides[2], array.strides[3]} {}

  // They are numbered in row-major order.
  REEL_DEVICE HeadRow row(Whole number) const {
    const Whole matrix = number / positions;
    return {matrix / heads, matrix % heads, number - matrix * positions};
  }

  REEL_DEVICE Whole at(const HeadRow& row, Whole column) const {
    return row.batch * strides[0] + row.head * strides[1] + row.position * strides[2] +
           column * strides[3];
  }

  Elements elements{};
  Whole heads = 0;
  Whole positions = 0;
  Whole depth = 0;
  Whole strides[4] = {};
};

}  // namespace reel::detail::gpu
