// Rewrites that look at the whole program at once, and so are no rules.
#pragma once

#include "core/op_attributes.hpp"
#include "trace/plan/program.hpp"

namespace reel::detail {

// Computes once what is computed twice from the same values.
void merge_duplicates(Program& program);

// Drops instructions whose results are not used and that change no state.
void remove_unused(Program& program);

// Joins elementwise ops of one shape into chains, whose inner values stay out of memory.
void fuse_elementwise(Program& program);

// What it gives. It has ChainAttributes.
extern const Primitive fused_elementwise_op;

// Null unless it is a product or convolution with an epilogue.
const ChainAttributes* epilogue_of(const Instruction& instruction);

}  // namespace reel::detail
