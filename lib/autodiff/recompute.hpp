#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

// The node that `recompute` leaves in a graph. It gives its first input back.
extern const Primitive recompute_op;

}  // namespace reel::detail
