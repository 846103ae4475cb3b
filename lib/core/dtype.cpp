#include <reel/dtype.hpp>

#include <algorithm>

#include <reel/fmt.hpp>
#include "core/element.hpp"

#include "base/fail.hpp"

namespace reel {

static_assert(std::ranges::all_of(detail::type_table, [](const detail::TypeTraits& row) {
  return &detail::traits_of(row.dtype) == &row;
}));

std::string_view to_string(DType dtype) { return detail::traits_of(dtype).name; }

void detail::fail_opaque(DType dtype) { fail("reel cannot compute with a {} tensor", dtype); }

Float16::Float16(float value) : bits(detail::float16_bits(value)) {}

Float16::operator float() const { return detail::float16_value(bits); }

BFloat16::BFloat16(float value) : bits(detail::bfloat16_bits(value)) {}

BFloat16::operator float() const { return detail::bfloat16_value(bits); }

}  // namespace reel
