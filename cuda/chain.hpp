// Chains: several ops in one pass over memory, by a kernel that is compiled for them. Plans make
// them, and so do kernels whose inputs are large.
#pragma once

#include <memory>
#include <span>

#include "core/backend.hpp"
#include "core/op_attributes.hpp"

namespace reel::detail::gpu {

using Arrays = std::span<const Array* const>;

// Backend::can_fuse.
bool can_chain(Opcode opcode, Arrays inputs, Arrays outputs);

// The outputs are row-major, or the parts of a joined one. An input may be a single number on the
// host.
void run_chain(const ChainAttributes& chain, Arrays inputs, Arrays outputs);

// Runs one op as a chain. False, with nothing done, if it is too small to gain, cannot be a link,
// or updates a variable.
bool run_as_chain(Opcode opcode, Arrays inputs, Arrays outputs, double epsilon = 0);

}  // namespace reel::detail::gpu
