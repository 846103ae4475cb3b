#include <reel/creation.hpp>

#include <cstring>
#include <numeric>

#include "core/element.hpp"
#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

template <class T, class Held>
bool is_value_of(Held number) {
  if constexpr (std::is_floating_point_v<Held>) {
    using Limits = std::numeric_limits<T>;
    return number == std::floor(number) && number >= static_cast<double>(Limits::min()) &&
           number < std::ldexp(1.0, Limits::digits);
  } else if constexpr (std::is_same_v<T, bool>) {
    return number == 0 || number == 1;
  } else {
    return std::in_range<T>(number);
  }
}

// Writes `value` as element `index`. It may round to a float, but not change as an integer.
void store(const Scalar& value, const Array& array, std::size_t index) {
  with_element_type(array.dtype, [&]<class T>() {
    std::visit(
        [&](auto number) {
          if constexpr (std::is_integral_v<T>) {
            if (!is_value_of<T>(number)) fail("{} is not a value of type {}", number, array.dtype);
          }
          array.as<T>()[index] = convert<T>(number);
        },
        Access::value(value));
  });
}

}  // namespace

void Literal::enter(int depth, std::size_t extent) {
  std::int64_t& known = extents_[depth];
  if (known != unknown && known != static_cast<std::int64_t>(extent)) {
    fail("tensor: the values are ragged: axis {} has {} items in one place and {} in another",
         depth, known, extent);
  }
  known = static_cast<std::int64_t>(extent);
}

Tensor Literal::build() const {
  Shape shape;
  for (const std::int64_t extent : extents_) shape.push_back(std::max<std::int64_t>(extent, 0));
  Tensor result = allocate({dtype_, shape});
  for (std::size_t i = 0; i < values_.size(); ++i) store(values_[i], body(result), i);
  return result;
}

Tensor copy_elements(const void* data, std::size_t count, DType dtype, const Shape& shape) {
  const Tensor flat = allocate({dtype, {static_cast<std::int64_t>(count)}});
  if (count != 0) std::memcpy(body(flat).data, data, body(flat).bytes());
  return reshape(flat, shape);
}

Tensor filled_like(const Tensor& like, Scalar value) {
  return broadcast_to(tensor(value, like.dtype()), shape_of(like));
}

}  // namespace detail

Tensor tensor(Scalar value, std::optional<DType> dtype) {
  Tensor result = detail::allocate({dtype.value_or(value.dtype()), {}});
  detail::store(value, detail::body(result), 0);
  return result;
}

Tensor full(const Sizes& shape, Scalar value, std::optional<DType> dtype) {
  return contiguous(broadcast_to(tensor(value, dtype), shape));
}

Tensor zeros(const Sizes& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Sizes& shape, DType dtype) { return full(shape, 1, dtype); }
Tensor zeros_like(const Tensor& x) { return zeros(shape_of(x), x.dtype()); }
Tensor ones_like(const Tensor& x) { return ones(shape_of(x), x.dtype()); }

Tensor one_hot(const Tensor& indices, std::int64_t depth, DType dtype) {
  if (!is_integer(indices.dtype()) || depth < 0) {
    detail::fail("one_hot: needs integer indices and a depth of at least 0, got {} and {}",
                 detail::describe(indices), depth);
  }
  const Tensor classes = detail::allocate({int64, {depth}});
  auto* first = detail::body(classes).as<std::int64_t>();
  std::iota(first, first + depth, std::int64_t{0});
  return cast(expand_dims(cast(indices, int64), -1) == classes, dtype);
}

}  // namespace reel
