#include <reel/shape.hpp>

#include <algorithm>
#include <ostream>

#include <reel/fmt.hpp>

#include "base/fail.hpp"

namespace reel {

using detail::fail;

std::int64_t Shape::size() const {
  if (!is_known()) return unknown;
  // Zeros are left out of the product so that the strides of an empty tensor fit too.
  std::int64_t product = 1;
  bool empty = false;
  for (const std::int64_t extent : extents_) {
    empty |= extent == 0;
    if (__builtin_mul_overflow(product, std::max<std::int64_t>(extent, 1), &product)) {
      fail("shape {} has more elements than can be counted", *this);
    }
  }
  return empty ? 0 : product;
}

bool Shape::compatible_with(const Shape& other) const {
  if (!has_rank_ || !other.has_rank_) return true;
  return std::ranges::equal(*this, other, [](std::int64_t a, std::int64_t b) {
    return a == b || a == unknown || b == unknown;
  });
}

void Shape::set(int axis, std::int64_t extent) {
  const auto index = static_cast<std::size_t>(axis < 0 ? axis + rank() : axis);
  if (index < extents_.size()) {
    extents_[index] = extent;
  } else {
    missing_axis(axis);
  }
}

std::int64_t Shape::missing_axis(int axis) const {
  if (has_rank_) fail("shape {} has no axis {}", *this, axis);
  return unknown;
}

std::string to_string(const Shape& shape) {
  if (!shape.has_rank()) return "[...]";
  std::string text = "[";
  for (const std::int64_t extent : shape) {
    if (text.size() > 1) text += ", ";
    text += extent == unknown ? "?" : fmt::to_string(extent);
  }
  return text + "]";
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  return stream << to_string(shape);
}

}  // namespace reel
