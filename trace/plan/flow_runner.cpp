#include "trace/plan/flow_runner.hpp"

#include <algorithm>

#include <reel/creation.hpp>

#include "autodiff/flow_nodes.hpp"
#include "core/interruption.hpp"
#include "core/list.hpp"
#include "core/placement.hpp"

namespace reel::detail {
namespace {

constexpr Primitive planned_flow(std::string_view name, Effect effect) {
  return {.name = name,
          .function = "",
          .infer = [](Inputs, Attributes, Specs&) {},
          .run =
              [](Inputs in, Attributes attributes) {
                return attributes.as<RunnerAttributes>().runner->run(in);
              },
          .effect = effect,
          .deferred = true};
}

REEL_PRIMITIVE(pure_branch_step) = planned_flow("If", Effect::none);
REEL_PRIMITIVE(pure_loop_step) = planned_flow("While", Effect::none);
REEL_PRIMITIVE(stateful_branch_step) = planned_flow("If", Effect::writes);
REEL_PRIMITIVE(stateful_loop_step) = planned_flow("While", Effect::writes);

}  // namespace

const Primitive& flow_step(const Primitive& node_kind) {
  const bool is_loop = &node_kind == &while_op || &node_kind == &stateless_while_op;
  if (node_kind.effect == Effect::none) {
    return is_loop ? pure_loop_step : pure_branch_step;
  }
  return is_loop ? stateful_loop_step : stateful_branch_step;
}

bool is_branch(const Primitive& step) { return &step == &stateful_branch_step; }

// The passes through one block in one run.
class FlowRunner::Passes {
 public:
  Passes(FlowRunner& runner, std::size_t block, Inputs inputs)
      : flow_(runner.flow_),
        block_(runner.flow_.blocks[block]),
        plans_(runner.blocks_[block]),
        collected_(plans_.collected) {
    for (const std::size_t input : plans_.fed) {
      feeds_.push_back(retained(inputs[runner.bindings_[input].position]));
      if (flow_.by_element[input]) {
        lists_.emplace_back(feeds_.size() - 1, List::in(feeds_.back()));
      }
    }
    // The carried values are the first feeds.
    if (flow_.is_loop) {
      results_.assign(feeds_.begin(), feeds_.begin() + static_cast<std::ptrdiff_t>(plans_.results));
    }
  }

  const std::vector<Tensor>& results() const { return results_; }

  void make(std::int64_t position) {
    for (const auto& [feed, list] : lists_) {
      feeds_[feed] = list.at(position);
    }
    const Plan& body = plan();
    results_.assign(plans_.request.fetches.size(), Tensor());
    body.run(feeds_, results_, std::span(feeds_).first(flow_.is_loop ? plans_.results : 0));
    for (std::size_t i = 0; i < collected_.size(); ++i) {
      collected_[i].push_back(std::move(results_[plans_.results + i]));
    }
    results_.resize(plans_.results);
    if (flow_.is_loop) {
      std::ranges::copy(results_, feeds_.begin());
    }
  }

  void add_lists_to(Tensors& outputs) {
    for (std::vector<Tensor>& items : collected_) {
      if (flow_.reverse) {
        std::ranges::reverse(items);
      }
      outputs.push_back(List(items).as_tensor());
    }
  }

 private:
  const Plan& plan() {
    PlanKey key{key_of(listeners.device)};
    add_shapes(key, feeds_);
    if (plan_ && key == key_) {
      return *plan_;
    }
    key_ = key;
    for (std::size_t i = 0; flow_.is_loop && i < plans_.results; ++i) {
      require_carried(feeds_[i], flow_.results[plans_.fed[i] - 1],
                      plans_.fed[i] - (flow_.stops_early ? 2 : 1));
    }

    // Shapes that keep changing are better served by one plan for any of them.
    constexpr int most_changes = 4;
    const bool exact = ++changes_ <= most_changes;
    plan_ = plans_.by_shapes.find_or_make(exact ? key : PlanKey{key[0], unknown}, [&] {
      Request request = plans_.request;
      request.device = listeners.device;
      for (std::size_t i = 0; exact && i < feeds_.size(); ++i) {
        request.feeds[i].shape = feeds_[i].shape();
        request.feeds[i].device = feeds_[i].device();
      }
      return std::make_shared<Plan>(graph_of(block_), request);
    });
    return *plan_;
  }

