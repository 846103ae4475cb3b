// Letting go of a live graph's dead ends.
#include <algorithm>

#include "core/rows.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::detail {

void GraphState::require_kept(int node) const {
  const auto guard = lock();
  if (node < 0 || nodes_[node].is_dropped()) {
    fail<FailedPrecondition>("this node was dropped by Tracer::keep");
  }
}

std::size_t GraphState::keep_only(std::vector<int> roots) {
  const auto guard = lock();
  registry_->require_open();
  const auto need = [&](const Operation& operation) {
    if (owns(Access::node(operation))) {
      roots.push_back(Access::node(operation).index);
    }
  };
  for (int index = 0; index < size(); ++index) {
    if (nodes_[index].primitive != &variable_handle_op) {
      continue;
    }
    roots.push_back(index);
    if (const Variable variable = variable_of(nodes_[index].outputs[0]); variable.defined()) {
      need(variable.initializer());
    }
  }
  // All of a loop's inputs stay, since a later gradient may need those that its results do not.
  std::vector<bool> kept(size());
  while (!roots.empty()) {
    const int index = roots.back();
    roots.pop_back();
    if (kept[index]) {
      continue;
    }
    kept[index] = true;
    const Node& node = nodes_[index];
    roots.insert(roots.end(), node.after.begin(), node.after.end());
    std::ranges::for_each(node.inputs, need);
    for (const Tensor& output : node.outputs) {
      if (const Rows* rows = body(output).rows.get()) {
        need(rows->indices);
        need(rows->values);
      }
    }
  }

  const int before = dropped_;
  by_name_.clear();
  indexed_ = 0;
  for (int index = 0; index < size(); ++index) {
    Node& node = nodes_[index];
    if (kept[index] || node.is_dropped()) {
      continue;
    }
    for (const Tensor& output : node.outputs) {
      body(output).node = {};
    }
    registry_->names.release(node.name);
    node = {&no_op, {}, {}, {}, {}, {}, {}, {}};
    ++dropped_;
  }
  forget_dropped();
  ++registry_->version;
  return dropped_ - before;
}

void GraphState::forget_dropped() {
  const auto is_gone = [&](const Operation& operation) {
    return owns(Access::node(operation)) && nodes_[Access::node(operation).index].is_dropped();
  };
  std::erase_if(effects_, [&](Endpoint at) { return nodes_[at.node].is_dropped(); });
  std::erase_if(captured_, [&](const auto& entry) { return nodes_[entry.second].is_dropped(); });
  std::erase_if(registry_->owed_updates, [&](const auto& owed) { return is_gone(owed.second); });
  for (auto& [key, items] : registry_->collections) {
    std::erase_if(items, [&](const std::any& item) {
      const auto* operation = std::any_cast<Operation>(&item);
      return operation != nullptr && is_gone(*operation);
    });
  }
}

}  // namespace reel::detail
