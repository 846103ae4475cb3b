// Checkpoints store a partitioned variable as boxes of one tensor, each under a key of its own.
#pragma once

#include "base/function_ref.hpp"
#include "core/body.hpp"
#include "io/schema/reel_checkpoint.pb.h"

namespace reel::detail {

// Such keys start with a zero byte, and sort as their numbers do.
std::string key_of_box(std::string_view name, const schema::TensorBox& box);

// The tensor that `boxes` fill exactly. `read` gives box number `i`, which has the shape of `part`.
Tensor joined_boxes(const Spec& whole, const std::vector<schema::TensorBox>& boxes,
                    FunctionRef<Tensor(std::size_t i, const Spec& part)> read);

}  // namespace reel::detail
