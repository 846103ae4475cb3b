#include "trace/formats/tensorflow/import/update_ops.hpp"

#include <algorithm>

#include <reel/collection.hpp>

#include "ops/named_primitives.hpp"
#include "ops/state.hpp"

namespace reel::detail {
namespace {

std::vector<int> sources_of(const Node& node) {
  std::vector<int> sources = node.after;
  for (const Tensor& input : node.inputs) sources.push_back(endpoint_of(input).node);
  return sources;
}

// Visits `start`, and the sources of each node for which `visit` is true, once each.
void search_back(const GraphState& graph, int start, FunctionRef<bool(int)> visit) {
  std::unordered_set<int> seen{start};
  for (std::vector<int> pending{start}; !pending.empty();) {
    const int index = pending.back();
    pending.pop_back();
    if (!visit(index)) continue;
    for (const int source : sources_of(graph.node(index))) {
      if (seen.insert(source).second) pending.push_back(source);
    }
  }
}

// The nodes that serve something else than `updates`.
std::vector<bool> nodes_of_model(const GraphState& graph, const std::vector<int>& updates) {
  // What is listed may only hand on the result of the real update.
  std::vector<bool> is_update(graph.size());
  for (const int update : updates) {
    search_back(graph, update, [&](int index) {
      const Node& node = graph.node(index);
      const bool hands_on = node.outputs.empty() || node.primitive == &identity_op ||
                            node.primitive == &identity_n_op || node.primitive == &read_variable_op;
      if (index == update || node.primitive->effect == Effect::writes) is_update[index] = true;
      return hands_on;
    });
  }
  std::vector<bool> is_used(graph.size());
  std::vector<bool> in_model(graph.size());
  for (int index = graph.size(); index-- > 0;) {
    in_model[index] = (in_model[index] || !is_used[index]) && !is_update[index];
    for (const int source : sources_of(graph.node(index))) {
      is_used[source] = true;
      if (in_model[index]) in_model[source] = true;
    }
  }
  return in_model;
}

// The floating-point results of the model, other than variables and constants, that are nearest
// before `update`. A scalar, such as a decay that all layers share, counts only if there is no
// other.
std::vector<Tensor> shared_results(const GraphState& graph, int update,
                                   const std::vector<bool>& in_model) {
  std::vector<Tensor> found;
  search_back(graph, update, [&](int index) {
    const Node& node = graph.node(index);
    if (node.primitive == &read_variable_op) return !node.after.empty();
    if (!in_model[index]) return true;
    const auto* result = std::ranges::find_if(node.outputs, [](const Tensor& output) {
      return is_floating(output.dtype()) && !output.has_value() && !body(output).slot;
    });
    if (result != node.outputs.end()) found.push_back(*result);
    return false;
  });
  // The layer's input is among them too if the update looks at its size.
  std::unordered_set<int> before_others;
  int earliest = update;
  for (const Tensor& result : found) earliest = std::min(earliest, endpoint_of(result).node);
  for (const Tensor& result : found) {
    const int start = endpoint_of(result).node;
    search_back(graph, start, [&](int index) {
      return index == start || (index >= earliest && before_others.insert(index).second);
    });
  }
  std::erase_if(found, [&](const Tensor& result) {
    return before_others.contains(endpoint_of(result).node);
  });
  const auto is_scalar = [](const Tensor& result) { return result.rank() == 0; };
  if (!std::ranges::all_of(found, is_scalar)) std::erase_if(found, is_scalar);
  return found;
}

}  // namespace

void note_owed_updates(GraphState& graph, int first_node) {
  std::vector<int> updates;
  for (const std::any& item : get_collection<std::any>(keys::update_ops)) {
    Operation update;
    if (const auto* operation = std::any_cast<Operation>(&item)) update = *operation;
    if (const auto* result = std::any_cast<Tensor>(&item)) update = *result;
    if (graph.owns(Access::node(update)) && Access::node(update).index >= first_node) {
      updates.push_back(Access::node(update).index);
    }
  }
  if (updates.empty()) return;
  const std::vector<bool> in_model = nodes_of_model(graph, updates);
  for (const int update : updates) {
    for (const Tensor& result : shared_results(graph, update, in_model)) {
      graph.registry().owed_updates.emplace_back(result, graph.operation(update));
    }
  }
}

}  // namespace reel::detail
