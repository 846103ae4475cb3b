#pragma once

#include <memory>
#include <span>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
Tensor borrow_elements(const void* data, std::size_t count, DType dtype, const Shape& shape,
                       std::shared_ptr<const void> owner);

// Where a tensor's first element is, and the distance to the next along each axis, in elements.
struct Elements {
  const void* data;
  Dims strides;
};

// Without strides, the elements are in row-major order.
Tensor borrow_strided(const Elements& elements, DType dtype, const Shape& shape,
                      std::shared_ptr<const void> owner);

// Valid while `x` lives.
Elements elements_of(const Tensor& x);

// `borrow_strided`, for a GPU's memory that another library uses on the CUDA stream `stream`.
Tensor borrow_on_gpu(const Elements& elements, DType dtype, const Shape& shape, Device device,
                     void* stream, std::shared_ptr<const void> owner);

// A tensor's elements, which are valid while `owner` lives.
struct Lent {
  Elements elements;
  std::shared_ptr<const void> owner;
};

// Row-major elements that nothing else in reel sees, for another library. On a GPU it uses them on
// the CUDA stream `stream`.
Lent lend(Tensor x, void* stream);
}  // namespace detail

/// A tensor on memory that you own, without a copy. reel never writes to it, and it must not change
/// while the tensor or a view of it lives. `owner`, if given, is kept that long. One extent of
/// `shape` may be `unknown`. Elements that are not aligned for their type are copied.
template <ElementType T>
Tensor borrow(std::span<const T> elements, const Shape& shape = {unknown},
              std::shared_ptr<const void> owner = {}) {
  return detail::borrow_elements(elements.data(), elements.size(), dtype_of<T>, shape,
                                 std::move(owner));
}

}  // namespace reel
#pragma GCC visibility pop
