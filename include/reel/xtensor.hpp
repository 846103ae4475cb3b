// Opt-in: passes arrays between reel and xtensor.
#pragma once

#if __has_include(<xtensor/containers/xarray.hpp>)
#include <xtensor/containers/xadapt.hpp>
#include <xtensor/containers/xarray.hpp>
#else
#include <xtensor/xadapt.hpp>
#include <xtensor/xarray.hpp>
#endif

#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <reel/borrow.hpp>
#include <reel/shaping.hpp>

namespace reel {

/// The values of any xtensor expression, which is evaluated once. An `xt::xarray` that is moved in
/// is not copied.
template <class Expression>
  requires xt::is_xexpression<std::decay_t<Expression>>::value
Tensor from_xtensor(Expression&& expression) {
  using T = typename std::decay_t<Expression>::value_type;
  const auto array = std::make_shared<xt::xarray<T, xt::layout_type::row_major>>(
      std::forward<Expression>(expression));
  const std::vector<std::int64_t> extents(array->shape().begin(), array->shape().end());
  return borrow(std::span<const T>(array->data(), array->size()), Shape(extents), array);
}

/// A read-only xtensor view of `x`, whose type must be `T`. It keeps the elements alive, and copies
/// them only if `x` is a strided view or on a GPU.
template <ElementType T>
auto as_xtensor(const Tensor& x) {
  auto dense = std::make_shared<const Tensor>(contiguous(x).to(cpu()));
  const T* first = dense->template data<T>().data();
  const std::vector<std::size_t> extents(x.shape().begin(), x.shape().end());
  return xt::adapt_smart_ptr<xt::layout_type::row_major>(std::move(first), extents,
                                                         std::move(dense));
}

}  // namespace reel
