#include "state/names.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace reel::detail {
namespace {

// Not <cctype>'s, which follow the locale.
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool can_start(char c) {
  return is_upper(c) || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '.';
}
bool can_follow(char c) { return can_start(c) || c == '_' || c == '-' || c == '/' || c == '>'; }

std::string lowered(std::string_view name) {
  std::string key(name);
  for (char& c : key) c = is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
  return key;
}

}  // namespace

void check_name(std::string_view name, bool top_level) {
  if (name.empty() || !std::ranges::all_of(name, can_follow) ||
      (top_level && !can_start(name[0]))) {
    fail(
        "\"{}\" is not a valid name: use letters, digits and . _ - /, and start with a letter, "
        "digit or dot",
        name);
  }
}

bool is_under(std::string_view name, std::string_view scope) {
  if (scope.ends_with('/')) scope.remove_suffix(1);
  if (!name.starts_with(scope)) return false;
  return name.size() == scope.size() || name[scope.size()] == '/' || name[scope.size()] == ':';
}

void NameTable::release(std::string_view name) { uses_.erase(lowered(name)); }

bool NameTable::contains(std::string_view name) const { return uses_.contains(lowered(name)); }

std::string NameTable::reserve(std::string_view name) {
  const std::string key = lowered(name);
  int& uses = uses_[key];
  std::string suffix;
  if (uses++ > 0) {
    suffix = fmt::format("_{}", uses - 1);
    while (!uses_.try_emplace(key + suffix, 1).second) suffix = fmt::format("_{}", uses++);
  }
  return std::string(name) + suffix;
}

}  // namespace reel::detail
