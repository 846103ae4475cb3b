#include <reel/graph.hpp>

#include "core/apply.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel {

using namespace detail;

Graph::Graph() : state_(std::make_shared<GraphState>(false)) {}

Scope Graph::as_default() const { return open_scope(state_->root_context()); }

Tensor Graph::tensor(std::string_view name) const {
  const auto guard = state_->lock();
  const Endpoint found = state_->find(name);
  if (found.output == Endpoint::whole_node) {
    fail("\"{0}\" names a node; its first tensor is \"{0}:0\"", name);
  }
  const Tensor& named = state_->tensor(found);
  return body(named).slot ? state_->read_by_name(named) : named;
}

Operation Graph::operation(std::string_view name) const {
  const Endpoint found = state_->find(name);
  if (found.output != Endpoint::whole_node) fail("\"{}\" names a tensor, not a node", name);
  Operation operation;
  Access::node(operation) = {state_, found.node};
  return operation;
}

std::size_t Graph::size() const {
  const auto guard = state_->lock();
  return static_cast<std::size_t>(state_->size());
}

Tensor placeholder(DType dtype, const Shape& shape, std::string_view name) {
  if (listeners.recorder == nullptr || !current_context().registry->is_graph() ||
      listeners.recorder->is_live()) {
    fail<FailedPrecondition>(
        "placeholder: needs a default graph, from Graph::as_default(); a Tracer has input()");
  }
  for (const std::int64_t extent : shape) {
    if (extent < unknown) fail("placeholder: shape {} has a negative extent", shape);
  }
  check_name(name, false);
  Tensor input = symbol({dtype, shape});
  listeners.recorder->record({placeholder_op, InputList(), {}, name}, {&input, 1});
  return input;
}

Tensor constant(const Tensor& value, std::string_view name) {
  if (!value.has_value()) fail("constant: \"{}\" has no value", value.name());
  check_name(name, false);
  if (listeners.recorder == nullptr) return value;
  Tensor recorded = alias(value);
  listeners.recorder->record({constant_op, InputList(), {}, name}, {&recorded, 1});
  return recorded;
}

}  // namespace reel
