// What importing and freezing share.
#pragma once

#include <reel/graph.hpp>
#include <reel/rewriting.hpp>

#include "state/variable.hpp"
#include "trace/graph/transcriber.hpp"

namespace reel::detail {

// For a node that gives a handle, one on new state of the same kind in the current graph. For any
// other, an undefined tensor.
Tensor state_like(const Node& node);

// For a copy that shares the variables and placeholders of its source.
inline Tensor same_state(const Node& node) { return node.outputs[0]; }

// A variable like `original` in the current graph and its collections, with no value.
Variable listed_twin(const Variable& original);

// Gives the copies that `transcriber` has made of the items of collections.
ItemCopier items_through(const Transcriber& transcriber, const GraphState& source);

// A traced function's graph as one that needs nothing outside it. `roots` are its results and
// effects, and its variables start as `value_of` says.
Graph standalone_graph(const GraphState& source, const std::vector<Endpoint>& inputs,
                       const std::vector<Endpoint>& roots,
                       FunctionRef<Tensor(const Variable&)> value_of);

// Runs `add` on `graph`, the current one, whole or not at all. Its global variables then take the
// values that restores left waiting for them.
void import_whole(GraphState& graph, FunctionRef<void()> add);

// Gives a variable of the current graph an initializer.
void initialize_with(const Variable& variable, const Tensor& value);

}  // namespace reel::detail
