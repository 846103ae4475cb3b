#include "autodiff/flow_nodes.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "core/list.hpp"
#include "ops/rules.hpp"

namespace reel::detail {
namespace {

void infer_flow(Inputs in, Attributes attributes, Specs& out) {
  const Flow& flow = *flow_in(attributes);
  require_shape(in[0], {}, flow.is_loop ? "the limit" : "the condition");
  out = flow.results;
  out.push_back({int64, {}});
  while (out.size() < flow.outputs()) out.push_back(list_spec());
}

constexpr Primitive control_flow(std::string_view name, Effect effect) {
  return {
      .name = name,
      .function = "",
      .infer = infer_flow,
      .gradient = flow_gradient,
      .run = [](Inputs in, Attributes attributes) { return run_flow(*flow_in(attributes), in); },
      .effect = effect,
      .deferred = true};
}

}  // namespace

REEL_PRIMITIVE(if_op) = control_flow("If", Effect::writes);
REEL_PRIMITIVE(stateless_if_op) = control_flow("StatelessIf", Effect::none);
REEL_PRIMITIVE(while_op) = control_flow("While", Effect::writes);
REEL_PRIMITIVE(stateless_while_op) = control_flow("StatelessWhile", Effect::none);

namespace {

class FlowBuilder {
 public:
  explicit FlowBuilder(const Tensor& selector) : inputs_{selector} {}

  Flow& flow() { return *flow_; }

  void carry(const Tensor& initial, const Shape& shape) {
    inputs_.push_back(initial);
    carried_shapes_.push_back(shape);
    flow_->results.push_back({initial.dtype(), lasting_shape(shape, initial)});
  }

  const Flow::Block& add_block(const BlockRecipe& recipe) {
    Flow::Block block;
    block.arguments.emplace_back();
    block.graph = dynamic_cast<GraphRecorder&>(*listeners.recorder)
                      .record_subgraph(recipe.forward, [&](Subgraph& graph) {
                        for (std::size_t i = 0; i < flow_->carried(); ++i) {
                          block.arguments.push_back(
                              graph.add_argument({flow_->results[i].dtype, carried_shapes_[i]}));
                          body(block.arguments.back()).may_resize = body(inputs_[i + 1]).may_resize;
                        }
                        const BlockResults given =
                            recipe.fill(graph, std::span(block.arguments).subspan(1));
                        for (const Tensor& result : given.results)
                          block.results.push_back(graph.capture(result));
                        for (const Tensor& item : given.collected)
                          block.collected.push_back(graph.capture(item));
                      });
    asked_lists_.push_back(block.collected.size());
    collect_the_rest(block);
    for (const Subgraph::Capture& capture : block.graph->captures) {
      const std::size_t input = input_for(capture);
      block.arguments.resize(std::max(block.arguments.size(), input + 1));
      block.arguments[input] = capture.argument;
    }
    return flow_->blocks.emplace_back(std::move(block));
  }

  FlowResults record(const Primitive& pure, const Primitive& stateful, NodeLabel label) {
    flow_->by_element.resize(inputs_.size());
    for (const auto& [key, input] : captured_) flow_->by_element[input] = key.second;
    std::size_t next_list = flow_->results.size() + 1;
    bool has_effects = false;
    for (Flow::Block& block : flow_->blocks) {
      block.arguments.resize(inputs_.size());
      block.first_list = std::exchange(next_list, next_list + block.collected.size());
      has_effects |= block.graph->has_effects();
      std::ranges::copy(block.graph->outer_dependencies, std::back_inserter(label.after));
    }
    const Tensors outputs =
        apply_all({has_effects ? stateful : pure, InputList(inputs_.begin(), inputs_.end()),
                   FlowAttributes{flow_}, label.name, label.after});

    const Tensor* taken = outputs.begin() + flow_->results.size();
    FlowResults recorded{{outputs.begin(), taken}, *taken, {}, flow_.get()};
    for (std::size_t k = 0; k < flow_->blocks.size(); ++k) {
      const Tensor* first = outputs.begin() + flow_->blocks[k].first_list;
      recorded.lists.emplace_back(first, first + asked_lists_[k]);
    }
    return recorded;
  }

 private:
  static void collect_the_rest(Flow::Block& block) {
    std::unordered_set<std::uint64_t> asked;
    for (const Tensor& item : block.collected) asked.insert(body(item).id);
    for (const Tensor& item : block.graph->intermediates()) {
      if (!asked.contains(body(item).id)) block.collected.push_back(item);
    }
  }

  std::size_t input_for(const Subgraph::Capture& capture) {
    const auto [found, is_new] =
        captured_.try_emplace({body(capture.outer).id, capture.by_element}, inputs_.size());
    if (is_new) inputs_.push_back(capture.outer);
    return found->second;
  }

  std::shared_ptr<Flow> flow_ = std::make_shared<Flow>();
  std::vector<Tensor> inputs_;
  std::vector<Shape> carried_shapes_;                               // as the body is shown them
  std::map<std::pair<std::uint64_t, bool>, std::size_t> captured_;  // by id, and whether by element
  std::vector<std::size_t> asked_lists_;
};

}  // namespace

FlowResults record_branches(const Tensor& condition, const BlockRecipe& if_true,
                            const BlockRecipe& if_false, const NodeLabel& label) {
  FlowBuilder builder(condition);
  const std::vector<Tensor> first = builder.add_block(if_true).results;
  const std::vector<Tensor>& second = builder.add_block(if_false).results;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (first[i].dtype() != second[i].dtype()) {
      fail("cond: result {} is {} in one branch and {} in the other; cast one of them", i,
           describe(first[i]), describe(second[i]));
    }
    builder.flow().results.push_back(
        {first[i].dtype(), common_shape(first[i].shape(), second[i].shape())});
  }
  return builder.record(stateless_if_op, if_op, label);
}

FlowResults record_loop(const LoopRecipe& loop, const BlockRecipe& body, const NodeLabel& label) {
  FlowBuilder builder(loop.limit);
  builder.flow().is_loop = true;
  builder.flow().stops_early = loop.stops_early;
  builder.flow().reverse = loop.reverse;
  for (std::size_t i = 0; i < loop.initial.size(); ++i) {
    builder.carry(loop.initial[i], loop.shapes[i]);
  }
  builder.add_block(body);
  return builder.record(stateless_while_op, while_op, label);
}

void require_carried(const Tensor& next, const Spec& spec, std::size_t position) {
  if (next.dtype() == spec.dtype && next.shape().compatible_with(spec.shape)) return;
  fail("loop value {} must stay {}, but is {}; while_loop's `shapes` can allow more shapes",
       position, describe(spec.dtype, spec.shape), describe(next));
}

}  // namespace reel::detail
