// Unicode text in files.
#pragma once

#include <string>

namespace reel::detail {

// The text of a file as UTF-8, whichever byte-order mark an editor gave it.
std::string as_utf8(std::string bytes);
void append_utf8(std::string& text, char32_t point);

}  // namespace reel::detail
