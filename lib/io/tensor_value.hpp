// Types, shapes and tensors, to and from their messages.
#pragma once

#include <optional>

#include "core/body.hpp"
#include "io/schema/reel_tensor.pb.h"

namespace reel::detail {

schema::DataType type_code(DType dtype);

// A reference counts as what it refers to. Nothing for a type that reel does not have.
std::optional<DType> dtype_for(int code);
// The same, throwing Unimplemented.
DType required_dtype(int code);

// These throw DataLoss for what no tensor could be.
Shape shape_in(const schema::TensorShape& stored);
Tensor tensor_in(const schema::TensorValue& stored);
// With exactly the elements of `spec`, whatever the message says of its own type and shape.
Tensor elements_in(const schema::TensorValue& stored, const Spec& spec);

void store_shape(const Shape& shape, schema::TensorShape& stored);
void store_tensor(const Tensor& x, schema::TensorValue& stored);

// The bytes of a row-major tensor of `spec`. Throws DataLoss if that is no tensor's.
std::uint64_t stored_bytes(const Spec& spec);

// `x` on the host in row-major order, and the memory of such a tensor.
Tensor in_order(const Tensor& x);
inline std::string_view bytes_of(const Tensor& dense) {
  return {body(dense).as<char>(), body(dense).bytes()};
}

// Makes any other byte that a file gave a bool a 1.
void settle_bools(const Array& array);

}  // namespace reel::detail
