#pragma once

#include <string>
#include <string_view>

namespace reel::detail {

// What Graphviz's `dot` makes of `source` in a format such as "svg".
std::string run_dot(std::string_view source, std::string_view format);

// Printable text as a DOT string, in which it means only itself.
std::string dot_string(std::string_view text);

}  // namespace reel::detail
