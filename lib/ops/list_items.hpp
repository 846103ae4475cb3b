// What the primitives on lists share.
#pragma once

#include <algorithm>

#include "core/list.hpp"
#include "ops/all.hpp"
#include "ops/lists.hpp"

namespace reel::detail {

inline void gives_list(Inputs /*in*/, Attributes /*attributes*/, Specs& out) {
  out.push_back(list_spec());
}

// The gradient of reading the item at input 1.
inline void item_gradient(Backward& b) {
  b.results[0] = list_with(List().as_tensor(), b.in(1), b.grad(), {Growth::grows});
}

inline Tensor zero_item(DType dtype, const Shape& shape) {
  return dtype == DType::variant ? List().as_tensor() : filled(shape, 0, dtype);
}

// An empty tensor of `shape`, in which what is unknown becomes 0.
inline Tensor no_rows(DType dtype, Shape shape) {
  if (!shape.has_rank()) shape = {0};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    shape.set(axis, std::max<std::int64_t>(shape[axis], 0));
  }
  return allocate({dtype, shape});
}

inline std::int64_t checked_index(std::int64_t index, std::int64_t size) {
  if (index < 0 || index >= size) {
    fail("index {} is out of range for an array of size {}", index, size);
  }
  return index;
}

inline Tensor written_item(const List& list, std::int64_t index) {
  Tensor item = list.at(index);
  if (!item.defined()) fail("item {} of the array was never written", index);
  return item;
}

inline List with_item(const List& list, std::int64_t index, const Tensor& item, Writing writing) {
  const Tensor before =
      list.at(checked_index(index, writing.growth == Growth::grows ? INT64_MAX : list.size()));
  if (before.defined() && writing.repeat == Repeat::refused) {
    fail("item {} of the array was already written", index);
  }
  return list.with(index, writing.repeat == Repeat::adds ? add_present(before, item) : item);
}

}  // namespace reel::detail
