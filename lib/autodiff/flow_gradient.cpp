// The gradient of an If is an If, and that of a While is a While that counts the other way. They
// read the forward values from the lists that the forward node collects, so nothing is run twice.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "autodiff/flow_nodes.hpp"
#include "autodiff/history.hpp"
#include "ops/all.hpp"
#include "ops/lists.hpp"
#include "ops/sparse.hpp"

namespace reel::detail {
namespace {

// The way back through one block.
class BlockGradient {
 public:
  BlockGradient(const Backward& b, const Flow& flow, const Flow::Block& block)
      : b_(b), flow_(flow), block_(block) {
    for (std::size_t i = 0; i < block.results.size(); ++i) active_.push_back(b.grad(i).defined());
    for (std::size_t i = 0; i < block.collected.size(); ++i) {
      const std::size_t output = block.first_list + i;
      list_of_.emplace(body(block.collected[i]).id, output);
      if (b.grad(output).defined()) {
        seeds_.emplace_back(block.collected[i], with_zeros_filled(b.grad(output), b.out(output)));
      }
    }
    while (spread()) {
    }
  }

  // Whether a gradient arrives at result `i`, from outside or from the next pass.
  bool is_active(std::size_t i) const { return active_[i]; }

  // Whether input `i` is a capture that wants a gradient and gets one here.
  bool gives(std::size_t i, bool by_element) const {
    return i > flow_.carried() && b_.wanted[i] && flow_.by_element[i] == by_element &&
           reaches(block_.arguments[i]);
  }

  ForwardBlock forward() const {
    return {
        block_.graph.get(), [this](Subgraph& graph, const Tensor& tensor) {
          const Spec spec{tensor.dtype(), tensor.shape()};
          for (std::size_t i = flow_.carried() + 1; i < block_.arguments.size(); ++i) {
            if (!block_.arguments[i].defined() || body(block_.arguments[i]).id != body(tensor).id) {
              continue;
            }
            return flow_.by_element[i] ? graph.element_of(b_.in(i), spec) : graph.capture(b_.in(i));
          }
          return graph.element_of(b_.out(list_of_.at(body(tensor).id)), spec);
        }};
  }

  // Records the walk in `graph`, from the gradients of the results. Gives one for each input of the
  // node, which is undefined where none arrives.
  std::vector<Tensor> walk(Subgraph& graph, std::vector<Tensor> upstream) const {
    for (const auto& [item, gradients] : seeds_) {
      upstream.push_back(graph.element_of(gradients, {item.dtype(), item.shape()}));
    }
    History history({.watch_variables = false});
    std::vector<Tensor> sources;
    std::vector<std::size_t> inputs;
    for (std::size_t i = 0; i < block_.arguments.size(); ++i) {
      if (!reaches(block_.arguments[i]) || !(flow_.is_carried(i) || b_.wanted[i])) continue;
      history.watch(sources.emplace_back(block_.arguments[i]));
      inputs.push_back(i);
    }
    block_.graph->visit_own_ancestors(
        targets(),
        [&](const Call& call, std::span<const Tensor> outputs) { history.observe(call, outputs); });
    const std::vector<Tensor> found = history.backward(targets(), upstream, sources);
    std::vector<Tensor> gradients(block_.arguments.size());
    for (std::size_t i = 0; i < found.size(); ++i) gradients[inputs[i]] = found[i];
    return gradients;
  }

  // For the captures by element that get one, in order.
  std::vector<Tensor> element_gradients(const std::vector<Tensor>& gradients) const {
    std::vector<Tensor> collected;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (gives(i, true)) {
        collected.push_back(gradients[i].defined() ? gradients[i]
                                                   : zero_gradient_for(block_.arguments[i]));
      }
    }
    return collected;
  }

  // Hands the lists of those over to `b`.
  void give_lists(const std::vector<Tensor>& lists, Backward& b) const {
    auto next = lists.begin();
    for (std::size_t i = 0; i < b.results.size(); ++i) {
      if (gives(i, true)) b.results[i] = add_present(b.results[i], *next++);
    }
  }

 private:
  bool reaches(const Tensor& tensor) const {
    return tensor.defined() && reached_.contains(body(tensor).id);
  }

  // The active results, and then the collected tensors that have gradients.
  std::vector<Tensor> targets() const {
    std::vector<Tensor> targets;
    for (std::size_t i = 0; i < active_.size(); ++i) {
      if (active_[i]) targets.push_back(block_.results[i]);
    }
    for (const auto& [item, gradients] : seeds_) targets.push_back(item);
    return targets;
  }

