#include "trace/formats/onnx/types.hpp"

#include <cmath>

#include "core/limits.hpp"
#include "io/float8.hpp"
#include "ops/all.hpp"

namespace reel::detail::onnx {
namespace {

using Code = TensorProto;

constexpr FileType file_types[] = {
    {Code::FLOAT, "float", float32, 32},
    {Code::UINT8, "uint8", uint8, 8},
    {Code::INT8, "int8", int8, 8},
    {Code::UINT16, "uint16", uint16, 16},
    {Code::INT16, "int16", int16, 16},
    {Code::INT32, "int32", int32, 32},
    {Code::INT64, "int64", int64, 64},
    {Code::STRING, "string", DType::string, 64},
    {Code::BOOL, "bool", boolean, 8},
    {Code::FLOAT16, "float16", float16, 16},
    {Code::DOUBLE, "double", float64, 64},
    {Code::UINT32, "uint32", uint32, 32},
    {Code::UINT64, "uint64", uint64, 64},
    {Code::COMPLEX64, "complex64", DType::complex64, 64},
    {Code::COMPLEX128, "complex128", DType::complex128, 128},
    {Code::BFLOAT16, "bfloat16", bfloat16, 16},
    {Code::FLOAT8E4M3FN, "F8_E4M3", float32, 8, {4, 7, 448}},
    {Code::FLOAT8E4M3FNUZ, "F8_E4M3FNUZ", float32, 8, {4, 8, 240}},
    {Code::FLOAT8E5M2, "F8_E5M2", float32, 8, {5, 15, 57344}},
    {Code::FLOAT8E5M2FNUZ, "F8_E5M2FNUZ", float32, 8, {5, 16, 57344}},
    {Code::FLOAT8E8M0, "F8_E8M0", float32, 8, {8, 127, 0x1p127}},
    {Code::FLOAT4E2M1, "float4e2m1", float32, 4, {2, 1, 6}},
    {Code::FLOAT6E2M3, "float6e2m3", float32, 6, {2, 1, 7.5}},
    {Code::FLOAT6E3M2, "float6e3m2", float32, 6, {3, 3, 28}},
    {Code::UINT4, "uint4", uint8, 4},
    {Code::INT4, "int4", int8, 4},
    {Code::UINT2, "uint2", uint8, 2},
    {Code::INT2, "int2", int8, 2},
};

int fraction_bits(const FileType& type) { return type.bits - 1 - type.format.exponent_bits; }

// The low bits of integers, with the sign that the type gives them.
Tensor wrapped(const FileType& type, const Tensor& x) {
  const int spare = 8 - type.bits;
  return right_shift(left_shift(cast(x, type.dtype), spare), spare);
}

// The values of all codes, for a type with no infinity and no NaN.
Tensor finite_values(const FileType& type) {
  const int unit = 1 << fraction_bits(type);
  std::vector<float> values;
  for (const int sign : {1, -1}) {
    for (int code = 0; code < 1 << (type.bits - 1); ++code) {
      const int exponent = code / unit;
      const auto significand = static_cast<float>(code % unit + (exponent > 0 ? unit : 0));
      values.push_back(
          static_cast<float>(sign) *
          std::ldexp(significand, std::max(exponent, 1) - type.format.bias - fraction_bits(type)));
    }
  }
  return tensor(values);
}

}  // namespace

const FileType& file_type(std::int64_t code) {
  const auto* found = std::ranges::find(file_types, code, &FileType::code);
  if (found == std::end(file_types)) fail<Unimplemented>("reel has no element type {}", code);
  return *found;
}

const FileType& file_type(DType dtype) {
  const auto* found = std::ranges::find(file_types, dtype, &FileType::dtype);
  if (found == std::end(file_types)) fail<Unimplemented>("ONNX has no element type {}", dtype);
  return *found;
}

Shape shape_in(const TypeProto::OfTensor& declared) {
  if (!declared.has_shape()) return Shape::any();
  if (declared.shape().dim_size() > most_axes) {
    fail<DataLoss>("{} axes are past the limit of {}", declared.shape().dim_size(), most_axes);
  }
  Shape shape;
  for (const auto& axis : declared.shape().dim()) {
    shape.push_back(axis.has_dim_value() ? std::max(axis.dim_value(), unknown) : unknown);
  }
  return shape;
}

Tensor decoded(const FileType& type, const Tensor& codes) {
  if (is_integer(type.dtype)) return wrapped(type, codes);
  if (const Float8* known = float8_called(type.name)) return widened(*known, contiguous(codes));
  return gather(finite_values(type), cast(codes & ((1 << type.bits) - 1), int32));
}

Tensor narrowed(const FileType& type, const Tensor& x, bool saturates) {
  if (is_integer(type.dtype)) return wrapped(type, cast(x, int64));
  using Limits = std::numeric_limits<float>;
  const auto [exponent_bits, bias, largest] = type.format;
  const Tensor wide = cast(x, float32);
  const Tensor size = abs(wide);

  // The distance between neighbours is a power of two, which doubles with each exponent.
  std::vector<float> powers;
  for (int exponent = 1 - bias; exponent <= std::ilogb(largest); ++exponent) {
    powers.push_back(std::ldexp(1.F, exponent));
  }
  const Tensor power =
      gather(tensor(powers), maximum(searchsorted(tensor(powers), size, Side::right) - 1, 0));
  const Tensor step = power * std::ldexp(1., -std::max(fraction_bits(type), 0));
  const Tensor nearest = round(wide / step) * step;
  if (saturates || type.bits < 8) return clip(nearest, -largest, largest);
  const float past = type.code == Code::FLOAT8E5M2 ? Limits::infinity() : Limits::quiet_NaN();
  return where(abs(nearest) > largest, sign(wide) * past, nearest);
}

}  // namespace reel::detail::onnx
