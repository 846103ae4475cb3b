#include "dnn_staging.hpp"

#include <algorithm>
#include <numeric>

#include "kernels.hpp"

namespace reel::detail::gpu::dnn {
namespace {

static_assert(widest_load % alignment == 0);

bool lies_as(const Array& array, const Placed& wanted) {
  if (array.dtype != wanted.dtype || array.shape != wanted.shape || !is_aligned(array)) {
    return false;
  }
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (array.shape[axis] > 1 && array.strides[axis] != wanted.strides[axis]) {
      return false;
    }
  }
  return true;
}

// A copy is fastest with the axes in the order in which its target has them in memory.
void copy_in_order(const Array& from, const Array& to) {
  SmallVector<int, 8> order(to.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int axis) { return to.strides[axis]; });
  copy_within(permuted(from, order), permuted(to, order));
}

}  // namespace

std::optional<Array> Operands::place(Role role, const Array& array, const Dims& offsets) {
  const Placed& wanted = problem_.arrays[role];
  if (lies_as(array, wanted)) {
    addresses_[role] = array.data;
    return std::nullopt;
  }
  const Temporary& copy = copies_.emplace_back(wanted.dtype, Shape{wanted.shape.size()});
  addresses_[role] = copy.data;
  return view_of(copy, array.shape,
                 {wanted.strides, std::inner_product(offsets.begin(), offsets.end(),
                                                     wanted.strides.begin(), std::int64_t{0})});
}

void Operands::read(Role role, const Array& array, const Dims& offsets) {
  const std::optional<Array> inside = place(role, array, offsets);
  if (!inside) {
    return;
  }
  if (inside->size != copies_.back().size) {
    clear(copies_.back());
  }
  copy_in_order(array, *inside);
}

void Operands::write(Role role, const Array& array, const Dims& offsets) {
  if (const std::optional<Array> inside = place(role, array, offsets)) {
    deliveries_.emplace_back(*inside, array);
  }
}

void Operands::deliver() const {
  for (const auto& [inside, result] : deliveries_) {
    copy_in_order(inside, result);
  }
}

}  // namespace reel::detail::gpu::dnn
