// From the ways in which users name things to places in a graph.
#pragma once

#include <reel/session.hpp>

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// Nothing for host data, an empty operation, or a variable of which the graph has no node.
std::optional<Endpoint> locate(const GraphState& graph, const Fetch& fetch);

// The tensor or handle that `target` names, to be fed or replaced. Throws if there is none.
Endpoint locate_tensor(const GraphState& graph, const Fetch& target, std::string_view verb);

// `value` in the type of `replaced`. Throws if it does not fit.
Tensor fitted(const Tensor& value, const Tensor& replaced);

}  // namespace reel::detail
