#include "console.hpp"

#include <editline/readline.h>

#include <cstdlib>
#include <iostream>
#include <memory>
#include <utility>

namespace prompt {

Console::Console() {
  rl_initialize();
  rl_bind_key('\t', rl_insert);  // for pasted code
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (const char* home = std::getenv("HOME")) {
    history_ = std::string(home) + "/.reel_history";
    using_history();
    stifle_history(1000);
    read_history(history_.c_str());
  }
}

std::optional<std::string> Console::read(const char* prompt) {
  if (script_ == nullptr) {
    const std::unique_ptr<char, void (*)(void*)> typed(readline(prompt), std::free);
    if (typed && *typed != '\0') {
      add_history(typed.get());
      if (!history_.empty()) {
        write_history(history_.c_str());
      }
    }
    return typed ? std::optional<std::string>(typed.get()) : std::nullopt;
  }
  std::optional<std::string> line = peek();
  ahead_.reset();
  if (line && echoes_) {
    std::cout << prompt << *line << '\n' << std::flush;
  }
  return line;
}

std::optional<std::string> Console::peek() {
  if (std::string line; script_ != nullptr && !ahead_ && std::getline(*script_, line)) {
    if (std::exchange(is_first_line_, false) && line.starts_with("\xEF\xBB\xBF")) {
      line.erase(0, 3);
    }
    if (line.ends_with('\r')) {
      line.pop_back();
    }
    ahead_ = line;
  }
  return ahead_;
}

}  // namespace prompt
