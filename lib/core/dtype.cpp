#include <reel/dtype.hpp>

#include "core/element.hpp"
#include "core/fail.hpp"

namespace reel {

std::string_view to_string(DType dtype) {
  constexpr std::string_view names[] = {"bool",      "int8",      "int16",   "int32",   "int64",
                                        "uint8",     "uint16",    "uint32",  "uint64",  "float16",
                                        "bfloat16",  "float32",   "float64", "variant", "string",
                                        "complex64", "complex128"};
  return names[static_cast<std::size_t>(dtype)];
}

void detail::fail_opaque(DType dtype) { fail("reel cannot compute with a {} tensor", dtype); }

Float16::Float16(float value) : bits(detail::float16_bits(value)) {}

Float16::operator float() const { return detail::float16_value(bits); }

BFloat16::BFloat16(float value) : bits(detail::bfloat16_bits(value)) {}

BFloat16::operator float() const { return detail::bfloat16_value(bits); }

}  // namespace reel
