// Numbers and names, as people read them.
#pragma once

#include <string>
#include <string_view>

#include <reel/operation.hpp>

namespace reel::detail {

// "12.3 us"
std::string readable_seconds(double seconds);

// "1.5 MiB"
std::string readable_bytes(double bytes);

// Valid UTF-8 with no control character, whatever a file held.
std::string printable(std::string_view text);

// The same, with "..." for all past `most` characters.
std::string shortened(std::string_view text, std::size_t most);

std::size_t characters_in(std::string_view printable_text);

// "transpose_a: true, ...", without those that are false or empty.
std::string attributes_text(const Operation& operation);

// Whether it has values, and few enough to show in a line of other text.
bool fits_in_line(const Tensor& value);

// The value of a constant that is small and has no name of its own, to show where it is used; else
// nothing.
std::string inline_constant(const Operation& operation);

}  // namespace reel::detail
