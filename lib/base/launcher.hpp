// What the environment says of the launcher that started this process, and of its other processes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/function_ref.hpp"
#include "base/plugin.hpp"

namespace reel::detail {

using Environment = FunctionRef<std::optional<std::string>(const char* variable)>;

struct Launch {
  enum class Kind : std::uint8_t {
    alone,
    independent,  // one of several tasks that nothing joins, as under a plain srun
    mpi,          // its launcher offers MPI a way to the others
    foreign       // one of a job's ranks, but MPI has no way to the others, as under torchrun
  };

  Kind kind = Kind::alone;
  std::optional<int> size{};
  std::optional<int> rank{};
  std::string evidence{};  // a variable and its value, for messages
};

Launch launch_in(Environment environment);

// The launcher's processes on this machine, which share its processors.
struct Neighbours {
  int count = 1;                    // with this one
  std::optional<int> processors{};  // of them all, if the launcher says
};

Neighbours neighbours_in(Environment environment);

inline Launch this_launch() {
  return launch_in([](const char* variable) { return from_environment(variable); });
}

inline Neighbours these_neighbours() {
  return neighbours_in([](const char* variable) { return from_environment(variable); });
}

}  // namespace reel::detail
