// Cutting typed C++ into statements, without parsing it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace prompt {

struct Statements {
  std::vector<std::string> texts;  // without comments; only the last may lack its semicolon
  // False if a bracket, a comment or a raw string is open, or if more must follow and the last
  // line is not blank.
  bool is_complete = true;
};

Statements statements_in(std::string_view code);

// Whether `line` can only belong to `code`, though that is complete without it.
bool continues(std::string_view code, std::string_view line);

// Whether it can only be meant as something that no function may hold.
bool looks_like_definition(std::string_view statement);

}  // namespace prompt
