// From the ways in which users name things to places in a graph.
#pragma once

#include <reel/fetch.hpp>

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// Nothing for host data, an empty operation, or a variable of which the graph has no node.
std::optional<Endpoint> locate(const GraphState& graph, const Fetch& fetch);

// For a whole node, its first output if it has one: a name without ":0" is the usual way to list a
// result.
Endpoint as_output(const GraphState& graph, Endpoint at);

// Where a tracer's results are. Throws, in the name of `function`, for one that it did not record.
std::vector<Endpoint> recorded_places(const GraphState& graph, const std::vector<Fetch>& fetches,
                                      std::string_view function);

// The tensor or handle that `target` names, to be fed or replaced. Throws if there is none.
Endpoint locate_tensor(const GraphState& graph, const Fetch& target, std::string_view verb);

// `value` in the type of `replaced`. Throws if it does not fit.
Tensor fitted(const Tensor& value, const Tensor& replaced);

}  // namespace reel::detail
