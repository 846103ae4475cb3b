// Iteration over several strided arrays of one shape, a block of rows at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <type_traits>

#include "core/array.hpp"

namespace reel::detail {

// N, the number of arrays, may be std::dynamic_extent.
template <std::size_t N>
class Walk {
 public:
  static constexpr bool is_fixed = N != std::dynamic_extent;
  using Offsets = std::conditional_t<is_fixed, std::array<std::int64_t, is_fixed ? N : 1>,
                                     SmallVector<std::int64_t, 32>>;
  using Strides =
      std::conditional_t<is_fixed, std::array<Dims, is_fixed ? N : 1>, std::span<const Dims>>;

  struct Axis {
    std::int64_t extent;
    Offsets strides;
  };

  // Merges the axes that every array crosses evenly, so that rows are as long as can be.
  Walk(const Shape& shape, const Strides& strides) {
    if constexpr (!is_fixed) {
      zeros_.resize(strides.size());
    }
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      Axis next{shape[axis], zeros_};
      if (next.extent == 1) {
        continue;
      }
      bool merges = !axes_.empty();
      for (std::size_t i = 0; i < strides.size(); ++i) {
        next.strides[i] = strides[i][axis];
        merges = merges && next.strides[i] == axes_.back().strides[i] * axes_.back().extent;
      }
      if (merges) {
        axes_.back().extent *= next.extent;
      } else {
        axes_.push_back(next);
      }
    }
    while (axes_.size() < 2) {
      axes_.push_back({1, zeros_});
    }
  }

  // The step along a row, and from row to row.
  const Axis& columns() const { return axes_[0]; }
  const Axis& rows() const { return axes_[1]; }

  // Covers the row-major positions [begin, end) by calls of `visit(offsets, rows, columns)`.
  template <class Visit>
  void run(std::int64_t begin, std::int64_t end, Visit&& visit) const {
    const std::int64_t width = columns().extent;
    while (begin < end) {
      const std::int64_t column = begin % width;
      const std::int64_t row = begin / width % rows().extent;
      const bool whole_rows = column == 0 && end - begin >= width;
      const std::int64_t height =
          whole_rows ? std::min(rows().extent - row, (end - begin) / width) : 1;
      const std::int64_t length = std::min(width - column, end - begin);
      visit(offsets_at(begin), height, length);
      begin += height * length;
    }
  }

  Offsets offsets_at(std::int64_t position) const {
    Offsets offsets = zeros_;
    for (const Axis& axis : axes_) {
      if (position == 0) {
        break;
      }
      const std::int64_t index = position % axis.extent;
      for (std::size_t i = 0; i < offsets.size(); ++i) {
        offsets[i] += index * axis.strides[i];
      }
      position /= axis.extent;
    }
    return offsets;
  }

 private:
  Offsets zeros_{};
  SmallVector<Axis, 6> axes_;  // innermost first
};

}  // namespace reel::detail
