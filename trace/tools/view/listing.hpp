#pragma once

#include <string>

#include "trace/plan/schedule.hpp"

namespace reel::detail {

// A line for each step.
std::string listing_of(const Schedule& schedule);

}  // namespace reel::detail
