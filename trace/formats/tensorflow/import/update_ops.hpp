// Which results call for the update ops of an imported graph.
#pragma once

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// A file lists its updates of moving statistics, but not whose they are. This ties each one among
// the nodes from `first_node` on to the results that it shares with the model, such as a batch's
// mean, so that `minimize` runs it for a loss that needs those.
void note_owed_updates(GraphState& graph, int first_node);

}  // namespace reel::detail
