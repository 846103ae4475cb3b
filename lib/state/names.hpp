// The names of nodes, variables and scopes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/id_table.hpp"

namespace reel::detail {

// Throws unless TensorFlow would accept `name`, at the top level or inside a scope.
void check_name(std::string_view name, bool top_level);

// `name` with `_` for each character that it cannot have, and no slash at either end.
std::string legal_name(std::string_view name);

// Whether `name` is `scope` or lies under it, by whole path components.
bool is_under(std::string_view name, std::string_view scope);

class NameTable {
 public:
  // `name` if it is new, else the first of name_1, name_2, ... that is. Case is ignored.
  std::string reserve(std::string_view name);
  // Makes a name that `reserve` returned free again.
  void release(std::string_view name);
  // Takes back a `reserve`, so that the next gives the same name. It cannot fail.
  void undo(std::string_view asked, std::string_view given);
  bool contains(std::string_view name) const;

 private:
  int number_of(std::string_view name);

  // Only hashes are kept. If two names ever had the same one, the second would just be numbered.
  IdTable hashes_;
  std::vector<int> uses_;
};

}  // namespace reel::detail
