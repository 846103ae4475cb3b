// Looking at nodes, and editing their edges.
#include <reel/operation.hpp>

#include <algorithm>

#include "core/op_attributes.hpp"
#include "state/variable.hpp"
#include "trace/graph/foreign.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel {

using namespace detail;

namespace {

template <class Look>
auto look_at(const Operation& operation, const Look& look) {
  const std::shared_ptr<GraphState> graph = graph_of(operation);
  const auto guard = graph->lock();
  graph->require_kept(Access::node(operation).index);
  return look(graph->node(Access::node(operation).index), *graph);
}

std::vector<Tensor> shown_tensors(const Tensors& tensors) {
  std::vector<Tensor> shown;
  for (const Tensor& tensor : tensors) {
    shown.push_back(body(tensor).slot ? without_value(tensor) : tensor);
  }
  return shown;
}

Tensor captured_for(GraphState& graph, const Tensor& replacement, const Tensor& replaced) {
  require_replacement(replacement, replaced);
  if (body(replaced).slot || body(replacement).slot) {
    fail("a variable's handle cannot be edited; replace the result of a read");
  }
  return graph.capture(replacement);
}

std::map<std::string, Attribute> window_attributes_of(const WindowAttributes& windows) {
  const auto listed = [](const Shape& sizes) { return std::vector(sizes.begin(), sizes.end()); };
  return {{"window", listed(windows.window)},         {"strides", listed(windows.strides)},
          {"dilations", listed(windows.dilations)},   {"same", windows.same},
          {"pad_before", listed(windows.pad_before)}, {"pad_after", listed(windows.pad_after)}};
}

std::map<std::string, Attribute> listed_attributes(Attributes all) {
  using Int = std::int64_t;
  if (const auto* a = all.get_if<WindowAttributes>()) {
    return window_attributes_of(*a);
  }
  if (const auto* a = all.get_if<TypeAttributes>()) {
    return {{"dtype", a->dtype}};
  }
  if (const auto* a = all.get_if<AxisAttributes>()) {
    return {{"axis", Int{a->axis}}};
  }
  if (const auto* a = all.get_if<SplitAttributes>()) {
    return {{"axis", Int{a->axis}}, {"count", Int{a->count}}};
  }
  if (const auto* a = all.get_if<ReduceAttributes>()) {
    return {{"keepdims", a->keepdims}};
  }
  if (const auto* a = all.get_if<ScanAttributes>()) {
    return {{"axis", Int{a->axis}}, {"exclusive", a->exclusive}, {"reverse", a->reverse}};
  }
  if (const auto* a = all.get_if<RankingAttributes>()) {
    return {{"count", a->count.value_or(unknown)}, {"descending", a->descending}};
  }
  if (const auto* a = all.get_if<SearchAttributes>()) {
    return {{"right", a->past_equals}};
  }
  if (const auto* a = all.get_if<TriangleAttributes>()) {
    return {{"lower", a->lower}};
  }
  if (const auto* a = all.get_if<MatmulAttributes>()) {
    return {{"transpose_a", a->transpose_a}, {"transpose_b", a->transpose_b}};
  }
  if (const auto* a = all.get_if<NormAttributes>()) {
    return {{"epsilon", a->epsilon}};
  }
  if (const auto* a = all.get_if<AdamAttributes>()) {
    return {{"beta1", a->beta1}, {"beta2", a->beta2}};
  }
  if (const Flow* flow = flow_in(all); flow != nullptr && flow->is_loop) {
    return {{"reverse", flow->reverse}};
  }
  return {};
}

}  // namespace

std::string Operation::type() const {
  return look_at(*this, [](const Node& node, const GraphState&) {
    const auto* foreign = node.attributes.get_if<ForeignAttributes>();
    return foreign != nullptr ? foreign->type : std::string(node.primitive->name);
  });
}

std::string Operation::device() const {
  return look_at(*this,
                 [](const Node& node, const GraphState&) { return std::string(node.device); });
}

std::map<std::string, Attribute> Operation::attributes() const {
  return look_at(*this, [](const Node& node, const GraphState&) {
    return listed_attributes(node.attributes);
  });
}

std::vector<Tensor> Operation::inputs() const {
  return look_at(*this,
                 [](const Node& node, const GraphState&) { return shown_tensors(node.inputs); });
}

std::vector<Tensor> Operation::outputs() const {
  return look_at(*this,
                 [](const Node& node, const GraphState&) { return shown_tensors(node.outputs); });
}

std::vector<Operation> Operation::control_inputs() const {
  return look_at(*this, [](const Node& node, const GraphState& graph) {
    return graph.operations(node.after);
  });
}

Variable Operation::variable() const {
  return look_at(*this, [](const Node& node, const GraphState& graph) {
    const Tensors& ends = node.inputs.empty() ? node.outputs : node.inputs;
    if (ends.empty() || !body(ends[0]).slot) {
      return Variable();
    }
    return variable_of(graph.origin_of(ends[0]));
  });
}

std::vector<std::vector<Operation>> Operation::bodies() const {
  return look_at(*this, [](const Node& node, const GraphState&) {
    std::vector<std::vector<Operation>> found;
    if (const Flow* flow = flow_in(node.attributes)) {
      for (const Flow::Block& block : flow->blocks) {
        found.push_back(graph_of(block).operations());
      }
    }
    return found;
  });
}

void Operation::replace_input(std::size_t index, const Tensor& replacement) const {
  const std::shared_ptr<GraphState> graph = graph_of(*this);
  graph->edit({node_.index}, [&](Node& node) {
    if (index >= node.inputs.size()) {
      fail("\"{}\" has {} inputs, so none is number {}", node.name, node.inputs.size(), index);
    }
    node.inputs[index] = captured_for(*graph, replacement, node.inputs[index]);
  });
}

void Operation::add_control_input(const Operation& earlier) const {
  const std::shared_ptr<GraphState> graph = graph_of(*this);
  if (earlier.defined()) {
    graph->edit({node_.index},
                [&](Node& node) { node.after.push_back(graph->find(earlier).node); });
  }
}

bool Operation::operator==(const Operation& other) const {
  return node_.index == other.node_.index && !node_.graph.owner_before(other.node_.graph) &&
         !other.node_.graph.owner_before(node_.graph);
}

std::vector<Operation> consumers(const Tensor& tensor) {
  return look_at(tensor, [&](const Node&, const GraphState& graph) {
    return graph.operations(graph.consumers_of(endpoint_of(graph.as_source(tensor))));
  });
}

void reroute(const Tensor& original, const Tensor& replacement) {
  const std::shared_ptr<GraphState> graph = graph_of(original);
  const auto guard = graph->lock();
  const Tensor given = captured_for(*graph, replacement, graph->as_source(original));
  const std::vector<int> makers = graph->needed_by({endpoint_of(given)}).nodes;
  const std::unordered_set<int> spared(makers.begin(), makers.end());
  std::vector<int> changed = graph->consumers_of(endpoint_of(original));
  std::erase_if(changed, [&](int index) { return spared.contains(index); });
  graph->edit(changed, [&](Node& node) {
    for (Tensor& input : node.inputs) {
      input = endpoint_of(input) == endpoint_of(original) ? given : input;
    }
  });
}

}  // namespace reel
