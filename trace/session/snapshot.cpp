#include "trace/session/snapshot.hpp"

#include "core/apply.hpp"
#include "state/variable.hpp"
#include "trace/session/restoring.hpp"

namespace reel::detail {

Snapshot::Snapshot(const Session* session, const GraphState& graph,
                   const std::vector<Endpoint>& roots)
    : session_(session) {
  std::map<std::string, Variable> used;
  {
    const auto guard = graph.lock();
    for (const int index : graph.needed_by(roots).nodes) {
      const Node& node = graph.node(index);
      if (!node.inputs.empty() || node.outputs.empty()) continue;
      const Variable variable = variable_of(node.outputs[0]);
      // One with no value may be in a part of the graph that the caller drops.
      if (variable.defined() &&
          (session != nullptr ? session->uninitialized_variables({variable}).empty()
                              : handle_of(variable).has_value())) {
        used.emplace(std::to_string(index), variable);
      }
    }
  }
  for (const auto& [key, value] : present_values(session, used)) {
    values_.emplace(&state_of(used.at(key)), value);
  }
}

Tensor Snapshot::value_of(const Variable& variable) const {
  const auto found = values_.find(&state_of(variable));
  if (found != values_.end()) return found->second;
  const Unobserved unobserved;
  return session_ != nullptr ? present_value(session_, variable) : variable.read();
}

}  // namespace reel::detail
