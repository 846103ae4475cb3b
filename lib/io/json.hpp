// JSON from files that may hold anything.
#pragma once

#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "io/limits.hpp"

namespace reel::detail {

using Json = nlohmann::json;

// The parser could tell a callback of the depth, but then takes time quadratic in the entries.
inline Json parse_shallow_json(const std::string& text) {
  int depth = 0;
  bool is_quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted) {
      at += c == '\\' ? 1 : 0;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > most_nesting) {
      fail<DataLoss>("its JSON nests deeper than the limit of {}", most_nesting);
    }
  }
  return Json::parse(text);
}

}  // namespace reel::detail
