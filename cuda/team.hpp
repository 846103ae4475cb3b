// Collectives between GPUs, on NCCL.
#pragma once

#include <memory>

#include "core/exchange.hpp"

namespace reel::detail::gpu {

// As in Accelerator.
std::string new_team_name(bool leads);
std::unique_ptr<GpuTeam> make_team(const TeamPlace& place);

}  // namespace reel::detail::gpu
