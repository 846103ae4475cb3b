#include "state/names.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "base/fail.hpp"

namespace reel::detail {
namespace {

bool can_start(char c) {
  return (lower_case(c) >= 'a' && lower_case(c) <= 'z') || (c >= '0' && c <= '9') || c == '.';
}
bool can_follow(char c) { return can_start(c) || c == '_' || c == '-' || c == '/' || c == '>'; }

// FNV-1a, which needs no copy of the name, so a name can be given back when memory has run out.
std::uint64_t caseless_hash(std::string_view name) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char c : name) {
    hash = (hash ^ static_cast<unsigned char>(lower_case(c))) * 0x100000001B3;
  }
  return hash;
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

int NameTable::number_of(std::string_view name) {
  uses_.resize(hashes_.size() + 1);  // first, so that every number has its cell
  return hashes_.find_or_add(caseless_hash(name));
}

void NameTable::release(std::string_view name) {
  const int number = hashes_.find(caseless_hash(name));
  if (number != IdTable::absent) uses_[number] = 0;
}

void NameTable::undo(std::string_view asked, std::string_view given) {
  release(given);
  const int number = hashes_.find(caseless_hash(asked));
  if (number != IdTable::absent && uses_[number] > 1) --uses_[number];
}

bool NameTable::contains(std::string_view name) const {
  const int number = hashes_.find(caseless_hash(name));
  return number != IdTable::absent && uses_[number] > 0;
}

std::string NameTable::reserve(std::string_view name) {
  const int asked = number_of(name);
  for (int earlier = uses_[asked];; ++earlier) {
    std::string given = earlier == 0 ? std::string(name) : fmt::format("{}_{}", name, earlier);
    const int number = earlier == 0 ? asked : number_of(given);
    if (uses_[number] != 0) continue;
    uses_[number] = 1;
    uses_[asked] = earlier + 1;
    return given;
  }
}

}  // namespace reel::detail
