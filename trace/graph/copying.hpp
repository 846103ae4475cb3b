// What importing and freezing share.
#pragma once

#include <reel/rewriting.hpp>

#include "state/variable.hpp"
#include "trace/graph/transcriber.hpp"

namespace reel::detail {

// For a node that gives a handle, one on new state of the same kind in the current graph. For any
// other, an undefined tensor.
Tensor state_like(const Node& node);

// Gives the copies that `transcriber` has made of the items of collections.
ItemCopier items_through(const Transcriber& transcriber, const GraphState& source);

}  // namespace reel::detail
