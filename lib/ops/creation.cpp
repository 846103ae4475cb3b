#include <reel/creation.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/element.hpp"
#include "core/placement.hpp"
#include "ops/all.hpp"
#include "ops/extremes.hpp"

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
            if (!is_value_of<T>(number)) {
              fail("{} is not a value of type {}", number, array.dtype);
            }
          }
          array.as<T>()[index] = convert<T>(number);
        },
        Access::value(value));
  });
}

// 0, 1, ..., count - 1 as int64.
Tensor counting(std::int64_t count) {
  Tensor numbers = allocate({int64, {count}});
  auto* first = body(numbers).as<std::int64_t>();
  std::iota(first, first + count, std::int64_t{0});
  return numbers;
}

// A cast would wrap or saturate a range that does not fit an integer type.
template <class T>
void require_ends_in(DType dtype, T first, T last) {
  if (!is_integer(dtype)) {
    return;
  }
  for (const T end : {first, last}) {
    tensor(std::is_integral_v<T> ? end : static_cast<T>(std::trunc(end)), dtype);
  }
}

// How far rounding may have put the last step short of `stop`. Numbers that a float holds exactly
// may have been rounded to one.
double rounding_slack(double start, double stop, double step, DType dtype) {
  const auto is_float = [](double x) { return static_cast<float>(x) == x; };
  const bool are_floats =
      is_floating(dtype) && dtype != float64 && is_float(start) && is_float(stop) && is_float(step);
  return 4 * epsilon_of(are_floats ? float32 : float64) * std::max(std::abs(start), std::abs(stop));
}

template <class T>
Tensor range_of(T start, T stop, T step, DType dtype) {
  if (step == 0) {
    fail("the step cannot be 0");
  }
  // A long double holds the difference of any two 64-bit integers.
  using Wide = std::conditional_t<std::is_integral_v<T>, long double, double>;
  const Wide steps = (static_cast<Wide>(stop) - start) / step;
  if (std::isnan(steps) || steps > 0x1p62) {
    fail("cannot count from {} to {} in steps of {}", start, stop, step);
  }
  auto count = static_cast<std::int64_t>(std::ceil(std::max<Wide>(steps, 0)));
  const auto last = [&] { return static_cast<T>(start + static_cast<Wide>(count - 1) * step); };
  // Rounding can make a whole number of steps a little more, and so bring in `stop` itself.
  if (std::is_floating_point_v<T> && count > 1 && steps - static_cast<Wide>(count - 1) < 1e-3) {
    const double slack = rounding_slack(static_cast<double>(start), static_cast<double>(stop),
                                        static_cast<double>(step), dtype);
    const bool reaches = (step > 0 ? stop - last() : last() - stop) <= slack;
    const bool rounds_to =
        dtype != float64 && static_cast<float>(last()) == static_cast<float>(stop);
    count -= reaches || rounds_to ? 1 : 0;
  }
  if (count > 0) {
    require_ends_in(dtype, start, last());
  }
  return cast(cast(counting(count), dtype_of<T>) * step + start, dtype);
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
  for (const std::int64_t extent : extents_) {
    shape.push_back(std::max<std::int64_t>(extent, 0));
  }
  Tensor result = allocate({dtype_, shape});
  for (std::size_t i = 0; i < values_.size(); ++i) {
    store(values_[i], body(result), i);
  }
  return result;
}

Tensor copy_elements(const void* data, std::size_t count, DType dtype, const Shape& shape) {
  const Tensor flat = allocate({dtype, {static_cast<std::int64_t>(count)}});
  if (count != 0) {
    std::memcpy(body(flat).data, data, body(flat).bytes());
  }
  return reshape(flat, shape);
}

Tensor filled_like(const Tensor& like, Scalar value) {
  return filled(shape_of(like), value, like.dtype());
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
Tensor zeros_like(const Tensor& x) {
  const detail::RunningOn there(detail::scope_beside(x));
  return zeros(shape_of(x), x.dtype());
}
Tensor ones_like(const Tensor& x) {
  const detail::RunningOn there(detail::scope_beside(x));
  return ones(shape_of(x), x.dtype());
}

Tensor arange(Scalar start, Scalar stop, Scalar step, std::optional<DType> dtype) {
  return detail::composed("arange", [&] {
    const bool fractional = is_floating(std::max({start.dtype(), stop.dtype(), step.dtype()}));
    const DType result = dtype.value_or(fractional ? float32 : stop.dtype());
    const auto range_in = [&]<class T>(T) {
      const auto exactly = [](Scalar number) {
        return tensor(number, dtype_of<T>).template item<T>();
      };
      return detail::range_of(exactly(start), exactly(stop), exactly(step), result);
    };
    return fractional ? range_in(0.0) : range_in(std::int64_t{0});
  });
}

Tensor arange(Scalar stop) { return arange(0, stop); }

Tensor arange(const Tensor& stop) {
  using namespace detail;
  return composed("arange", [&] {
    const Tensor count = maximum(count_of(stop), 0);
    return cumsum(filled(count(newaxis), 1, stop.dtype()), 0, {.exclusive = true});
  });
}

Tensor linspace(double start, double stop, std::int64_t count, DType dtype) {
  using namespace detail;
  return composed("linspace", [&] {
    if (count < 0) {
      fail("the count cannot be {}", count);
    }
    require_ends_in(dtype, start, stop);
    const std::int64_t steps = std::max<std::int64_t>(count - 1, 1);
    const Tensor positions = cast(counting(count), float64);
    // Dividing last keeps whole numbers exact. A larger unit keeps the product from overflowing.
    const double unit = std::isfinite((stop - start) * static_cast<double>(steps)) ? 1 : 0x1p64;
    const Tensor spread = positions * (stop / unit - start / unit) / steps + start / unit;
    return cast(where(positions == steps, stop, spread * unit), dtype);
  });
}

Tensor eye(std::int64_t size, DType dtype) {
  if (size < 0) {
    detail::fail("eye: the size cannot be {}", size);
  }
  return one_hot(detail::counting(size), size, dtype);
}

Tensor one_hot(const Tensor& indices, std::int64_t depth, DType dtype) {
  if (!is_integer(indices.dtype()) || depth < 0) {
    detail::fail("one_hot: needs integer indices and a depth of at least 0, got {} and {}",
                 detail::describe(indices), depth);
  }
  return cast(expand_dims(cast(indices, int64), -1) == detail::counting(depth), dtype);
}

}  // namespace reel
