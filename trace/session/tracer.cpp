#include <reel/tracer.hpp>

#include <algorithm>

#include <reel/shaping.hpp>

#include "core/op_attributes.hpp"
#include "ops/state.hpp"
#include "trace/graph/copying.hpp"
#include "trace/graph/fetches.hpp"
#include "trace/session/session_state.hpp"

namespace reel {

using namespace detail;

namespace {

// A step that is typed again takes its name back. Variables and scopes keep theirs.
void free_name(GraphState& graph, std::string_view name) {
  if (!graph.registry().names.contains(name)) {
    return;
  }
  const std::optional<int> index = graph.node_called(name);
  if (index && graph.node(*index).primitive != &variable_handle_op) {
    graph.rename(*index, graph.registry().reserve_name(name));
    graph.registry().names.release(name);
  }
}

// The gradient of a branch or a loop needs its graph, so that must last while the open tapes do.
void keep_for_tapes(std::shared_ptr<GraphState> graph) {
  thread_local std::vector<std::pair<std::int64_t, std::shared_ptr<GraphState>>> kept;
  std::int64_t oldest_open = INT64_MAX;
  for (const Observer* tape = listeners.newest_tape; tape != nullptr; tape = tape->older) {
    oldest_open = tape->serial;
  }
  kept.emplace_back(listeners.tapes_opened, std::move(graph));
  std::erase_if(kept, [&](const auto& entry) { return entry.first < oldest_open; });
}

std::vector<Tensor> run_again(const GraphState& graph, const std::vector<Endpoint>& inputs,
                              const std::vector<Endpoint>& outputs,
                              std::span<const Tensor> values) {
  if (values.size() != inputs.size()) {
    fail("the tracer's function takes {} tensors, got {}", inputs.size(), values.size());
  }
  const auto guard = graph.lock();
  for (const auto* places : {&inputs, &outputs}) {
    std::ranges::for_each(*places, [&](Endpoint at) { graph.require_kept(at.node); });
  }
  // Branches and loops are copied as nodes, so even eager code needs a graph for them.
  const auto scratch = listeners.recorder == nullptr ? std::make_shared<GraphState>(true) : nullptr;
  const RecordingTo recording(scratch ? scratch.get() : listeners.recorder);
  const Transcriber::Rules rules{same_state};
  Transcriber transcriber(graph, rules);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    require_replacement(values[i], graph.tensor(inputs[i]));
    transcriber.swap(inputs[i], values[i]);
  }
  transcriber.run(outputs);
  bool has_flow = false;
  for (int index = 0; scratch && index < scratch->size(); ++index) {
    has_flow = has_flow || flow_in(scratch->node(index).attributes) != nullptr;
  }
  keep_for_tapes(has_flow ? scratch : nullptr);
  std::vector<Tensor> results;
  for (const Endpoint at : outputs) {
    const Tensor copy = at.output == Endpoint::whole_node ? Tensor() : transcriber.required(at);
    results.push_back(copy.defined() && body(copy).slot ? variable_of(copy).read() : copy);
    // A tape or a graph would not know a copy.
    if (scratch && !listeners.taping()) {
      trim(results.back());
    }
  }
  return results;
}

}  // namespace

Tracer::Tracer()
    : graph_(Access::make<Graph>(std::make_shared<GraphState>(true))),
      session_(graph_),
      recording_([&] {
        Context context = Access::state(graph_)->root_context();
        context.session = Access::state(session_);
        return open_scope(std::move(context));
      }()) {}

Tensor Tracer::input(std::string_view name, const Tensor& value, const FreeAxes& free_axes) const {
  FreeAxes from_front;
  for (const auto& [axis, size] : free_axes) from_front[checked_axis(axis, value.rank())] = size;
  const auto guard = Access::state(graph_)->lock();
  const RecordingTo here(Access::state(graph_).get());
  free_name(*Access::state(graph_), scoped_name(name));
  Tensor recorded = constant(value, name);
  body(recorded).may_resize |= !free_axes.empty();
  inputs_.emplace(endpoint_of(recorded).node, std::move(from_front));
  return recorded;
}

std::vector<Tracer::Input> Tracer::inputs() const {
  const GraphState& graph = *Access::state(graph_);
  const auto guard = graph.lock();
  std::vector<Input> listed;
  listed.reserve(inputs_.size());
  for (const auto& [node, free_axes] : inputs_)
    listed.push_back({graph.tensor({node, 0}), free_axes});
  return listed;
}

Tensor Tracer::name(std::string_view name, const Tensor& result) const {
  GraphState& graph = *Access::state(graph_);
  const auto guard = graph.lock();
  check_name(name, true);
  if (!graph.made(result)) {
    fail("Tracer::name: this {} is host data, whose uses were not all recorded; start from input()",
         describe(result));
  }
  const bool is_alone =
      !body(result).slot && graph.node(endpoint_of(result).node).outputs.size() == 1;
  if (is_alone && Operation(result).name() == name) {
    return result;
  }
  free_name(graph, name);
  if (graph.registry().names.contains(name)) {
    fail(
        "Tracer::name: \"{}\" is taken by a variable, a scope, or a name that differs only in case",
        name);
  }
  const Scope root = open_scope(graph.root_context());
  if (!is_alone) {
    return identity(result, name);
  }
  graph.registry().names.release(Operation(result).name());
  graph.rename(endpoint_of(result).node, graph.registry().reserve_name(name));
  return result;
}

std::size_t Tracer::keep(const std::vector<Fetch>& wanted) const {
  GraphState& graph = *Access::state(graph_);
  if (is_recording_nested()) {
    fail<FailedPrecondition>("Tracer::keep: cannot be called inside a branch or a loop body");
  }
  std::vector<int> roots;
  std::ranges::transform(recorded_places(graph, wanted, "Tracer::keep"), std::back_inserter(roots),
                         &Endpoint::node);
  Access::state(session_)->forget_plans();
  const auto guard = graph.lock();
  const std::size_t dropped = graph.keep_only(std::move(roots));
  std::erase_if(inputs_, [&](const auto& input) { return graph.node(input.first).is_dropped(); });
  return dropped;
}

std::function<std::vector<Tensor>(std::span<const Tensor>)> Tracer::flat_function(
    const std::vector<Fetch>& inputs, const std::vector<Fetch>& outputs) const {
  const std::shared_ptr<GraphState> graph = Access::state(graph_);
  std::vector<Endpoint> from(inputs.size());
  std::ranges::transform(inputs, from.begin(), [&](const Fetch& input) {
    return locate_tensor(*graph, input, "replace");
  });
  return [graph, from, to = recorded_places(*graph, outputs, "Tracer::function")](
             std::span<const Tensor> values) { return run_again(*graph, from, to, values); };
}

}  // namespace reel
