#pragma once

#include "trace/tools/view/outline.hpp"

namespace reel::detail {

// One HTML file. Graphviz lays each scope out with its members folded, and the page's script makes
// room for those that are unfolded.
std::string page_of(const Outline& outline);

}  // namespace reel::detail
