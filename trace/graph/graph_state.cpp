#include "trace/graph/graph_state.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <functional>

#include "core/apply.hpp"
#include "core/rows.hpp"
#include "ops/state.hpp"

namespace reel::detail {

constinit const Primitive constant_op{.name = "Const", .function = "constant"};
constinit const Primitive placeholder_op{.name = "Placeholder", .function = "placeholder"};

namespace {

// `value` under a new handle. One repeated number, such as a variable's first zeros, is kept once.
Tensor compact(const Tensor& value) {
  const Body& all = body(value);
  const std::size_t item = item_size(all.dtype);
  if (all.slot || all.size < 256 || !all.contiguous ||
      std::memcmp(all.data, all.as<char>() + item, all.bytes() - item) != 0) {
    return alias(value);
  }
  const Tensor one = dense_copy(share(value, view_of(all, {}, {})));
  return share(one, view_of(body(one), all.shape, {Dims(all.rank())}));
}

}  // namespace

bool GraphState::owns(const NodeRef& node) const {
  const std::weak_ptr<const GraphState> self = weak_from_this();
  return !node.graph.owner_before(self) && !self.owner_before(node.graph);
}

bool GraphState::made(const Tensor& tensor) const {
  if (owns(body(tensor).node)) return true;
  if (tensor.has_value()) return false;
  recorder_of(body(tensor).node);
  fail("\"{}\" belongs to another graph", tensor.name());
}

std::optional<Endpoint> GraphState::find(const Tensor& tensor) const {
  if (made(tensor)) return endpoint_of(tensor);
  const auto guard = lock();
  const auto found = captured_.find(body(tensor).id);
  if (found == captured_.end()) return std::nullopt;
  return Endpoint{found->second, 0};
}

Endpoint GraphState::find(const Operation& operation) const {
  if (!owns(Access::node(operation))) {
    fail("operation \"{}\" belongs to another graph", operation.name());
  }
  return {Access::node(operation).index};
}

Endpoint GraphState::find(std::string_view name) const {
  const auto guard = lock();
  const std::size_t colon = name.find(':');
  const auto found = by_name_.find(name.substr(0, colon));
  if (found == by_name_.end()) {
    fail<NotFound>("the graph has no node \"{}\"", name.substr(0, colon));
  }
  if (colon == std::string_view::npos) return {found->second};
  unsigned output = 0;
  const auto [end, error] = std::from_chars(name.begin() + colon + 1, name.end(), output);
  if (error != std::errc() || end != name.end()) {
    fail("\"{}\" is neither \"node\" nor \"node:number\"", name);
  }
  const std::size_t outputs = nodes_[found->second].outputs.size();
  if (output >= outputs) {
    fail<NotFound>("there is no tensor \"{}\": its node has {} outputs", name, outputs);
  }
  return {found->second, static_cast<int>(output)};
}

Tensor GraphState::capture(const Tensor& tensor) {
  const auto guard = lock();
  if (const std::optional<Endpoint> known = find(tensor)) return this->tensor(*known);
  Tensor stand_in = compact(in_memory(tensor));
  // With one identity, a gradient with respect to the host tensor finds its uses.
  body(stand_in).id = body(tensor).id;
  captured_.emplace(body(tensor).id, record({constant_op, InputList()}, {&stand_in, 1}).index);
  return stand_in;
}

NodeRef GraphState::record(const Call& call, std::span<const Tensor> outputs,
                           std::span<const Operation> after) {
  const auto guard = lock();
  if (closed_) {
    fail<FailedPrecondition>(
        "an input was recorded in a traced function, which must return its results, not store "
        "them");
  }
  Node node{
      .primitive = &call.primitive,
      .attributes = KeptAttributes(call.attributes),
      .inputs = {},
      .outputs = Tensors(outputs.begin(), outputs.end()),
      .after = {},
      .name = {},
      .function = listeners.composing.empty() ? call.primitive.function : listeners.composing};
  for (const Operation& earlier : after) {
    if (earlier.defined()) node.after.push_back(find(earlier).node);
  }
  const bool reserved = call.name.ends_with('/');
  node.name = reserved ? call.name.substr(0, call.name.size() - 1)
                       : scoped_name(call.name.empty() ? call.primitive.name : call.name);
  if (!reserved || by_name_.contains(node.name)) node.name = registry_->reserve_name(node.name);
  for (const Input& input : call.inputs) node.inputs.push_back(capture(*input.tensor));

  NodeRef made_node{weak_from_this(), size()};
  by_name_.emplace(nodes_.emplace_back(std::move(node)).name, made_node.index);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    body(outputs[i]).node = made_node;
    body(outputs[i]).output = static_cast<int>(i);
  }
  return made_node;
}

Tensor GraphState::read_by_name(const Tensor& handle) {
  const auto guard = lock();
  const RecordingTo here(this);
  Tensor read = apply(read_variable_op, {handle});
  reads_by_name_.insert(endpoint_of(read).node);
  return read;
}

Tensor GraphState::as_source(const Tensor& tensor) const {
  if (body(tensor).slot) return tensor;
  if (!made(tensor)) {
    fail("this {} is host data, not a node of the graph; make it with constant() or placeholder()",
         describe(tensor));
  }
  const auto guard = lock();
  const int index = endpoint_of(tensor).node;
  return reads_by_name_.contains(index) ? nodes_[index].inputs[0] : tensor;
}

std::string GraphState::node_name(int node) const {
  const auto guard = lock();
  return nodes_[node].name;
}

std::vector<int> GraphState::needed_by(std::vector<int> roots,
                                       const std::function<bool(Endpoint)>& is_given) const {
  std::vector<bool> needed(nodes_.size());
  while (!roots.empty()) {
    const int index = roots.back();
    roots.pop_back();
    if (needed[index]) continue;
    needed[index] = true;
    for (const Tensor& input : nodes_[index].inputs) {
      if (!is_given(endpoint_of(input))) roots.push_back(endpoint_of(input).node);
    }
    roots.insert(roots.end(), nodes_[index].after.begin(), nodes_[index].after.end());
  }
  std::vector<int> order;
  for (int index = 0; index < size(); ++index) {
    if (needed[index]) order.push_back(index);
  }
  return order;
}

void GraphState::visit_ancestors(
    std::span<const Tensor> targets,
    const std::function<void(const Call&, std::span<const Tensor>)>& visit) const {
  const auto guard = lock();
  std::vector<int> roots;
  for (const Tensor& target : targets) roots.push_back(find(Operation(target)).node);
  for (const int index : needed_by(std::move(roots), [](Endpoint) { return false; })) {
    const Node& ancestor = nodes_[index];
    const InputList inputs(ancestor.inputs.begin(), ancestor.inputs.end());
    visit({*ancestor.primitive, inputs, ancestor.attributes}, ancestor.outputs);
  }
}

Context GraphState::root_context() {
  return {.registry = registry_,
          .recorder = this,
          .graph = shared_from_this(),
          .opened = registry_->root_scopes};
}

}  // namespace reel::detail
