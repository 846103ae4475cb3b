// The graph of a branch or a loop body, which turns what it uses from around it into arguments.
#include <algorithm>

#include "core/apply.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::detail {
namespace {

REEL_PRIMITIVE(argument_op){.name = "Argument", .function = ""};

class SubgraphState final : public GraphState, public Subgraph {
 public:
  SubgraphState(GraphState& outer, std::shared_ptr<Registry> names, ForwardBlock forward)
      : GraphState(false, std::move(names)), outer_(&outer), forward_(std::move(forward)) {}

  void finish() {
    close();
    outer_ = nullptr;
    forward_ = {};
  }

  bool is_nested() const override { return true; }
  bool made(const Tensor& tensor) const override {
    return borrows(tensor) || GraphState::made(tensor);
  }

  bool borrows(const Tensor& tensor) const override {
    if (outer_ == nullptr || owns(body(tensor).node)) return false;
    if (is_forward(tensor)) return !tensor.has_value();
    // A tape outside would not see what is done here to a constant.
    return outer_->made(tensor) || body(tensor).slot || is_on_a_tape(tensor, tapes_before_);
  }

  Tensor add_argument(const Spec& spec) override {
    Tensor argument = symbol(spec);
    record_source(argument_op, argument);
    return argument;
  }

  Tensor capture(const Tensor& tensor) override {
    if (!borrows(tensor)) return GraphState::capture(tensor);
    if (is_forward(tensor)) return forward_.fetch(*this, tensor);
    Tensor& argument = whole_[body(tensor).id];
    if (argument.defined()) return argument;
    // Layers need the recorded extents, but in a gradient or a copy they may be another branch's.
    argument = add_argument(
        {tensor.dtype(), forward_.graph == nullptr ? tensor.shape() : lasting_shape(tensor)});
    // With one identity, a gradient in here with respect to the outer tensor finds its uses.
    body(argument).id = body(tensor).id;
    body(argument).slot = body(tensor).slot;
    body(argument).may_resize = body(tensor).may_resize;
    captures.push_back({tensor, argument, false, is_update(tensor)});
    return argument;
  }

  Tensor element_of(const Tensor& list, const Spec& spec) override {
    Tensor& argument = elements_[body(list).id];
    if (!argument.defined()) captures.push_back({list, argument = add_argument(spec), true, false});
    body(argument).may_resize = body(list).may_resize;
    return argument;
  }

  std::vector<Tensor> intermediates() const override {
    std::vector<bool> captured(size());
    for (const Capture& each : captures) captured[endpoint_of(each.argument).node] = true;
    std::vector<Tensor> found;
    for (int index = 0; index < size(); ++index) {
      for (const Tensor& output : node(index).outputs) {
        if (!captured[index] && !output.has_value()) found.push_back(output);
      }
    }
    return found;
  }

  bool has_effects() const override {
    bool any = false;
    for (int index = 0; index < size(); ++index) {
      any |= node(index).primitive->effect != Effect::none;
    }
    return any;
  }

  Tensor origin_of(const Tensor& tensor) const override {
    const auto found = std::ranges::find(captures, endpoint_of(tensor), [](const Capture& each) {
      return endpoint_of(each.argument);
    });
    return found == captures.end() ? tensor : found->outer;
  }

  Tensor as_source(const Tensor& tensor) const override {
    return borrows(tensor) ? outer_->as_source(tensor) : GraphState::as_source(tensor);
  }

  void visit_own_ancestors(std::span<const Tensor> targets,
                           const CallVisitor& visit) const override {
    GraphState::visit_ancestors(targets, visit);
  }

  void visit_ancestors(std::span<const Tensor> targets, const CallVisitor& visit) const override {
    if (outer_ != nullptr) {
      std::vector<Tensor> outside;
      for (const Capture& each : captures) {
        if (!each.by_element && body(each.outer).recorded() && outer_->made(each.outer)) {
          outside.push_back(each.outer);
        }
      }
      for (Tensor& tensor : outside) tensor = outer_->capture(tensor);
      outer_->visit_ancestors(outside, visit);
    }
    visit_own_ancestors(targets, visit);
  }

 private:
  bool admit_dependency(const Operation& earlier) override {
    if (outer_ == nullptr || owns(Access::node(earlier))) {
      return GraphState::admit_dependency(earlier);
    }
    outer_dependencies.push_back(earlier);
    return false;
  }

  bool is_forward(const Tensor& tensor) const {
    return forward_.graph != nullptr &&
           static_cast<const SubgraphState*>(forward_.graph)->owns(body(tensor).node);
  }

  bool is_update(const Tensor& tensor) const {
    if (outer_->is_live() || outer_->is_nested() || !current_context().registry->is_graph() ||
        !outer_->owns(body(tensor).node)) {
      return false;
    }
    const Primitive& maker = *outer_->node(endpoint_of(tensor).node).primitive;
    return maker.effect == Effect::writes && !maker.deferred;
  }

  GraphState* outer_;  // null once it is finished
  ForwardBlock forward_;
  std::int64_t tapes_before_ = listeners.tapes_opened;
  std::unordered_map<std::uint64_t, Tensor> whole_;  // arguments, by the id of the outer tensor
  std::unordered_map<std::uint64_t, Tensor> elements_;
};

}  // namespace

const GraphState& graph_of(const Flow::Block& block) {
  return static_cast<const SubgraphState&>(*block.graph);
}

std::shared_ptr<const Subgraph> GraphState::record_subgraph(const ForwardBlock& forward,
                                                            FunctionRef<void(Subgraph&)> fill) {
  const auto guard = lock();
  const auto graph = std::make_shared<SubgraphState>(*this, registry_, forward);
  const std::unique_ptr<SubgraphState, void (*)(SubgraphState*)> finisher(
      graph.get(), [](SubgraphState* done) { done->finish(); });
  // With no scope open on this graph, variables that the body makes still belong to it.
  const bool joined =
      !is_nested() && current_context().graph.get() != this && registry_->is_graph();
  Context context = joined ? root_context() : derived_context();
  context.recorder = graph.get();
  context.control_inputs.clear();
  const Scope scope = open_scope(std::move(context));
  const HiddenFromTapes hidden;
  fill(*graph);
  return graph;
}

}  // namespace reel::detail
