// The op that reads tensors from a checkpoint as a graph runs.
#pragma once

#include "core/primitive.hpp"

namespace reel::detail {

extern const Primitive restore_op;

// `prefix` is a string scalar, and `keys` a string vector with one for each of `specs`.
Tensors restored_tensors(const Tensor& prefix, const Tensor& keys, const Specs& specs);

}  // namespace reel::detail
