#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>  // also the range concepts, in much less time than <ranges>
#include <string>
#include <utility>

#include <reel/detail/small_vector.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// An extent that is not known until a graph runs. In `reshape`, the extent to work out.
inline constexpr std::int64_t unknown = -1;

/// The extents of a tensor, outermost first. In a graph, extents or the rank may be unknown.
class Shape {
 public:
  /// The shape of a scalar.
  Shape() = default;
  /// `Shape{2, 3}`, or `Shape{unknown, 3}`.
  Shape(std::initializer_list<std::int64_t> extents) : extents_(extents) {}
  /// From a vector or array of extents.
  explicit Shape(std::span<const std::int64_t> extents)
      : extents_(extents.begin(), extents.end()) {}

  /// The shape about which nothing is known, not even the rank.
  static Shape any() {
    Shape shape;
    shape.has_rank_ = false;
    return shape;
  }

  /// Whether the number of axes is known.
  bool has_rank() const { return has_rank_; }
  /// The number of axes, or `unknown`.
  int rank() const { return has_rank_ ? static_cast<int>(extents_.size()) : -1; }
  /// Whether the rank and every extent are known.
  bool is_known() const {
    for (const std::int64_t extent : extents_) {
      if (extent < 0) return false;
    }
    return has_rank_;
  }
  /// The number of elements, or `unknown`. Throws if it does not fit in 63 bits.
  std::int64_t size() const;
  /// Whether some tensor could have both shapes.
  bool compatible_with(const Shape& other) const;

  /// The extent of `axis`; negative axes count from the end. Throws if there is no such axis, and
  /// gives `unknown` if the rank is.
  std::int64_t operator[](int axis) const {
    const auto index = static_cast<std::size_t>(axis < 0 ? axis + rank() : axis);
    return index < extents_.size() ? extents_[index] : missing_axis(axis);
  }
  /// Changes the extent of `axis`, unless the rank is unknown.
  void set(int axis, std::int64_t extent);
  /// Adds an innermost axis, unless the rank is unknown.
  void push_back(std::int64_t extent) {
    if (has_rank_) extents_.push_back(extent);
  }

  /// The first extent, for iteration.
  const std::int64_t* begin() const { return extents_.begin(); }
  /// One past the last extent.
  const std::int64_t* end() const { return extents_.end(); }

  /// Equal in every extent; `unknown` equals only `unknown`.
  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  std::int64_t missing_axis(int axis) const;

  detail::Dims extents_;
  bool has_rank_ = true;
};

/// "[2, 3]", "[?, 3]", or "[...]" for an unknown rank.
std::string to_string(const Shape& shape);

/// Writes `to_string(shape)`.
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

}  // namespace reel
#pragma GCC visibility pop

// `Shape::size()` counts a tensor's elements, so range algorithms must not take it for the length.
/// @cond
template <>
inline constexpr bool std::ranges::disable_sized_range<reel::Shape> = true;
/// @endcond
