// Reading a graph's weights between the steps of other threads.
#pragma once

#include <unordered_map>

#include <reel/session.hpp>

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// The values at one moment of the variables that `roots` need. Make it without the graph's lock,
// which a step under way may be waiting for.
class Snapshot {
 public:
  Snapshot(const Session* session, const GraphState& graph, const std::vector<Endpoint>& roots);

  // It throws for a variable that is not initialized.
  Tensor value_of(const Variable& variable) const;

 private:
  const Session* session_;
  std::unordered_map<const Slot*, Tensor> values_;
};

}  // namespace reel::detail
