#include "trace/formats/onnx/import/order.hpp"

#include <unordered_map>

#include "trace/formats/importing.hpp"

namespace reel::detail::onnx {
namespace {

// Its inputs, and what its subgraphs take from around them.
void add_names_used(const NodeProto& node, std::vector<std::string_view>& names) {
  names.insert(names.end(), node.input().begin(), node.input().end());
  for (const AttributeProto& attribute : node.attribute()) {
    const GraphProto& inner = attribute.g();
    NameSet own;
    std::vector<std::string_view> used;
    for (const ValueInfoProto& input : inner.input()) own.insert(input.name());
    for (const TensorProto& stored : inner.initializer()) own.insert(stored.name());
    for (const ValueInfoProto& output : inner.output()) used.push_back(output.name());
    for (const NodeProto& each : inner.node()) {
      own.insert(each.output().begin(), each.output().end());
      add_names_used(each, used);
    }
    std::ranges::copy_if(used, std::back_inserter(names),
                         [&](std::string_view name) { return !own.contains(name); });
  }
}

}  // namespace

std::string described(const NodeProto& node) {
  const auto output = std::ranges::find_if_not(node.output(), &std::string::empty);
  return fmt::format(
      "{} (node {:?}{})", node.op_type(), node.name(),
      output == node.output().end() ? "" : fmt::format(", which gives {:?}", *output));
}

std::vector<const NodeProto*> in_running_order(const Nodes& nodes) {
  std::unordered_map<std::string_view, int> makers;
  for (int index = 0; index < nodes.size(); ++index) {
    for (const std::string& output : nodes[index].output()) {
      if (!output.empty() && !makers.emplace(output, index).second) {
        fail<BadGraph>("{}: {:?} is given twice", described(nodes[index]), output);
      }
    }
  }
  enum class State : std::uint8_t { unseen, waiting, placed };
  std::vector<State> states(nodes.size());
  std::vector<const NodeProto*> order;
  // A node is met twice: to put its sources above it, and then, negated, to be placed.
  std::vector<int> stack;
  for (int index = nodes.size(); index > 0; --index) stack.push_back(index);
  while (!stack.empty()) {
    const int top = stack.back();
    const int index = std::abs(top) - 1;
    stack.pop_back();
    if (top < 0) {
      states[index] = State::placed;
      order.push_back(&nodes[index]);
    } else if (states[index] == State::waiting) {
      fail<BadGraph>("{}: it depends on its own result", described(nodes[index]));
    } else if (states[index] == State::unseen) {
      states[index] = State::waiting;
      stack.push_back(-top);
      std::vector<std::string_view> used;
      add_names_used(nodes[index], used);
      for (const std::string_view name : used) {
        if (const auto maker = makers.find(name); maker != makers.end()) {
          stack.push_back(maker->second + 1);
        }
      }
    }
  }
  return order;
}

Functions::Functions(const ModelProto& model) {
  for (const FunctionProto& function : model.functions()) {
    by_key_.emplace(Key(domain_of(function), function.name(), function.overload()), &function);
  }
}

const FunctionProto* Functions::called_by(const NodeProto& node) const {
  const auto found = by_key_.find(Key(domain_of(node), node.op_type(), node.overload()));
  return found == by_key_.end() ? nullptr : found->second;
}

}  // namespace reel::detail::onnx
