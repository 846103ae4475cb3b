#include <reel/graph.hpp>

#include "core/apply.hpp"
#include "ops/checks.hpp"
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
  if (!body(named).slot) {
    return named;
  }
  return state_->registry().finalized ? without_value(named) : state_->read_by_name(named);
}

Operation Graph::operation(std::string_view name) const {
  const Endpoint found = state_->find(name);
  if (found.output != Endpoint::whole_node) {
    fail("\"{}\" names a tensor, not a node", name);
  }
  return state_->operation(found.node);
}

std::size_t Graph::size() const {
  const auto guard = state_->lock();
  return static_cast<std::size_t>(state_->size() - state_->dropped());
}

std::vector<Operation> Graph::operations() const { return state_->operations(); }

void Graph::finalize() const {
  const auto guard = state_->lock();
  state_->registry().finalized = true;
}

std::optional<Graph> default_graph() {
  const Context& context = current_context();
  if (!context.registry->is_graph()) {
    return std::nullopt;
  }
  return Access::make<Graph>(std::static_pointer_cast<GraphState>(context.graph));
}

Tensor placeholder(DType dtype, const Shape& shape, std::string_view name) {
  const InitScope outside_any_branch;
  if (listeners.recorder == nullptr || listeners.recorder->is_live()) {
    fail<FailedPrecondition>(
        "placeholder: needs a default graph, from Graph::as_default(); a Tracer has input()");
  }
  for (const std::int64_t extent : shape) {
    if (extent < unknown) {
      fail("placeholder: shape {} has a negative extent", shape);
    }
  }
  check_name(name, false);
  Tensor input = symbol({dtype, shape});
  listeners.recorder->record({placeholder_op, InputList(), {}, name}, {&input, 1});
  return input;
}

Tensor placeholder_with_default(const Tensor& value, const Shape& shape, std::string_view name) {
  check_name(name, false);
  return feedable(value, shape, name);
}

Tensor constant(const Tensor& value, std::string_view name) {
  if (!value.has_value()) {
    fail("constant: \"{}\" has no value", value.name());
  }
  check_name(name, false);
  if (listeners.recorder == nullptr) {
    return value;
  }
  Tensor recorded = alias(value);
  listeners.recorder->record({constant_op, InputList(), {}, name}, {&recorded, 1});
  return recorded;
}

}  // namespace reel
