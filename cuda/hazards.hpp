// Which earlier steps a step must wait for, from the memory that each reads and writes.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace reel::detail::gpu {

class Hazards {
 public:
  // Notes that `step` uses the addresses from `begin` up to `end`. Adds the steps that must come
  // before it to `earlier`, perhaps twice, and perhaps with `step` itself.
  void use(int step, std::uintptr_t begin, std::uintptr_t end, bool writes,
           std::vector<int>& earlier);

 private:
  struct Users {
    int writer = -1;
    std::vector<int> readers{};  // since the writer
  };

  using Ranges = std::map<std::uintptr_t, Users>;

  Ranges::iterator split_at(std::uintptr_t address);

  Ranges ranges_{{0, Users()}};  // each reaches to the next
};

}  // namespace reel::detail::gpu
