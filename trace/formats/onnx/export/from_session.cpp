// A session's graph as an ONNX model.
#include "trace/formats/onnx/export/draft.hpp"
#include "trace/session/session_state.hpp"

namespace reel {

void save_onnx(const std::filesystem::path& path, const Session& session,
               const std::vector<Fetch>& outputs, const OnnxOptions& options) {
  using namespace detail;
  using namespace onnx::exporting;
  const Unobserved unobserved;
  const GraphState& graph = *Access::state(session)->graph();
  if (graph.is_live())
    fail("save_onnx: this is a tracer's session, which lacks its inputs; pass the tracer");
  Boundary boundary;
  {
    const auto guard = graph.lock();
    for (const OnnxInput& given : options.inputs) {
      const Endpoint at = place_of(graph, given);
      Boundary::describe(
          boundary.inputs.emplace_back(Boundary::Input{"", at, graph.tensor(at).shape()}), given);
    }
    boundary.complete(graph, places_of(graph, outputs), options);
  }
  const Snapshot values(&session, graph, boundary.roots());
  write_model(path, draft_model(graph, boundary, values), options.external_data);
}

}  // namespace reel
