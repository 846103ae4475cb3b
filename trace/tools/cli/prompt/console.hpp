// Where the prompt's lines come from.
#pragma once

#include <istream>
#include <optional>
#include <string>

namespace prompt {

class Console {
 public:
  // A terminal, with editing and a history file.
  Console();
  // A script, whose lines are printed after their prompts if it `echoes`.
  Console(std::istream& script, bool echoes) : script_(&script), echoes_(echoes) {}

  // Nothing at the end, or if a signal came.
  std::optional<std::string> read(const char* prompt);

  // The next line of a script, which stays to be read.
  std::optional<std::string> peek();

 private:
  std::istream* script_ = nullptr;
  bool echoes_ = false;
  bool is_first_line_ = true;
  std::string history_;
  std::optional<std::string> ahead_;
};

}  // namespace prompt
