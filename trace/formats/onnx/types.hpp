// ONNX's element types, and the way from its messages to shapes.
#pragma once

#include <optional>

#include "core/body.hpp"
#include "io/schema/reel_onnx.pb.h"

namespace reel::detail::onnx {

// A type of the file. One that reel lacks is held in a wider one, which has all its values.
struct FileType {
  // How a narrow floating-point type spends its codes.
  struct Format {
    int exponent_bits = 0;
    int bias = 0;
    double largest = 0;
  };

  int code;
  std::string_view name;
  DType dtype;
  int bits;
  Format format{};

  bool is_narrow() const { return static_cast<std::size_t>(bits) < 8 * item_size(dtype); }
};

// Throws Unimplemented for a code that is no type's.
const FileType& file_type(std::int64_t code);
// Throws Unimplemented for a list.
const FileType& file_type(DType dtype);

// What a declaration tells. A symbolic extent is unknown.
Shape shape_in(const TypeProto::OfTensor& declared);

// The values of a narrow type's `codes`, which are uint8.
Tensor decoded(const FileType& type, const Tensor& codes);

// What `x` becomes in a narrow type: the nearest value, for a floating-point one. What is too large
// for that becomes its largest if it `saturates`, and else an infinity or a NaN.
Tensor narrowed(const FileType& type, const Tensor& x, bool saturates);

}  // namespace reel::detail::onnx
