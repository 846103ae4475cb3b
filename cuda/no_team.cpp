// In place of team.cpp, where NCCL is not found.
#include "base/fail.hpp"
#include "team.hpp"

namespace reel::detail::gpu {

std::string new_team_name(bool /*leads*/) { fail<Unimplemented>("reel was built without it"); }

std::unique_ptr<GpuTeam> make_team(const TeamPlace& /*place*/) {
  fail<Unimplemented>("reel was built without it");
}

}  // namespace reel::detail::gpu
