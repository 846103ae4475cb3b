// The primitives that other files name.
#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

extern const Primitive add_op;
extern const Primitive subtract_op;
extern const Primitive multiply_op;
extern const Primitive shape_op;
extern const Primitive slice_update_op;
extern const Primitive identity_op;
extern const Primitive with_default_op;
extern const Primitive scatter_add_op;
extern const Primitive scatter_replace_op;
extern const Primitive scatter_max_op;
extern const Primitive scatter_min_op;
extern const Primitive conv_input_grad_op;

}  // namespace reel::detail
