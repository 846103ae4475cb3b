// The names of nodes, variables and scopes.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace reel::detail {

// Throws unless TensorFlow would accept `name`, at the top level or inside a scope.
void check_name(std::string_view name, bool top_level);

// Whether `name` is `scope` or lies under it, by whole path components.
bool is_under(std::string_view name, std::string_view scope);

class NameTable {
 public:
  // `name` if it is new, else the first of name_1, name_2, ... that is. Case is ignored.
  std::string reserve(std::string_view name);
  // Makes a name that `reserve` returned free again.
  void release(std::string_view name);
  bool contains(std::string_view name) const;

 private:
  std::unordered_map<std::string, int> uses_;
};

}  // namespace reel::detail
