// The weights stage: what depends only on constants, and on variables that a plan does not write,
// is computed again only when one of those has changed. See core/weight_cache.hpp.
#pragma once

#include <string_view>
#include <vector>

#include "trace/plan/program.hpp"

namespace reel::detail {

// (weights...) -> the kept result of some ops on them
extern const Primitive weights_op;

// Replaces such ops by a `weights_op` for each result that the rest of the program needs.
void split_off_weights(Program& program);

// The ops that such an instruction stands for.
std::vector<std::string_view> ops_of_weights(const Instruction& instruction);

}  // namespace reel::detail
