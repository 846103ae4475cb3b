// xtensor, which computes the op table's expected values.
#pragma once

#if __has_include(<xtensor/containers/xarray.hpp>)
#include <xtensor/containers/xarray.hpp>
#include <xtensor/core/xmath.hpp>
#include <xtensor/misc/xmanipulation.hpp>
#include <xtensor/views/xstrided_view.hpp>
#else
#include <xtensor/xarray.hpp>
#include <xtensor/xmanipulation.hpp>
#include <xtensor/xmath.hpp>
#include <xtensor/xstrided_view.hpp>
#endif

#include "ops/table.hpp"

namespace reel::test {

using XArray = xt::xarray<double>;
using Extents = std::vector<std::size_t>;

inline XArray to_xarray(const Tensor& x) {
  XArray array = XArray::from_shape(Extents(x.shape().begin(), x.shape().end()));
  std::ranges::copy(x.to_vector<double>(), array.data());
  return array;
}

inline Tensor to_tensor(const XArray& array) {
  const std::vector<std::int64_t> extents(array.shape().begin(), array.shape().end());
  return tensor(std::span(array.data(), array.size()), Shape(extents));
}

// Calls `visit` with each index of an array of this shape, in row-major order.
inline void for_each_index(const Extents& shape, const std::function<void(const Extents&)>& visit) {
  if (std::ranges::count(shape, 0) != 0) return;
  Extents index(shape.size());
  for (bool more = true; more;) {
    visit(index);
    more = false;
    for (std::size_t axis = shape.size(); !more && axis-- > 0;) {
      index[axis] = (index[axis] + 1) % shape[axis];
      more = index[axis] != 0;
    }
  }
}

inline Extents extents_of(const XArray& array) {
  return {array.shape().begin(), array.shape().end()};
}

// An array of this shape, from a formula for each element.
inline Tensor tabulate(const Extents& shape, const std::function<double(const Extents&)>& formula) {
  XArray result = XArray::from_shape(shape);
  for_each_index(shape, [&](const Extents& at) { result[at] = formula(at); });
  return to_tensor(result);
}

// Several results as one vector.
inline Tensor end_to_end(Tensors parts) {
  for (Tensor& part : parts) part = cast(reshape(part, {-1}), parts[0].dtype());
  return concat(parts);
}

// A reference for inputs that the row fixes, worked out beforehand.
inline Function always(const Tensor& expected) {
  return [expected](const Tensors&) { return expected; };
}

}  // namespace reel::test
