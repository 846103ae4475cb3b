#include "trace/formats/list_types.hpp"

#include "core/list.hpp"
#include "ops/named_primitives.hpp"
#include "trace/graph/foreign.hpp"

namespace reel::detail {

int ListTypes::representative(int kind) {
  while (kinds_[kind].same_as != kind) {
    kind = kinds_[kind].same_as = kinds_[kinds_[kind].same_as].same_as;
  }
  return kind;
}

int ListTypes::kind_of(const Tensor& list) {
  const auto [entry, is_new] = by_id_.try_emplace(body(list).id, kinds_.size());
  if (is_new) kinds_.push_back({entry->second});
  return representative(entry->second);
}

void ListTypes::unify(int a, int b) {
  a = representative(a);
  b = representative(b);
  if (a == b) return;
  kinds_[b].same_as = a;
  if (!kinds_[a].items) kinds_[a].items = kinds_[b].items;
  if (kinds_[a].inner < 0) kinds_[a].inner = kinds_[b].inner;
  if (kinds_[b].inner >= 0) unify(kinds_[a].inner, kinds_[b].inner);
}

void ListTypes::unify(const Tensor& a, const Tensor& b) {
  if (a.defined() && a.dtype() == DType::variant && b.dtype() == DType::variant) {
    unify(kind_of(a), kind_of(b));
  }
}

void ListTypes::holds(const Tensor& list, const Tensor& item) {
  if (!item.defined()) return;
  const int inner = item.dtype() == DType::variant ? kind_of(item) : -1;
  const int kind = kind_of(list);
  kinds_.push_back({static_cast<int>(kinds_.size()), item.dtype(), inner});
  unify(kind, kinds_.back().same_as);
}

void ListTypes::add_constant(const Tensor& list) {
  const List items = List::in(list);
  for (std::int64_t i = 0; i < items.size(); ++i) {
    const Tensor item = items.at(i);
    holds(list, item);
    if (item.defined() && item.dtype() == DType::variant) add_constant(item);
  }
}

void ListTypes::add_flow(const Node& node, const Flow& flow) {
  for (const Flow::Block& block : flow.blocks) {
    add(graph_of(block));
    for (std::size_t i = 1; i < node.inputs.size(); ++i) {
      flow.by_element[i] ? holds(node.inputs[i], block.arguments[i])
                         : unify(block.arguments[i], node.inputs[i]);
    }
    for (std::size_t i = 0; i < block.results.size(); ++i) unify(block.results[i], node.outputs[i]);
    for (std::size_t i = 0; i < flow.carried(); ++i) unify(node.inputs[i + 1], node.outputs[i]);
    for (std::size_t i = 0; i < block.collected.size(); ++i) {
      holds(node.outputs[block.first_list + i], block.collected[i]);
    }
  }
}

void ListTypes::add_node(const Node& node) {
  if (node.outputs.empty() || node.attributes.get_if<ForeignAttributes>() != nullptr) return;
  const Tensor& result = node.outputs[0];
  if (node.primitive == &constant_op && result.dtype() == DType::variant && !body(result).slot) {
    return add_constant(result);
  }
  if (is_one_of(*node.primitive, {&list_get_op, &item_or_zeros_op, &list_stack_op, &list_gather_op,
                                  &list_concat_op})) {
    return holds(node.inputs[0], result);
  }
  if (is_one_of(*node.primitive, {&list_unstack_op, &list_split_op}))
    return holds(result, node.inputs[0]);
  if (is_one_of(*node.primitive, {&list_set_op, &list_scatter_op})) {
    holds(result, node.inputs[2]);
    return unify(node.inputs[0], result);
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    unify(node.inputs[i], node.primitive == &identity_n_op ? node.outputs[i] : result);
  }
}

void ListTypes::add(const GraphState& graph) {
  for (int index = 0; index < graph.size(); ++index) {
    const Node& node = graph.node(index);
    const Flow* flow = flow_in(node.attributes);
    flow != nullptr ? add_flow(node, *flow) : add_node(node);
  }
}

DType ListTypes::of(const Tensor& list) {
  const int kind = kind_of(list);
  return kinds_[kind].items.value_or(float32);
}

Nest ListTypes::nest_of(const Tensor& list) {
  int kind = kind_of(list);
  int depth = 1;
  for (; kinds_[kind].inner >= 0; ++depth) {
    if (depth > std::ssize(kinds_)) fail<Unimplemented>("a list that holds lists of its own kind");
    kind = representative(kinds_[kind].inner);
  }
  return {kinds_[kind].items.value_or(float32), depth};
}

}  // namespace reel::detail
