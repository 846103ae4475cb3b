// Weights that had to be read into memory, and leave it once another form is used in their place.
#pragma once

#include "base/function_ref.hpp"
#include "core/body.hpp"

namespace reel::detail {

// A tensor of the bytes that `fill` writes. When it rests, they move to a temporary file with no
// name, and come back from there if they are read. Where that fails, they stay in memory.
Tensor spillable_tensor(const Spec& spec, FunctionRef<void(void*)> fill);

}  // namespace reel::detail
