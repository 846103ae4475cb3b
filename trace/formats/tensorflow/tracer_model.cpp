// What a tracer recorded, as a SavedModel.
#include <reel/tracer.hpp>

#include <reel/graph_file.hpp>
#include <reel/shaping.hpp>

#include "trace/graph/copying.hpp"
#include "trace/graph/fetches.hpp"
#include "trace/session/session_state.hpp"
#include "trace/session/snapshot.hpp"

namespace reel {

using namespace detail;

void Tracer::save(const std::filesystem::path& folder, const std::vector<Fetch>& outputs) const {
  const Unobserved unobserved;
  const GraphState& source = *Access::state(graph_);
  auto guard = source.lock();
  const std::vector<Endpoint> roots = recorded_places(source, outputs, "Tracer::save");
  if (roots.empty()) {
    fail("Tracer::save: needs at least one output");
  }
  guard.unlock();
  const Snapshot snapshot(&session_, source, roots);
  guard.lock();
  const Graph saved;
  const Scope recording = saved.as_default();
  std::vector<std::pair<Variable, Variable>> twins;
  const Transcriber::Rules rules{[&](const Node& node) {
    const Variable original = variable_of(node.outputs[0]);
    if (!original.defined()) {
      return state_like(node);
    }
    return handle_of(twins.emplace_back(original, listed_twin(original)).second);
  }};
  Transcriber transcriber(source, rules);
  ModelSignature signature;
  for (const int index : source.needed_by(roots).nodes) {
    if (inputs_.contains(index)) {
      const Node& node = source.node(index);
      const Tensor fed = placeholder(node.outputs[0].dtype(), node.outputs[0].shape(), node.name);
      transcriber.swap({index, 0}, fed);
      signature.inputs.emplace(node.name, fed.name());
    }
  }
  transcriber.run(roots);
  for (const Endpoint at : roots) {
    if (at.output != Endpoint::whole_node) {
      Tensor output = transcriber.required(at);
      // A file numbers the outputs of a branch or a loop in its own way.
      if (const Node& node = source.node(at.node); node.outputs.size() > 1) {
        output = identity(output, fmt::format("{}_output_{}", node.name, at.output));
      }
      signature.outputs.emplace(Operation(output).name(), output.name());
    }
  }
  const Session session(saved);
  for (const auto& [original, twin] : twins) {
    session.assign(twin, snapshot.value_of(original));
  }
  save_model(folder, session, {.signatures = {{"serving_default", signature}}});
}

}  // namespace reel
