// Indexing several axes by tensors at once. Those axes are merged into one, for a gather or
// scatter.
#include "ops/selection.hpp"

#include <algorithm>
#include <numeric>

#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

// Positions on the axes of `x` from `first` on, as positions on those axes merged.
Tensor merged_positions(const Tensor& x, int first, const std::vector<Tensor>& coordinates,
                        Negatives negatives) {
  Tensor flat;
  for (const Tensor& coordinate : coordinates) {
    const Tensor extent = extent_of(x, first++);
    const Tensor position = in_range(coordinate, extent, negatives);
    flat = flat.defined() ? flat * extent + position : position;
  }
  return flat;
}

const Tensor* tensor_in(const Index& index) {
  const auto* held = std::get_if<std::shared_ptr<const Tensor>>(&Access::value(index));
  return held == nullptr ? nullptr : held->get();
}

int axes_taken_by(const Index& index) {
  if (const Tensor* given = tensor_in(index)) {
    return given->dtype() == boolean ? known_rank(*given, 1) : 1;
  }
  return std::holds_alternative<Slice>(Access::value(index)) ||
                 std::holds_alternative<std::int64_t>(Access::value(index))
             ? 1
             : 0;
}

// NumPy's rules. Beside a tensor, a plain position counts as one. The axes of the broadcast tensors
// take the place of the indexed ones if those are adjacent in the expression, and else come first.
class Selection {
 public:
  Selection(const Tensor& x, std::span<const Index> indices) {
    int unnamed = known_rank(x);
    for (const Index& index : indices) unnamed -= axes_taken_by(index);
    if (unnamed < 0) fail("there are more indices than axes of {}", describe(x));

    std::vector<std::pair<int, Tensor>> picks;  // by their first axis in the view
    int axis = 0;
    int runs = 0;
    bool in_run = false;
    for (const Index& index : indices) {
      const Tensor* given = tensor_in(index);
      const auto* position = std::get_if<std::int64_t>(&Access::value(index));
      const bool picks_positions = given != nullptr || position != nullptr;
      runs += picks_positions && !in_run ? 1 : 0;
      in_run = picks_positions;
      if (picks_positions) {
        picks.emplace_back(axis, given != nullptr ? *given : tensor(*position));
        slices_.insert(slices_.end(), axes_taken_by(index), Slice{});
        axis += axes_taken_by(index);
      } else {
        slices_.push_back(index);
        axis += std::holds_alternative<Ellipsis>(Access::value(index)) ? unnamed : 1;
      }
    }
    // Slicing would make a sparse gradient dense.
    const Tensor view = picks.size() == indices.size() ? x : x(slices_);
    for (const auto& [first, pick] : picks) add_coordinates(view, first, pick);
    arrange(view, runs == 1);
  }

  Tensor read() const { return gather(merged(), positions(), first_); }

  Tensor written(const Tensor& x, const Tensor& value) const {
    const Tensor at = positions();
    const Tensor part = joined(
        {extents_of(arranged_, 0, first_), shape_of(at), extents_of(arranged_, first_ + count())});
    const Tensor updated =
        scatter(merged(), at, broadcast_to(value, part), Combine::replace, first_);
    const Tensor view = transpose(reshape(updated, shape_of(arranged_)), argsort(tensor(order_)));
    return with_slice(x, slices_, view);
  }

 private:
  int count() const { return static_cast<int>(coordinates_.size()); }
  Tensor merged() const { return merge_axes(arranged_, first_, count()); }
  Tensor positions() const {
    return merged_positions(arranged_, first_, coordinates_, Negatives::from_the_end);
  }

  void add_coordinates(const Tensor& view, int first, const Tensor& pick) {
    if (pick.dtype() != boolean) {
      order_.push_back(first);
      return coordinates_.push_back(pick);
    }
    const Tensor found =
        argwhere(with_shape(pick, extents_of(view, first, first + pick.rank()), "the mask"));
    for (int axis = 0; axis < pick.rank(); ++axis) {
      order_.push_back(first + axis);
      coordinates_.push_back(found(Slice{}, axis));
    }
  }

  // So far `order_` lists the indexed axes.
  void arrange(const Tensor& view, bool adjacent) {
    first_ = adjacent ? order_[0] : 0;
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (std::ranges::count(order_, axis) == 0) order_.push_back(axis);
    }
    if (adjacent) std::ranges::sort(order_);
    arranged_ = std::ranges::is_sorted(order_) ? view : transpose(view, order_);
  }

  std::vector<Index> slices_;
  std::vector<Tensor> coordinates_;
  std::vector<int> order_;
  Tensor arranged_;  // the view, with the indexed axes together from `first_` on
  int first_ = 0;
};

// `x` with the axes that `indices` gives coordinates on merged, and the positions there.
std::pair<Tensor, Tensor> at_coordinates(const Tensor& x, const Tensor& indices) {
  known_rank(indices, 1);
  require(indices, Accepts::integers);
  const std::int64_t count = indices.shape()[-1];
  if (count == unknown || count > known_rank(x)) {
    fail("the rows of {} are not coordinates in {}", describe(indices), describe(x));
  }
  return {merge_axes(x, 0, static_cast<int>(count)),
          count == 0 ? filled(extents_of(indices, 0, -1), 0, int64)
                     : merged_positions(x, 0, unstack(indices, -1), Negatives::refused)};
}

}  // namespace

Tensor select_by_tensors(const Tensor& x, std::span<const Index> indices) {
  return composed("indexing", [&] { return Selection(x, indices).read(); });
}

Tensor update_by_tensors(const Tensor& x, std::span<const Index> indices, const Tensor& value) {
  return composed("with_slice", [&] { return Selection(x, indices).written(x, value); });
}

}  // namespace detail

using namespace detail;

Index::Index(const Tensor& positions) : value_(std::make_shared<const Tensor>(positions)) {}

Tensor gather_nd(const Tensor& x, const Tensor& indices) {
  return composed("gather_nd", [&] {
    const auto [rows, positions] = at_coordinates(x, indices);
    return gather(rows, positions);
  });
}

Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Tensor& updates, Combine combine) {
  return composed("scatter_nd", [&] {
    const auto [rows, positions] = at_coordinates(x, indices);
    return reshape(scatter(rows, positions, updates, combine), shape_of(x));
  });
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis) {
  return composed("take_along_axis", [&] {
    const int rank = known_rank(x, 1);
    if (indices.rank() != rank) {
      fail("{} and its indices, {}, differ in rank", describe(x), describe(indices));
    }
    std::vector<Tensor> coordinates(rank, indices);
    for (int other = 0; other < rank; ++other) {
      if (other == checked_axis(axis, rank)) continue;
      coordinates[other] = with_trailing_axes(arange(extent_of(x, other)), rank - other - 1);
    }
    return gather(reshape(x, {-1}), merged_positions(x, 0, coordinates, Negatives::from_the_end));
  });
}

Tensor reverse_sequence(const Tensor& x, const Tensor& lengths) {
  return composed("reverse_sequence", [&] {
    known_rank(x, 2);
    const Tensor time = extent_of(x, 1);
    require(lengths, Accepts::integers);
    const Tensor given =
        expand_dims(cast(with_shape(lengths, extents_of(x, 0, 1), "the lengths"), int64), 1);
    const Tensor ends =
        checked(given, (given >= 0) & (given <= time),
                fmt::format("a length is negative, or past the time axis of {}", describe(x)));
    const Tensor steps = arange(time);
    return x(expand_dims(arange(extent_of(x, 0)), 1), where(steps < ends, ends - 1 - steps, steps));
  });
}

}  // namespace reel