  // Finds what the targets' gradients reach. True if that makes another carried value active.
  bool spread() {
    const auto reach = [&](const Tensor& tensor) {
      if (has_gradients(tensor.dtype())) reached_.insert(body(tensor).id);
    };
    std::vector<std::pair<std::vector<Tensor>, std::span<const Tensor>>> calls;
    block_.graph->visit_own_ancestors(
        targets(), [&](const Call& call, std::span<const Tensor> outputs) {
          if (call.primitive.gradient == nullptr && call.primitive.decompose == nullptr) return;
          auto& inputs = calls.emplace_back(std::vector<Tensor>(), outputs).first;
          for (const Input& input : call.inputs) inputs.push_back(*input.tensor);
        });
    std::ranges::for_each(targets(), reach);
    std::ranges::reverse(calls);
    for (const auto& [inputs, outputs] : calls) {
      if (std::ranges::any_of(outputs, [&](const Tensor& output) { return reaches(output); })) {
        std::ranges::for_each(inputs, reach);
      }
    }
    bool grew = false;
    for (std::size_t i = 0; i < flow_.carried(); ++i) {
      if (!active_[i] && reaches(block_.arguments[i + 1])) grew = active_[i] = true;
    }
    return grew;
  }

  const Backward& b_;
  const Flow& flow_;
  const Flow::Block& block_;
  std::vector<bool> active_;
  std::vector<std::pair<Tensor, Tensor>> seeds_;  // a collected tensor, and its list of gradients
  std::unordered_map<std::uint64_t, std::size_t> list_of_;  // the output that collects a tensor
  std::unordered_set<std::uint64_t> reached_;
};

void branches_gradient(Backward& b, const Flow& flow) {
  const BlockGradient blocks[] = {{b, flow, flow.blocks[0]}, {b, flow, flow.blocks[1]}};
  std::vector<std::size_t> inputs;
  for (std::size_t i = 0; i < b.inputs.size(); ++i) {
    if (blocks[0].gives(i, false) || blocks[1].gives(i, false)) inputs.push_back(i);
  }
  std::vector<Tensor> upstream;
  for (std::size_t i = 0; i < flow.results.size(); ++i) {
    if (b.grad(i).defined()) upstream.push_back(b.grad(i));
  }
  const auto recipe = [&](const BlockGradient& block) {
    const auto fill = [&](Subgraph& graph, std::span<const Tensor>) {
      const std::vector<Tensor> gradients = block.walk(graph, upstream);
      BlockResults made{{}, block.element_gradients(gradients)};
      for (const std::size_t i : inputs) {
        made.results.push_back(gradients[i].defined() ? gradients[i] : zero_gradient_for(b.in(i)));
      }
      return made;
    };
    return BlockRecipe{fill, block.forward()};
  };
  const FlowResults node =
      record_branches(b.in(0), recipe(blocks[0]), recipe(blocks[1]), {"cond_grad"});
  for (std::size_t k = 0; k < inputs.size(); ++k) b.results[inputs[k]] = node.results[k];
  for (const int k : {0, 1}) blocks[k].give_lists(node.lists[k], b);
}

// It carries the gradients of the active carried values, and then a sum for each capture.
void loop_gradient(Backward& b, const Flow& flow) {
  const Flow::Block& forward = flow.blocks[0];
  const BlockGradient block(b, flow, forward);
  LoopRecipe loop{
      .limit = b.out(flow.results.size()), .initial = {}, .shapes = {}, .reverse = !flow.reverse};
  std::vector<std::size_t> inputs;
  std::size_t active = 0;
  for (std::size_t i = 1; i < b.inputs.size(); ++i) {
    if (flow.is_carried(i) ? !block.is_active(i - 1) : !block.gives(i, false)) continue;
    inputs.push_back(i);
    loop.shapes.push_back(forward.arguments[i].shape());
    if (flow.is_carried(i)) {
      ++active;
      loop.initial.push_back(b.grad(i - 1).defined() ? b.grad(i - 1)
                                                     : zero_gradient_for(b.out(i - 1)));
    } else {
      loop.initial.push_back(zero_gradient_for(b.in(i)));
    }
  }
  const auto fill = [&](Subgraph& graph, std::span<const Tensor> carried) {
    const std::vector<Tensor> gradients =
        block.walk(graph, {carried.data(), carried.data() + active});
    BlockResults made{{}, block.element_gradients(gradients)};
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      const Tensor& part = gradients[inputs[k]];
      const Tensor next = k < active                          ? part
                          : part.defined() && body(part).rows ? add_sparse(carried[k], {part})
                                                              : add_present(carried[k], part);
      made.results.push_back(next.defined() ? next
                                            : zero_gradient_for(forward.arguments[inputs[k]]));
    }
    return made;
  };
  const FlowResults node = record_loop(loop, {fill, block.forward()}, {"while_grad"});
  for (std::size_t k = 0; k < inputs.size(); ++k) b.results[inputs[k]] = node.results[k];
  block.give_lists(node.lists[0], b);
}

}  // namespace

void flow_gradient(Backward& b) {
  const JoinedGraph joined(body(b.out()).node);
  const Flow& flow = *flow_in(b.attributes);
  (flow.is_loop ? loop_gradient : branches_gradient)(b, flow);
}

}  // namespace reel::detail
