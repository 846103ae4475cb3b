#pragma once

#include <reel/arguments.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
struct ArrayRules;
}

/// Options of a TensorArray.
struct TensorArrayOptions {
  Shape item_shape = Shape::any();  ///< What is known of every item's shape.
  bool grows = false;               ///< A write past the end makes the array longer.
  bool ragged = false;              ///< Items may differ in shape, within `item_shape`.
};

/// An immutable list of tensors of one type, to carry through a loop. Each item is written once,
/// and gradients flow through it. Sizes and indices are numbers or integer scalars.
///
///     TensorArray squares(float32, 2);
///     squares.write(0, a).write(1, b).stack();
class TensorArray {
 public:
  /// An array of `size` items, none of which is written yet.
  TensorArray(DType dtype, Operand size, const TensorArrayOptions& options = {});
  /// The array of the rows of `x`.
  static TensorArray unstack(const Tensor& x);

  /// The number of items, as an int64 scalar.
  Tensor size() const;
  /// An item that was written.
  Tensor read(Operand index) const;
  /// A copy with one more item written.
  [[nodiscard]] TensorArray write(Operand index, const Tensor& item) const;
  /// All the items, as rows.
  Tensor stack() const;
  /// All the items, joined along their first axis.
  Tensor concat() const;
  /// The items at a vector of `indices`, as rows.
  Tensor gather(const Tensor& indices) const;
  /// A copy with the rows of `x` written at a vector of `indices`.
  [[nodiscard]] TensorArray scatter(const Tensor& indices, const Tensor& x) const;

 private:
  friend struct detail::Access;
  friend struct detail::ArrayRules;

  TensorArray(Tensor list, DType dtype, std::int64_t known_size, TensorArrayOptions options)
      : tensor_(std::move(list)),
        dtype_(dtype),
        known_size_(known_size),
        options_(std::move(options)) {}

  Tensor tensor_;
  DType dtype_;
  std::int64_t known_size_;
  TensorArrayOptions options_;
};

namespace detail {

// The list behind an array, and an array like `like` on another list.
const Tensor& list_of(const TensorArray& array);
TensorArray with_list(TensorArray like, const Tensor& list);

}  // namespace detail

}  // namespace reel
#pragma GCC visibility pop
