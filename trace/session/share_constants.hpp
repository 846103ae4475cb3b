#pragma once

#include <cstddef>

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// What a traced function computes from host data alone, it computes again for each recording. This
// has the large constants of `graph` use the equal buffers of an `earlier` recording, if there is
// one. It gives the bytes that are left in buffers of their own.
std::size_t share_constants(const GraphState& graph, const GraphState* earlier);

}  // namespace reel::detail
