// Letting go of nodes: a live graph's dead ends, and what a failed import or copy has added.
#include <algorithm>

#include "base/immortal.hpp"
#include "core/rows.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::detail {

const Node& NodeList::empty_node() {
  struct Empty {
    Node node{&no_op, {}, {}, {}, {}, {}, {}, {}};
  };
  return immortal<Empty>().node;
}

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
  // Nothing here visits what was dropped before, so a loop may keep after each of its steps.
  for (; sifted_ < size(); ++sifted_) {
    undropped_.push_back(sifted_);
  }
  for (const int index : undropped_) {
    if (nodes_[index].primitive != &variable_handle_op) {
      continue;
    }
    roots.push_back(index);
    if (const Variable variable = variable_of(nodes_[index].outputs[0]); variable.defined()) {
      need(variable.initializer());
    }
  }
  // All of a loop's inputs stay, since a later gradient may need those that its results do not.
  std::unordered_set<int> kept;
  while (!roots.empty()) {
    const int index = roots.back();
    roots.pop_back();
    if (!kept.insert(index).second) {
      continue;
    }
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
  ++registry_->version;  // first, so that no plan outlives its nodes if this fails half-way
  for (const int index : undropped_) {
    const Node& node = nodes_[index];
    if (kept.contains(index) || node.is_dropped()) {
      continue;
    }
    registry_->names.release(node.name);
    unlink(node);
    nodes_.drop(index);
    ++dropped_;
  }
  forget_dropped();
  return dropped_ - before;
}

void GraphState::whole_or_nothing(FunctionRef<void()> add) {
  const auto guard = lock();
  const int old_size = size();
  NameTable names = registry_->names;
  auto collections = registry_->collections;
  auto shared_variables = registry_->shared_variables;
  auto devices = registry_->devices;
  auto unfeedable = unfeedable_;
  Tensor generator = registry_->generator;
  try {
    add();
  } catch (...) {
    while (size() > old_size) {
      unlink(nodes_[size() - 1]);
      nodes_.pop_back();
    }
    indexed_ = std::min(indexed_, old_size);
    registry_->names = std::move(names);
    registry_->collections = std::move(collections);
    registry_->shared_variables = std::move(shared_variables);
    registry_->generator = std::move(generator);
    // The nodes that stay point at these keys.
    std::erase_if(registry_->devices,
                  [&](const auto& each) { return !devices.contains(each.first); });
    unfeedable_ = std::move(unfeedable);
    forget_dropped();
    throw;
  }
}

void GraphState::unlink(const Node& node) {
  by_name_.erase(node.name);
  for (const Tensor& output : node.outputs) {
    body(output).node = {};
  }
}

void GraphState::forget_dropped() {
  forget_uses();
  const auto is_dropped = [&](int index) { return index >= size() || nodes_[index].is_dropped(); };
  const auto is_gone = [&](const Operation& operation) {
    return owns(Access::node(operation)) && is_dropped(Access::node(operation).index);
  };
  std::erase_if(undropped_, is_dropped);
  std::erase_if(reads_by_name_, is_dropped);
  std::erase_if(unfeedable_, is_dropped);
  std::erase_if(effects_, [&](Endpoint at) { return is_dropped(at.node); });
  std::erase_if(captured_, [&](const auto& entry) { return is_dropped(entry.second); });
  std::erase_if(registry_->owed_updates, [&](const auto& owed) { return is_gone(owed.second); });
  for (auto& [key, items] : registry_->collections) {
    std::erase_if(items, [&](const std::any& item) {
      const auto* operation = std::any_cast<Operation>(&item);
      return operation != nullptr && is_gone(*operation);
    });
  }
}

}  // namespace reel::detail