  const Flow& flow_;
  const Flow::Block& block_;
  BlockPlans& plans_;
  std::vector<Tensor> feeds_;
  std::vector<std::pair<std::size_t, List>> lists_;  // by the feed that takes their items
  std::vector<Tensor> results_;
  std::vector<std::vector<Tensor>> collected_;
  std::shared_ptr<const Plan> plan_;
  PlanKey key_;
  int changes_ = 0;
};

FlowRunner::FlowRunner(const Flow& flow, std::vector<bool> outputs, std::vector<Binding> bindings,
                       bool optimize, int most_gpus)
    : flow_(flow), outputs_(std::move(outputs)), bindings_(std::move(bindings)) {
  for (std::size_t k = 0; k < flow.blocks.size(); ++k) {
    const Flow::Block& block = flow.blocks[k];
    BlockPlans& plans = blocks_[k];
    plans.request.optimize = optimize;
    plans.request.most_gpus = most_gpus;
    plans.request.is_block = true;
    plans.request.fetches = roots_of(block, outputs_);
    for (std::size_t i = 0; i < block.results.size(); ++i) {
      plans.results += outputs_[i] ? 1 : 0;
    }
    plans.collected =
        plans.request.fetches.size() - plans.results - graph_of(block).effects().size();
    for (std::size_t i = 1; i < bindings_.size(); ++i) {
      const Tensor& argument = block.arguments[i];
      if (!argument.defined()) {
        continue;
      }
      const auto& [position, constant] = bindings_[i];
      const bool bound = constant.defined() && !flow.is_carried(i) && !flow.by_element[i];
      if (bound) {
        plans.request.bound.push_back({endpoint_of(argument), constant});
      }
      if (position < 0 || (bound && !body(argument).slot)) {
        continue;
      }
      plans.request.feeds.push_back({endpoint_of(argument), lasting_shape(argument)});
      plans.fed.push_back(i);
    }
  }
}

Tensors FlowRunner::run(Inputs inputs) {
  const Tensor& selector = inputs[0];
  if (selector.rank() != 0) {
    fail("cond: the condition must be a bool scalar, got {}", describe(selector));
  }
  const std::size_t block = flow_.is_loop || selector.item<bool>() ? 0 : 1;
  const std::int64_t limit = flow_.is_loop ? selector.item<std::int64_t>() : 1;
  Passes passes(*this, block, inputs);
  std::int64_t done = 0;
  for (; done < limit && (!flow_.stops_early || passes.results()[0].item<bool>()); ++done) {
    Interruption::check();
    passes.make(flow_.reverse ? limit - 1 - done : done);
  }

  Tensors outputs(passes.results().begin(), passes.results().end());
  if (outputs_[flow_.results.size()]) {
    outputs.push_back(tensor(flow_.is_loop ? done : static_cast<std::int64_t>(block)));
  }
  for (std::size_t k = 0; k < flow_.blocks.size(); ++k) {
    if (k == block) {
      passes.add_lists_to(outputs);
    }
    for (std::size_t i = 0; k != block && i < blocks_[k].collected; ++i) {
      outputs.push_back(List().as_tensor());
    }
  }
  return outputs;
}

Tensors run_flow(const Flow& flow, Inputs inputs) {
  const Unobserved unobserved;
  std::vector<FlowRunner::Binding> bindings(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    bindings[i] = body(inputs[i]).slot ? FlowRunner::Binding{-1, inputs[i]}
                                       : FlowRunner::Binding{static_cast<int>(i)};
  }
  return FlowRunner(flow, std::vector(flow.outputs(), true), std::move(bindings), true).run(inputs);
}

}  // namespace reel::detail
