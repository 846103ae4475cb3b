#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

// The node that `recompute` leaves in a graph. It gives its first input back.
extern const Primitive recompute_op;

// Gives its input back, so that what is computed from it is not merged with the first pass.
extern const Primitive barrier_op;

}  // namespace reel::detail
