// The elements of a string tensor are pointers to strings that its buffer owns. So views work as
// for numbers, and a kernel that only moves elements can run on the pointers.
#pragma once

#include <reel/strings.hpp>

#include "core/body.hpp"

namespace reel::detail {

// `array`, with any pointers to strings as plain numbers.
Array as_numbers(Array array);

// A tensor with copies of the strings that `pointers` point to.
Tensor own_strings(const Array& pointers);

}  // namespace reel::detail
