// What the edges of an imported graph carry.
#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

struct ArrayInfo;

// ONNX has only the first kind, which holds its sequences too.
struct Value {
  enum class Kind : std::uint8_t {
    tensor,
    alias,      // of a variable's buffer, so each use reads it anew
    reference,  // to a variable, and perhaps with its value after an update
    resource,
    array,
    stack,
  };

  Value() = default;
  Value(Tensor given) : tensor(std::move(given)) {}

  // Whether it is the same thing on every run, so that no branch or loop needs to pass it.
  bool is_fixed() const { return kind >= Kind::resource; }

  Kind kind = Kind::tensor;
  Tensor tensor;
  Tensor variable;  // its handle
  std::shared_ptr<const ArrayInfo> array;
  std::optional<Shape> item_shape;  // of a list: what all the items so far have in common
  bool is_distinct = false;         // no two elements are equal
};

// Its tensor, for which a variable is read now.
Tensor tensor_in(const Value& value);

struct Values : std::vector<Value> {
  using vector::vector;
  Values(Value one) : vector{std::move(one)} {}
  Values(Tensor one) : vector{std::move(one)} {}
  Values(const std::vector<Tensor>& tensors) : vector(tensors.begin(), tensors.end()) {}
};

// `x`, which is known to have `shape` on every run.
Tensor assumed(const Tensor& x, const Shape& shape);

}  // namespace reel::detail
