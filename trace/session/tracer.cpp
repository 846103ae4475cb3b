#include <reel/tracer.hpp>

#include "trace/session/session_state.hpp"

namespace reel {

using namespace detail;

Tracer::Tracer()
    : graph_(Access::make<Graph>(std::make_shared<GraphState>(true))),
      session_(graph_),
      recording_([&] {
        Context context = Access::state(graph_)->root_context();
        context.session = Access::state(session_);
        return open_scope(std::move(context));
      }()) {}

Tensor Tracer::input(std::string_view name, const Tensor& value) const {
  const RecordingTo here(Access::state(graph_).get());
  return constant(value, name);
}

}  // namespace reel
