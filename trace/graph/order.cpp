// Which nodes a run needs, and in what order.
#include <algorithm>
#include <map>
#include <queue>

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

Needs GraphState::needed_by(const std::vector<Endpoint>& roots) const {
  return needed_by(roots, [](Endpoint) { return false; });
}

// Going backward through the running order, all the uses of a node are known when it is reached.
Needs GraphState::needed_by(const std::vector<Endpoint>& roots,
                            FunctionRef<bool(Endpoint)> is_given) const {
  std::priority_queue<std::pair<int, Endpoint>> pending;
  const auto need = [&](Endpoint at) {
    if (at.output == Endpoint::whole_node || !is_given(at)) pending.emplace(position(at.node), at);
  };
  std::ranges::for_each(roots, need);

  Needs needs;
  while (!pending.empty()) {
    const int index = needs.nodes.emplace_back(pending.top().second.node);
    const Node& next = nodes_[index];
    const Flow* flow = flow_in(next.attributes);
    std::vector<bool> used(flow == nullptr ? 0 : next.outputs.size());
    for (; !pending.empty() && pending.top().second.node == index; pending.pop()) {
      if (flow != nullptr && pending.top().second.output >= 0) {
        used[pending.top().second.output] = true;
      }
    }
    const Needs::OfFlow* inside =
        flow == nullptr ? nullptr : &(needs.flows[index] = needs_of(*flow, std::move(used)));
    for (std::size_t i = 0; i < next.inputs.size(); ++i) {
      if (inside == nullptr || inside->inputs[i]) need(endpoint_of(next.inputs[i]));
    }
    for (const int earlier : next.after) need({earlier});
  }
  std::ranges::reverse(needs.nodes);
  return needs;
}

std::vector<Endpoint> roots_of(const Flow::Block& block, const std::vector<bool>& outputs) {
  std::vector<Endpoint> roots;
  for (std::size_t i = 0; i < block.results.size(); ++i) {
    if (outputs[i]) roots.push_back(endpoint_of(block.results[i]));
  }
  for (std::size_t i = 0; i < block.collected.size(); ++i) {
    if (outputs[block.first_list + i]) roots.push_back(endpoint_of(block.collected[i]));
  }
  std::ranges::copy(graph_of(block).effects(), std::back_inserter(roots));
  return roots;
}

namespace {

// A loop's body is searched several times, so nested loops would take exponential time if the
// answers were not kept until the outermost has its own.
class KnownNeeds {
 public:
  KnownNeeds() : before_(outermost) { outermost = before_ != nullptr ? before_ : this; }
  KnownNeeds(const KnownNeeds&) = delete;
  KnownNeeds& operator=(const KnownNeeds&) = delete;
  ~KnownNeeds() { outermost = before_; }

  // Empty until it is filled in.
  std::optional<Needs::OfFlow>& of(const Flow& flow, const std::vector<bool>& outputs) const {
    return (before_ != nullptr ? before_ : this)->found_[&flow][outputs];
  }

 private:
  static inline thread_local const KnownNeeds* outermost = nullptr;

  const KnownNeeds* before_;
  mutable std::map<const Flow*, std::unordered_map<std::vector<bool>, std::optional<Needs::OfFlow>>>
      found_;
};

Needs::OfFlow search_blocks(const Flow& flow, std::vector<bool> outputs) {
  Needs::OfFlow needs{std::vector<bool>(flow.by_element.size()), std::move(outputs)};
  needs.inputs[0] = true;
  if (flow.stops_early) needs.outputs[0] = true;
  for (bool grew = true; std::exchange(grew, false);) {
    for (const Flow::Block& block : flow.blocks) {
      const std::vector<int> nodes =
          graph_of(block).needed_by(roots_of(block, needs.outputs)).nodes;
      for (std::size_t i = 1; i < needs.inputs.size(); ++i) {
        const Tensor& argument = block.arguments[i];
        if (argument.defined() && std::ranges::binary_search(nodes, endpoint_of(argument).node)) {
          needs.inputs[i] = true;
        }
      }
    }
    for (std::size_t i = 0; i < flow.carried(); ++i) {
      if (needs.inputs[i + 1] && !needs.outputs[i]) grew = true;
      needs.inputs[i + 1] = needs.outputs[i] = needs.inputs[i + 1] || needs.outputs[i];
    }
  }
  return needs;
}

}  // namespace

Needs::OfFlow needs_of(const Flow& flow, std::vector<bool> outputs) {
  const KnownNeeds known;
  std::optional<Needs::OfFlow>& needs = known.of(flow, outputs);
  if (!needs) needs = search_blocks(flow, std::move(outputs));
  return *needs;
}

// Each node keeps its place, and what it needs from later on is brought forward.
std::vector<int> GraphState::sorted_positions() const {
  constexpr int unseen = -1;
  constexpr int open = -2;
  std::vector<int> places(size(), unseen);
  std::vector<int> stack(size());
  for (int index = 0; index < size(); ++index) stack[size() - 1 - position(index)] = index;
  for (int next = 0; !stack.empty();) {
    const int index = stack.back();
    if (places[index] != unseen) {
      if (places[index] == open) places[index] = next++;
      stack.pop_back();
      continue;
    }
    places[index] = open;
    std::vector<int> earlier = nodes_[index].after;
    for (const Tensor& input : nodes_[index].inputs) earlier.push_back(endpoint_of(input).node);
    std::ranges::sort(earlier, std::greater(), [&](int other) { return position(other); });
    for (const int other : earlier) {
      if (places[other] == open) {
        fail("this edit would make \"{}\" depend on itself; to repeat work, use while_loop",
             nodes_[other].name);
      }
      if (places[other] == unseen) stack.push_back(other);
    }
  }
  return places;
}

bool GraphState::comes_after_its_sources(int index) const {
  const auto is_earlier = [&](int other) { return position(other) < position(index); };
  return std::ranges::all_of(nodes_[index].after, is_earlier) &&
         std::ranges::all_of(nodes_[index].inputs, [&](const Tensor& input) {
           return is_earlier(endpoint_of(input).node);
         });
}

void GraphState::edit(const std::vector<int>& nodes, FunctionRef<void(Node&)> change) {
  const auto guard = lock();
  if (closed_) {
    fail<FailedPrecondition>(
        "the nodes inside a branch, a loop or a traced function cannot be edited");
  }
  registry_->require_open();
  std::vector<std::pair<Tensors, std::vector<int>>> before;
  try {
    for (const int index : nodes) {
      require_kept(index);
      before.emplace_back(nodes_[index].inputs, nodes_[index].after);
      change(nodes_.to_change(index));
    }
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (nodes[i] >= uses_indexed_) continue;
      for (const Tensor& input : before[i].first) {
        const auto [node, output] = endpoint_of(input);
        uses_[node].erase({output, nodes[i]});
      }
      index_uses_by(nodes[i]);
    }
    if (!std::ranges::all_of(nodes, [&](int index) { return comes_after_its_sources(index); })) {
      positions_ = sorted_positions();
    }
  } catch (...) {
    forget_uses();
    // By moves, which cannot fail.
    for (std::size_t i = before.size(); i-- > 0;) {
      Node& changed = nodes_.to_change(nodes[i]);
      std::tie(changed.inputs, changed.after) = std::move(before[i]);
    }
    throw;
  }
  ++registry_->version;
}

}  // namespace reel::detail
