#include "trace/graph/graph_state.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <functional>

#include "core/apply.hpp"
#include "core/list.hpp"
#include "core/rows.hpp"
#include "ops/state.hpp"

namespace reel::detail {

REEL_PRIMITIVE(constant_op){.name = "Const", .function = "constant"};
REEL_PRIMITIVE(placeholder_op){.name = "Placeholder", .function = "placeholder"};

REEL_PRIMITIVE(identity_n_op){
    .name = "IdentityN",
    .function = "",
    .infer =
        [](Inputs in, Attributes, Specs& out) {
          for (const Input& input : in) {
            out.push_back({input.tensor->dtype(), input.tensor->shape()});
          }
        },
    .gradient = [](Backward& b) { b.results = b.upstream; },
    .keeps = Keeps::shapes,
    .run =
        [](Inputs in, Attributes) {
          Tensors outputs;
          for (const Input& input : in) {
            outputs.push_back(retained(*input.tensor));
          }
          return outputs;
        },
};

namespace {

// `value` under a new handle. One repeated number, such as a variable's first zeros, is kept once.
Tensor compact(const Tensor& value) {
  const Body& all = body(value);
  const std::size_t item = item_size(all.dtype);
  if (all.slot || all.size < 256 || !all.contiguous || all.device != cpu() ||
      std::memcmp(all.data, all.as<char>() + item, all.bytes() - item) != 0) {
    // What plans work out from a constant must stay true, so borrowed memory is copied.
    const bool is_borrowed = all.buffer && all.buffer->bytes == SIZE_MAX && !is_opaque(all.dtype);
    return is_borrowed ? dense_copy(value) : alias(value);
  }
  const Tensor one = dense_copy(share(value, view_of(all, {}, {})));
  return share(one, view_of(body(one), all.shape, {Dims(all.rank())}));
}

[[noreturn]] void fail_foreign(const Operation& operation, std::string_view name) {
  if (recorder_of(Access::node(operation))->is_nested()) {
    fail("\"{}\" was made inside a branch or a loop body, and cannot be used outside; return it",
         name);
  }
  fail("\"{}\" belongs to another graph", name);
}

}  // namespace

std::shared_ptr<GraphRecorder> make_recorder() {
  // Variables that are made meanwhile belong to the current store, so its own names are no graph's.
  return std::make_shared<GraphState>(false, std::make_shared<Registry>(Registry::Owner::store));
}

std::shared_ptr<GraphState> graph_of(const Operation& operation) {
  if (!operation.defined()) {
    fail("this is not a node of a graph: it is empty, or comes from eager code");
  }
  return std::static_pointer_cast<GraphState>(recorder_of(Access::node(operation)));
}

Tensor without_value(const Tensor& handle) {
  Tensor twin = handle_for(body(handle).slot, false);
  body(twin).id = body(handle).id;
  body(twin).node = body(handle).node;
  return twin;
}

void require_replacement(const Tensor& replacement, const Tensor& replaced) {
  if (replacement.dtype() == replaced.dtype() &&
      replacement.shape().compatible_with(replaced.shape())) {
    return;
  }
  fail("\"{}\" is {}, so {} cannot replace it", replaced.name(), describe(replaced),
       describe(replacement));
}

bool GraphState::owns(const NodeRef& node) const {
  const std::weak_ptr<const GraphState> self = weak_from_this();
  return !node.graph.owner_before(self) && !self.owner_before(node.graph);
}

bool GraphState::made(const Tensor& tensor) const {
  if (owns(body(tensor).node)) {
    return true;
  }
  if (tensor.has_value()) {
    return false;
  }
  fail_foreign(Operation(tensor), tensor.name());
}

bool GraphState::has_control_inputs() const {
  const Context& context = current_context();
  return context.recorder == this && !context.control_inputs.empty() && !is_nested();
}

Operation GraphState::operation(int index) const {
  Operation found;
  Access::node(found) = {std::const_pointer_cast<GraphState>(shared_from_this()), index};
  return found;
}

std::vector<Operation> GraphState::operations(const std::vector<int>& indices) const {
  std::vector<Operation> found(indices.size());
  std::ranges::transform(indices, found.begin(), [&](int index) { return operation(index); });
  return found;
}

std::vector<Operation> GraphState::operations() const {
  const auto guard = lock();
  std::vector<Operation> found;
  found.reserve(size() - dropped_);
  for (int index = 0; index < size(); ++index) {
    if (!nodes_[index].is_dropped()) {
      found.push_back(operation(index));
    }
  }
  return found;
}

std::optional<Endpoint> GraphState::find(const Tensor& tensor) const {
  if (made(tensor)) {
    return endpoint_of(tensor);
  }
  const auto guard = lock();
  const auto found = captured_.find(body(tensor).id);
  if (found == captured_.end()) {
    return std::nullopt;
  }
  return Endpoint{found->second, 0};
}

Endpoint GraphState::find(const Operation& operation) const {
  if (!owns(Access::node(operation))) {
    fail_foreign(operation, operation.name());
  }
  if (dropped_ > 0) {
    require_kept(Access::node(operation).index);
  }
  return {Access::node(operation).index};
}

const std::unordered_map<std::string_view, int>& GraphState::by_name() const {
  for (; indexed_ < size(); ++indexed_) {
    if (!nodes_[indexed_].is_dropped()) {
      by_name_.emplace(nodes_[indexed_].name, indexed_);
    }
  }
  return by_name_;
}

std::vector<int> GraphState::consumers_of(Endpoint at) const {
  const auto guard = lock();
  for (; uses_indexed_ < size(); ++uses_indexed_) {
    index_uses_by(uses_indexed_);
  }
  const auto& uses = uses_[at.node];
  std::vector<int> found;
  for (auto use = uses.lower_bound({at.output, 0}); use != uses.end() && use->first == at.output;
       ++use) {
    found.push_back(use->second);
  }
  return found;
}

void GraphState::index_uses_by(int user) const {
  uses_.resize(size());
  for (const Tensor& input : nodes_[user].inputs) {
    const auto [node, output] = endpoint_of(input);
    uses_[node].emplace(output, user);
  }
}

void GraphState::forget_uses() const {
  uses_.clear();
  uses_indexed_ = 0;
}

std::optional<int> GraphState::node_called(std::string_view name) const {
  const auto guard = lock();
  const auto found = by_name().find(name);
  return found == by_name().end() ? std::nullopt : std::optional(found->second);
}

Endpoint GraphState::find(std::string_view name) const {
  const auto guard = lock();
  const std::size_t colon = name.find(':');
  const auto found = by_name().find(name.substr(0, colon));
  const std::string_view bare = name.substr(0, name.size() - (name.ends_with(":0") ? 2 : 0));
  if (!by_name().contains(bare)) {
    for (const std::string_view spelling : {name, bare}) {
      const auto spelled = nodes_by_spelling_.find(spelling);
      if (spelled == nodes_by_spelling_.end()) continue;
      if (const std::optional<int> node = node_called(spelled->second)) return {*node, 0};
    }
  }
  if (found == by_name().end()) {
    fail<NotFound>("the graph has no node \"{}\"", name.substr(0, colon));
  }
  if (colon == std::string_view::npos) {
    return {found->second};
  }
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
  if (const std::optional<Endpoint> known = find(tensor)) {
    return this->tensor(*known);
  }
  Tensor stand_in = compact(in_memory(tensor));
  // With one identity, a gradient with respect to the host tensor finds its uses.
  body(stand_in).id = body(tensor).id;
  record_source(constant_op, stand_in);
  captured_.emplace(body(tensor).id, size() - 1);
  return stand_in;
}

bool GraphState::admit_dependency(const Operation& earlier) {
  find(earlier);
  return true;
}

NodeRef GraphState::record(const Call& call, std::span<const Tensor> outputs) {
  const auto guard = lock();
  const Primitive& primitive = call.primitive;
  const Context& context = current_context();
  Node node{.primitive = &primitive,
            .attributes = KeptAttributes(call.attributes),
            .inputs = {},
            .outputs = Tensors(outputs.begin(), outputs.end()),
            .after = {},
            .name = {},
            .function = listeners.composing.empty() ? primitive.function : listeners.composing,
            .device = {}};
  const auto run_after = [&](const Operation& earlier) {
    if (earlier.defined() && admit_dependency(earlier)) {
      node.after.push_back(Access::node(earlier).index);
    }
  };
  std::ranges::for_each(call.after, run_after);
  if (context.recorder == this && &primitive != &variable_handle_op) {
    std::ranges::for_each(context.control_inputs, run_after);
  }

  const bool takes_handles =
      primitive.effect > Effect::checks || flow_in(call.attributes) != nullptr;
  for (const Input& input : call.inputs) {
    if (body(*input.tensor).slot && !takes_handles) {
      fail(
          "\"{}\" is a variable's handle, not its value; Operation(handle).variable() gives the "
          "variable",
          input.tensor->name());
    }
    node.inputs.push_back(capture(*input.tensor));
  }
  return add_node(std::move(node), call.name.empty() ? primitive.name : call.name);
}

void GraphState::record_source(const Primitive& primitive, const Tensor& output) {
  const auto guard = lock();
  add_node({&primitive, {}, {}, {output}, {}, {}, primitive.function, {}}, primitive.name);
}

NodeRef GraphState::add_node(Node node, std::string_view name) {
  if (closed_) {
    fail<FailedPrecondition>(
        "an input was made inside {}, which must return its results, not store them",
        is_nested() ? "a branch or a loop body" : "a traced function");
  }
  registry_->require_open();
  const bool reserved = name.ends_with('/');
  node.name = reserved ? name.substr(0, name.size() - 1) : scoped_name(name);
  if (!reserved || by_name().contains(node.name)) {
    node.name = registry_->reserve_name(node.name);
  }
  if (std::string device = current_context().device.text(); !device.empty()) {
    const auto [entry, is_new] = registry_->devices.try_emplace(std::move(device), node.name);
    node.device = entry->first;
    registry_->version += is_new ? 1 : 0;
  }

  NodeRef made_node{weak_from_this(), size()};
  const Node& added = nodes_.emplace_back(std::move(node));
  if (always_runs(added.primitive->effect) && !effects_on_demand_) {
    effects_.push_back({made_node.index});
  }
  for (std::size_t i = 0; i < added.outputs.size(); ++i) {
    body(added.outputs[i]).node = made_node;
    body(added.outputs[i]).output = static_cast<int>(i);
  }
  return made_node;
}

Tensor GraphState::read_by_name(const Tensor& handle) {
  const auto guard = lock();
  const RecordingTo here(this);
  Tensor read = apply(read_variable_op, {handle});
  let_stand_for_variable(read);
  return read;
}

void GraphState::rename(int index, std::string name) {
  if (index < indexed_) {
    by_name_.erase(nodes_[index].name);
  }
  nodes_.to_change(index).name = std::move(name);
  if (index < indexed_) {
    by_name_.emplace(nodes_[index].name, index);
  }
}

void GraphState::add_spelling(std::string spelling, const std::string& node) {
  if (spelling == node) return;
  spellings_.emplace(node, spelling);
  nodes_by_spelling_.emplace(std::move(spelling), node);
}

std::string_view GraphState::spelling_of(const Node& node) const {
  const auto found = spellings_.find(node.name);
  return found == spellings_.end() ? node.name : found->second;
}

void GraphState::prevent_feeding(int index) {
  for (std::vector<int> pending{index}; !pending.empty();) {
    const int next = pending.back();
    pending.pop_back();
    if (!unfeedable_.insert(next).second) {
      continue;
    }
    for (const Tensor& input : nodes_[next].inputs) {
      pending.push_back(endpoint_of(input).node);
    }
  }
}

Tensor GraphState::as_source(const Tensor& tensor) const {
  if (body(tensor).slot) {
    return tensor;
  }
  if (!made(tensor)) {
    fail(
        "this {} is host data, not a node of the graph; make it with constant() or placeholder(), "
        "or a Tracer's input()",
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

std::string GraphState::node_device(int index) const {
  const auto guard = lock();
  require_kept(index);
  return std::string(node(index).device);
}

void GraphState::visit_ancestors(std::span<const Tensor> targets, const CallVisitor& visit) const {
  const auto guard = lock();
  std::vector<Endpoint> roots;
  for (const Tensor& target : targets) {
    roots.push_back({find(Operation(target)).node, body(target).output});
  }
  for (const int index : needed_by(roots).nodes) {
    const Node& ancestor = nodes_[index];
    const InputList inputs(ancestor.inputs.begin(), ancestor.inputs.end());
    visit({*ancestor.primitive, inputs, ancestor.attributes}, ancestor.outputs);
  }
}

Context GraphState::root_context() {
  return {.registry = registry_,
          .recorder = this,
          .graph = shared_from_this(),
          .session = current_context().session};
}

}  // namespace reel::detail
