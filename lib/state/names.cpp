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

std::uint64_t caseless_hash(std::string_view name) {
  std::string key(name);
  for (char& c : key) c = is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
  return std::hash<std::string>()(key);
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

std::string legal_name(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of('/'), name.size()));
  std::string legal(name.substr(0, name.find_last_not_of('/') + 1));
  std::ranges::replace_if(legal, [](char c) { return !can_follow(c); }, '_');
  if (legal.empty()) fail("\"{}\" is not a valid name", name);
  return can_start(legal[0]) ? legal : '.' + legal;
}

bool is_under(std::string_view name, std::string_view scope) {
  if (scope.ends_with('/')) scope.remove_suffix(1);
  if (!name.starts_with(scope)) return false;
  return name.size() == scope.size() || name[scope.size()] == '/' || name[scope.size()] == ':';
}

int& NameTable::uses_of(std::string_view name) {
  const int number = hashes_.find_or_add(caseless_hash(name));
  uses_.resize(hashes_.size());
  return uses_[number];
}

void NameTable::release(std::string_view name) { uses_of(name) = 0; }

bool NameTable::contains(std::string_view name) const {
  const int number = hashes_.find(caseless_hash(name));
  return number != IdTable::absent && uses_[number] > 0;
}

std::string NameTable::reserve(std::string_view name) {
  for (;;) {
    const int earlier = uses_of(name)++;
    if (earlier == 0) return std::string(name);
    std::string numbered = fmt::format("{}_{}", name, earlier);
    if (int& uses = uses_of(numbered); uses == 0) {
      uses = 1;
      return numbered;
    }
  }
}

}  // namespace reel::detail
