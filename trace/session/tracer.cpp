#include <reel/tracer.hpp>

#include "trace/session/session_state.hpp"

namespace reel {

using namespace detail;

Tracer::Tracer()
    : graph_(Access::make<Graph>(std::make_shared<GraphState>(true))),
      session_(Access::make<Session>(
          std::make_shared<SessionState>(Access::state(graph_), SessionOptions(), true))),
      recording_(graph_.as_default()) {}

Tensor Tracer::input(std::string_view name, const Tensor& value) const {
  const RecordingTo here(Access::state(graph_).get());
  return constant(value, name);
}

}  // namespace reel
