#include "core/apply.hpp"
#include "ops/state.hpp"
#include "trace/graph/copying.hpp"
#include "trace/graph/fetches.hpp"
#include "trace/session/session_state.hpp"
#include "trace/session/snapshot.hpp"

namespace reel {

using namespace detail;

namespace {

// A new graph of what `outputs` need, which are changed to their places in it.
Graph extracted(const GraphState& source, std::vector<Endpoint>& outputs,
                const Transcriber::Rules& rules, const Feeds& fixed) {
  Graph result;
  const Scope recording = result.as_default();
  Transcriber transcriber(source, rules);
  for (const auto& [target, value] : fixed) {
    const Endpoint at = locate_tensor(source, target, "fix");
    transcriber.swap(at, constant(fitted(value, source.tensor(at)), source.node(at.node).name));
  }
  transcriber.run(outputs);
  for (Endpoint& output : outputs) {
    if (output.output != Endpoint::whole_node) {
      output = endpoint_of(transcriber.required(output));
    } else if (const Operation copy = transcriber.operation(output.node); copy.defined()) {
      output = {Access::node(copy).index};
    } else {
      output = endpoint_of(transcriber.required({output.node, 0}));
    }
  }
  copy_collections(source.registry(), "", items_through(transcriber, source));
  return result;
}

}  // namespace

Graph freeze(const Session& session, const std::vector<Fetch>& outputs,
             const FreezeOptions& options) {
  const Unobserved unobserved;
  const GraphState& source = *Access::state(session)->graph();
  auto guard = source.lock();
  std::vector<Endpoint> roots;
  for (const Fetch& output : outputs) {
    const std::optional<Endpoint> at = locate(source, output);
    if (!at) fail("freeze: output {} is not a node of the session's graph", roots.size());
    roots.push_back(as_output(source, *at));
  }
  std::unordered_set<const Slot*> listed;
  for (const Variable& whole : options.variables.value_or(std::vector<Variable>())) {
    for (const Variable& part : whole.parts()) listed.insert(body(handle_of(part)).slot.get());
  }

  guard.unlock();
  const Snapshot snapshot(&session, source, roots);
  guard.lock();
  std::map<std::string, Tensor> kept_values;
  const auto frozen_or_kept = [&](const Node& node) {
    const Variable variable = variable_of(node.outputs[0]);
    if (!variable.defined()) return state_like(node);
    const Tensor value = snapshot.value_of(variable);
    if (!options.variables || listed.contains(&state_of(variable))) {
      return constant(value, node.name);
    }
    kept_values.emplace(node.name, value);
    return state_like(node);
  };
  // The first pass leaves behind what only the dropped updates and branches used.
  const Graph rough = extracted(source, roots, {frozen_or_kept, true}, options.fixed);
  const auto with_initializer = [&](const Node& node) {
    Tensor handle = state_like(node);
    if (handle.defined() && !handle.has_value() && variable_of(handle).defined()) {
      initialize_with(variable_of(handle), kept_values.at(node.name));
    }
    return handle;
  };
  return extracted(*Access::state(rough), roots, {with_initializer, true}, {});
}

}  // namespace reel
