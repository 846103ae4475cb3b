#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <span>  // also the range concepts, in much less time than <ranges>
#include <vector>

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {

// Collects nested braces, checking that they form a box.
class Literal {
 public:
  template <class T>
  Literal(std::initializer_list<T> values, int rank, DType natural, std::optional<DType> dtype)
      : extents_(rank, unknown), dtype_(dtype.value_or(natural)) {
    add(values, 0);
  }
  Tensor build() const;

 private:
  template <class T>
  void add(std::initializer_list<T> values, int depth) {
    enter(depth, values.size());
    for (const T& value : values) {
      if constexpr (Number<T>) {
        values_.emplace_back(value);
      } else {
        add(value, depth + 1);
      }
    }
  }
  void enter(int depth, std::size_t extent);

  Dims extents_;
  DType dtype_;
  std::vector<Scalar> values_;
};

Tensor copy_elements(const void* data, std::size_t count, DType dtype, const Shape& shape);

}  // namespace detail

/// A scalar tensor. Its type is `dtype`, else that of the number, but float32 for a double.
Tensor tensor(Scalar value, std::optional<DType> dtype = {});

/// A vector from braces: `tensor({1, 2, 3})`. The type follows the rule for scalars.
template <Number T>
Tensor tensor(std::initializer_list<T> values, std::optional<DType> dtype = {}) {
  return detail::Literal(values, 1, Scalar(T()).dtype(), dtype).build();
}

/// A matrix from braces: `tensor({{1.f, 2.f}, {3.f, 4.f}})`. Ragged rows are refused.
template <Number T>
Tensor tensor(std::initializer_list<std::initializer_list<T>> values,
              std::optional<DType> dtype = {}) {
  return detail::Literal(values, 2, Scalar(T()).dtype(), dtype).build();
}

/// A tensor of rank 3 from braces.
template <Number T>
Tensor tensor(std::initializer_list<std::initializer_list<std::initializer_list<T>>> values,
              std::optional<DType> dtype = {}) {
  return detail::Literal(values, 3, Scalar(T()).dtype(), dtype).build();
}

/// A tensor of rank 4 from braces.
template <Number T>
Tensor tensor(
    std::initializer_list<std::initializer_list<std::initializer_list<std::initializer_list<T>>>>
        values,
    std::optional<DType> dtype = {}) {
  return detail::Literal(values, 4, Scalar(T()).dtype(), dtype).build();
}

/// A copy of a vector, array or span, with its element type. `shape` must hold as many elements,
/// and one of its extents may be `unknown`; by default the result is a vector.
template <std::ranges::contiguous_range Range>
  requires ElementType<std::ranges::range_value_t<Range>>
Tensor tensor(const Range& values, const Shape& shape = {unknown}) {
  return detail::copy_elements(std::ranges::data(values), std::ranges::size(values),
                               dtype_of<std::ranges::range_value_t<Range>>, shape);
}

/// A tensor whose elements are all `value`. The type follows the rule for scalars.
Tensor full(const Sizes& shape, Scalar value, std::optional<DType> dtype = {});

/// A tensor of zeros: `zeros({2, 3})`.
Tensor zeros(const Sizes& shape, DType dtype = float32);

/// A tensor of ones.
Tensor ones(const Sizes& shape, DType dtype = float32);

/// Zeros with the shape and type of `x`.
Tensor zeros_like(const Tensor& x);

/// Ones with the shape and type of `x`.
Tensor ones_like(const Tensor& x);

/// start, start + step, ... up to but without `stop`. Each element is computed afresh, so a long
/// range does not drift. The type is `dtype`, else float32 if any number is floating-point, else
/// `stop`'s. An integer type must hold the whole range.
Tensor arange(Scalar start, Scalar stop, Scalar step = 1, std::optional<DType> dtype = {});

/// 0, 1, ... up to but without `stop`.
Tensor arange(Scalar stop);

/// The same for an integer scalar, which a graph may work out as it runs. The result has its type.
Tensor arange(const Tensor& stop);

/// `count` evenly spaced numbers from `start` to `stop`, both included. An integer type must hold
/// both ends, and gets the numbers rounded toward zero.
Tensor linspace(double start, double stop, std::int64_t count, DType dtype = float32);

/// The identity matrix of `size` rows.
Tensor eye(std::int64_t size, DType dtype = float32);

/// For each index, a row of `depth` zeros with a one at that position; an index outside
/// [0, depth) gives only zeros. The result has one more axis than `indices`, at the end.
Tensor one_hot(const Tensor& indices, std::int64_t depth, DType dtype = float32);

}  // namespace reel
#pragma GCC visibility pop
