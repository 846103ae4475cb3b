// The names in a file that is being written.
#pragma once

#include <fmt/format.h>

#include <string>
#include <unordered_map>

namespace reel::detail {

class UniqueNames {
 public:
  // `name` if it is new, else with a number.
  std::string reserve(const std::string& name) {
    for (;;) {
      const int earlier = uses_[name]++;
      std::string numbered = earlier == 0 ? name : fmt::format("{}_{}", name, earlier);
      if (earlier == 0 || uses_[numbered]++ == 0) return numbered;
    }
  }

 private:
  std::unordered_map<std::string, int> uses_;
};

}  // namespace reel::detail
