// The order of reads and updates, for TensorFlow, which has only edges to keep it.
//
// In reel, the stateful nodes that a run needs go in recorded order, and none needs another for
// that. An edge would say both. So where a node needs an update and a later read,
//
//     y = v.assign_add(1) + z,  with  z = 2 * v,
//
// it gets copies of the read and of z that wait for the update, and z itself still runs alone.
// An update is copied only if it is also used without what it must wait for.
#pragma once

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// One writing of a node. Steps know each other by their positions, and come after those they name.
struct ExportStep {
  int node;
  std::vector<int> sources;  // the steps that stand for the nodes that it takes or runs after
  std::vector<int> after{};  // those that it waits for besides
  std::vector<const Slot*> awaited{};  // the variables all of whose plain reads so far it waits for
  bool has_name = true;                // each node has one such step
};

// For the nodes of `needs`. Those in `emptied` count as needing nothing, and what served only them
// is left out.
std::vector<ExportStep> ordered_steps(const GraphState& graph, const Needs& needs,
                                      const std::unordered_set<int>& emptied);

// A read that costs nothing, and needs no feed.
bool is_plain_read(const Node& node);

// The variables whose plain reads an update can wait for in every run: all that it writes, unless
// it may be what gives one its first value.
std::vector<const Slot*> variables_awaited_by(const GraphState& graph, const Node& node);

}  // namespace reel::detail
