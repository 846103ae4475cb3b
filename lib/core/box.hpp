// The boxes of non-max suppression. All is constexpr, so that a GPU can run it too.
#pragma once

#include <algorithm>

namespace reel::detail {

template <class T>
struct BoundingBox {
  // From two opposite corners.
  static constexpr BoundingBox between(T y1, T x1, T y2, T x2) {
    return {std::min(y1, y2), std::min(x1, x2), std::max(y1, y2), std::max(x1, x2)};
  }

  constexpr T area() const { return (bottom - top) * (right - left); }

  // The intersection over the union.
  constexpr T overlap(const BoundingBox& other) const {
    const T shared = std::max<T>(std::min(bottom, other.bottom) - std::max(top, other.top), 0) *
                     std::max<T>(std::min(right, other.right) - std::max(left, other.left), 0);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  T top, left, bottom, right;
};

}  // namespace reel::detail
