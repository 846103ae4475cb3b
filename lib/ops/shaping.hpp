// The primitives of this family that graphs look for.
#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

extern const Primitive shape_op;
extern const Primitive identity_op;

}  // namespace reel::detail
