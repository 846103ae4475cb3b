// What the quantized ops of both domains share.
#pragma once

#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {

// Codes that stand for (values - zero) * scale, or the numbers that are to become such codes.
struct Quantized {
  Tensor values;
  Tensor scale;  // undefined in a product of plain integers
  Tensor zero;   // undefined for 0
};

// Input `i`, and the two after it.
Quantized quantized_input(const Op& op, int i);

// These give scales and zeros that broadcast. A vector is for the rows of a matrix, or an `axis`.
Quantized per_tensor(const Quantized& x);
Quantized per_row(const Quantized& x);
Quantized per_axis(const Quantized& x, int axis);

// Applies an elementwise `function` to `x`, which has a scale for each `block` along `axis`.
Tensor in_blocks(const Quantized& x, int axis, std::int64_t block,
                 const std::function<Tensor(const Quantized&)>& function);

// In the type that the scale is computed in.
Tensor dequantized(const Quantized& x);

// The codes that are nearest to so many `steps` from `zero`.
Tensor codes_of(const Tensor& steps, const Tensor& zero, const FileType& type,
                bool saturates = true);

// `x` as uint8, with one scale that covers its range and 0.
Quantized dynamically_quantized(const Tensor& x);

// Adds up the integer sums that `part` gives for ranges of a `depth`, which may be unknown. At each
// step of the depth it adds so many `terms`, which are products of codes of `a` and `b`. It is
// given those less their zeros, in a floating-point type in which the sums of a range are exact.
using PartialSums = std::function<Tensor(const Tensor& a, const Tensor& b, std::optional<Slice>)>;
Tensor exact_sums(const Quantized& a, const Quantized& b, std::int64_t depth, std::int64_t terms,
                  const PartialSums& part);

// The matrix product of the codes less their zeros. For integers it is an exact int32.
Tensor exact_product(const Quantized& a, const Quantized& b);

// The product of what the codes stand for, in float32.
Tensor scaled_product(const Quantized& a, const Quantized& b);

// `sums`, which count in `unit`s, as codes with the scale of input `i` and the zero after it.
Value requantized(const Op& op, int i, const Tensor& sums, const Tensor& unit);

// quantization.cpp: the rules that both domains have.
Values quantize_linear(const Op& op);
Values dequantize_linear(const Op& op);

// packing.cpp: the codes of so many `bits` in the bytes along the last axis, the low bits first.
Tensor unpacked_bytes(const Tensor& bytes, std::int64_t bits);
Values packed(const Op& op);
Values unpacked(const Op& op);

// block_formats.cpp
Values dequantize_packed(const Op& op);

}  // namespace reel::detail::onnx
