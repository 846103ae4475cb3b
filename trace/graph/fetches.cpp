#include "trace/graph/fetches.hpp"

#include "ops/all.hpp"
#include "state/variable.hpp"

namespace reel::detail {

std::optional<Endpoint> locate(const GraphState& graph, const Fetch& fetch) {
  if (const auto* tensor = std::get_if<Tensor>(&Access::value(fetch))) return graph.find(*tensor);
  if (const auto* variable = std::get_if<Variable>(&Access::value(fetch))) {
    const VariableSlot& slot = state_of(*variable);
    if (!slot.compute) return graph.find(handle_of(*variable));
    return slot.first_read.defined() && !graph.is_live() ? graph.find(slot.first_read)
                                                         : std::nullopt;
  }
  if (const auto* operation = std::get_if<Operation>(&Access::value(fetch))) {
    return operation->defined() ? std::optional(graph.find(*operation)) : std::nullopt;
  }
  try {
    return graph.find(std::get<std::string>(Access::value(fetch)));
  } catch (const NotFound& error) {
    throw InvalidArgument(error.what());  // as in TensorFlow, unlike a lookup
  }
}

Endpoint as_output(const GraphState& graph, Endpoint at) {
  const bool means_first =
      at.output == Endpoint::whole_node && !graph.node(at.node).outputs.empty();
  return means_first ? Endpoint{at.node, 0} : at;
}

std::vector<Endpoint> recorded_places(const GraphState& graph, const std::vector<Fetch>& fetches,
                                      std::string_view function) {
  std::vector<Endpoint> places;
  for (const Fetch& fetch : fetches) {
    const std::optional<Endpoint> at = locate(graph, fetch);
    if (!at) {
      fail("{}: item {} was not recorded; it is host data, which only input() makes a node of",
           function, places.size());
    }
    const bool is_name = std::holds_alternative<std::string>(Access::value(fetch));
    places.push_back(is_name ? as_output(graph, *at) : *at);
  }
  return places;
}

Endpoint locate_tensor(const GraphState& graph, const Fetch& target, std::string_view verb) {
  if (const auto* variable = std::get_if<Variable>(&Access::value(target))) handle_of(*variable);
  const auto* tensor = std::get_if<Tensor>(&Access::value(target));
  const std::optional<Endpoint> found =
      tensor != nullptr ? graph.find(graph.as_source(*tensor)) : locate(graph, target);
  if (!found) {
    fail("cannot {} something that is not in the graph; make it with placeholder() or constant()",
         verb);
  }
  if (found->output == Endpoint::whole_node) {
    fail(R"(cannot {0} the node "{1}"; its first tensor is "{1}:0")", verb,
         graph.node_name(found->node));
  }
  if (!graph.can_feed(found->node)) {
    fail(
        "cannot {} \"{}\": the imported ops that take it have it built in, as they do an axis or a "
        "size",
        verb, graph.node_name(found->node));
  }
  return endpoint_of(graph.as_source(graph.tensor(*found)));
}

Tensor fitted(const Tensor& value, const Tensor& replaced) {
  if (!value.has_value()) {
    fail("the feed for \"{}\" has no value: it is \"{}\"", replaced.name(), value.name());
  }
  if (!value.shape().compatible_with(replaced.shape())) {
    fail("cannot feed {} for \"{}\", which is {}", describe(value), replaced.name(),
         describe(replaced));
  }
  if (value.dtype() == replaced.dtype()) return value;
  Tensor converted = cast(value, replaced.dtype());
  if (!is_floating(replaced.dtype())) {
    // A wrapped integer can survive the way back, but then not as a double.
    const Tensor changed = (cast(converted, value.dtype()) != value) |
                           (cast(converted, float64) != cast(value, float64));
    if (any(changed).item<bool>()) {
      fail("the {} fed for \"{}\" has values that {} cannot hold", describe(value), replaced.name(),
           replaced.dtype());
    }
  }
  return converted;
}

}  // namespace reel::detail
