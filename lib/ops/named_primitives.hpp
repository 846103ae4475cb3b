// The primitives that other files name.
#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

extern const Primitive add_op;
extern const Primitive subtract_op;
extern const Primitive multiply_op;
extern const Primitive shape_op;
extern const Primitive identity_op;

}  // namespace reel::detail
