#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// A C++ number, held exactly until its tensor type is known.
class Scalar {
 public:
  /// From any built-in number or bool.
  template <Number T>
  Scalar(T number) : dtype_(dtype_of<T> == float64 ? float32 : dtype_of<T>) {
    if constexpr (std::is_floating_point_v<T>) {
      value_ = static_cast<double>(number);
    } else if constexpr (std::is_signed_v<T>) {
      value_ = static_cast<std::int64_t>(number);
    } else {
      value_ = static_cast<std::uint64_t>(number);
    }
  }

  /// The type it takes with no partner: that of the C++ number, but float32 for a double.
  DType dtype() const { return dtype_; }

 private:
  friend struct detail::Access;

  std::variant<double, std::int64_t, std::uint64_t> value_;
  DType dtype_;
};

/// An argument of an elementwise op: a tensor, a variable or a C++ number. Use it for parameters
/// only, since it may refer to its argument.
///
/// A number takes the type of the tensor beside it, and is refused if it is not a value of that
/// integer type. The op may reuse the memory of a temporary tensor that nothing else refers to.
class Operand {
 public:
  /// Refers to `tensor`.
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  /// Takes over a temporary.
  Operand(Tensor&& tensor) : tensor_(&owned_), owned_(std::move(tensor)) {}
  /// Reads a variable, or anything else that converts to a tensor.
  template <class T>
    requires(std::convertible_to<const T&, Tensor> && !std::same_as<T, Tensor>)
  Operand(const T& source) : tensor_(&owned_), owned_(source) {}
  /// Holds a number.
  template <Number T>
  Operand(T number) : number_(number) {}

  /// Refers to what `other` holds, so that a named operand can be used again.
  Operand(const Operand& other)
      : tensor_(other.number_ ? nullptr : other.tensor_), number_(other.number_) {}
  /// Takes over what `other` holds.
  Operand(Operand&& other) noexcept
      : tensor_(other.tensor_ == &other.owned_ ? &owned_ : other.tensor_),
        owned_(std::move(other.owned_)) {
    // Copying an empty one whole would stall on the byte that was just written.
    if (other.number_) number_ = *other.number_;
  }
  Operand& operator=(const Operand&) = delete;
  ~Operand() = default;

 private:
  friend struct detail::Access;

  mutable const Tensor* tensor_ = nullptr;
  mutable Tensor owned_;
  std::optional<Scalar> number_;
};

/// The extents that an op is asked for: a braced list, a Shape, or an integer vector tensor, which
/// lets a graph work them out as it runs.
class Sizes {
 public:
  /// `{2, 3}`; `{}` is a scalar's shape.
  Sizes(std::initializer_list<std::int64_t> extents) : Sizes(Shape(extents)) {}
  /// From a shape of known rank.
  Sizes(const Shape& shape);
  /// From an int32 or int64 vector, such as `shape_of(x)`.
  Sizes(Tensor extents) : tensor_(std::move(extents)) {}

  /// The extents as a tensor.
  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

/// The type of `all_axes`.
struct AllAxes {};
/// Stands for every axis of a tensor.
inline constexpr AllAxes all_axes;

/// A choice of axes. Negative ones count from the end.
class Axes {
 public:
  /// Every axis.
  Axes(AllAxes /*all*/) {}
  /// One axis.
  template <std::integral T>
  Axes(T axis) : Axes({static_cast<int>(axis)}) {}
  /// `sum(x, true)` is a slip for `keepdims`, not axis 1.
  Axes(bool) = delete;
  /// `{0, 2}`; `{}` is no axis at all.
  Axes(std::initializer_list<int> axes);
  /// A list that is built at run time.
  Axes(const std::vector<int>& axes);
  /// From an int32 or int64 scalar or vector.
  Axes(Tensor axes);

  /// The axes as a tensor, which is undefined for `all_axes`.
  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

}  // namespace reel
#pragma GCC visibility pop
