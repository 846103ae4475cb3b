// The 8-bit floating-point types of files. reel computes in none, and reads them as float32.
#pragma once

#include <string_view>

#include <reel/tensor.hpp>

namespace reel::detail {

struct Float8 {
  // Which codes are not finite numbers.
  enum class Specials : std::uint8_t { ieee, all_ones_is_nan, negative_zero_is_nan };

  std::string_view name;  // in safetensors
  int type_code;          // in TensorFlow
  int exponent_bits;      // with 8, there is no sign and no zero
  int bias;
  Specials specials;
};

// Null if the name or code is not of such a type.
const Float8* float8_called(std::string_view name);
const Float8* float8_with_code(int type_code);

// The exact values of dense uint8 `codes`.
Tensor widened(const Float8& type, const Tensor& codes);

}  // namespace reel::detail
