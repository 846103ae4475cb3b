// Passes over the whole model. Rules write what they may need without looking ahead, and these see
// what became of it.
#include "ops/all.hpp"
#include "trace/formats/onnx/export/draft.hpp"

namespace reel::detail::onnx::exporting {
namespace {

using Uses = std::unordered_map<std::string, int>;

// Adds the uses by the nodes that stay. Names are unique across subgraphs.
void prune(GraphProto& graph, Uses& uses) {
  for (const ValueInfoProto& output : graph.output()) ++uses[output.name()];
  auto& nodes = *graph.mutable_node();
  int first_kept = nodes.size();
  for (int i = nodes.size() - 1; i >= 0; --i) {
    NodeProto& node = nodes[i];
    const auto is_used = [&](const std::string& name) {
      return !name.empty() && uses.contains(name);
    };
    if (std::ranges::none_of(node.output(), is_used)) continue;
    for (const std::string& input : node.input()) ++uses[input];
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) prune(*attribute.mutable_g(), uses);
    }
    nodes.SwapElements(i, --first_kept);
  }
  nodes.DeleteSubrange(0, first_kept);
}

class Tidier {
 public:
  explicit Tidier(Draft& draft)
      : graph_(*draft.model.mutable_graph()), initializers_(draft.initializers) {}

  void drop_unused() {
    uses_.clear();
    prune(graph_, uses_);
    std::erase_if(initializers_, [&](const auto& entry) { return !uses_.contains(entry.first); });
  }

  // An initializer whose only use rearranges it is stored rearranged, under the same name.
  void fold_into_initializers() {
    std::unordered_map<std::string, std::string> folded;
    for_each_node(graph_, [&](NodeProto& node) {
      rename(*node.mutable_input(), folded);
      Tensor* value = node.input().empty() ? nullptr : unshared(node.input(0));
      Tensor result = value == nullptr ? Tensor() : rearranged(node, *value);
      if (!result.defined()) return;
      *value = std::move(result);
      folded[node.output(0)] = node.input(0);
      uses_[node.input(0)] = uses_[node.output(0)];
    });
  }

  // The sum after a Conv or a Gemm becomes its bias.
  void take_in_biases(GraphProto& graph) {
    std::unordered_map<std::string, const NodeProto*> products;
    for (NodeProto& node : *graph.mutable_node()) {
      for (AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) take_in_biases(*attribute.mutable_g());
      }
      if (!node.domain().empty()) continue;
      if (node.op_type() == "Conv" || node.op_type() == "Gemm") products[node.output(0)] = &node;
      for (int side = 0; side < 2 && node.op_type() == "Add"; ++side) {
        const auto product = products.find(node.input(side));
        const std::string bias = node.input(1 - side);
        if (product == products.end() || uses_[product->first] != 1 ||
            !fit_as_bias(*product->second, bias))
          continue;
        const std::string sum = node.output(0);
        node = *product->second;
        node.add_input(bias);
        node.set_output(0, sum);
      }
    }
  }

  // The node that computes an output gets its name, in place of an Identity.
  void name_results() {
    std::unordered_map<std::string, std::string> names;
    std::unordered_map<std::string, bool> is_free;  // for all that the main graph's nodes give
    std::set<std::string> outputs;
    for (const ValueInfoProto& output : graph_.output()) outputs.insert(output.name());
    for (NodeProto& node : *graph_.mutable_node()) {
      if (!outputs.contains(node.output(0))) {
        for (const std::string& output : node.output()) is_free[output] = true;
      } else if (std::exchange(is_free[node.input(0)], false)) {
        names[node.input(0)] = node.output(0);
        node.clear_output();
      }
    }
    for_each_node(graph_, [&](NodeProto& node) {
      rename(*node.mutable_input(), names);
      rename(*node.mutable_output(), names);
    });
  }

 private:
  static void rename(google::protobuf::RepeatedPtrField<std::string>& names,
                     const std::unordered_map<std::string, std::string>& changes) {
    for (std::string& name : names) {
      if (const auto found = changes.find(name); found != changes.end()) name = found->second;
    }
  }

  // Null unless it is an initializer with one use.
  Tensor* unshared(const std::string& name) {
    const auto found = initializers_.find(name);
    return found != initializers_.end() && uses_[name] == 1 ? &found->second : nullptr;
  }

  // Undefined unless `node` only rearranges `value`, in a constant way.
  Tensor rearranged(const NodeProto& node, const Tensor& value) const {
    const std::string& op = node.op_type();
    if (!node.domain().empty()) return {};
    if (op == "Transpose" && node.attribute_size() == 1) {
      const auto& order = node.attribute(0).ints();
      return transpose(value, std::vector<int>(order.begin(), order.end()));
    }
    if (node.input_size() != 2 || !initializers_.contains(node.input(1))) return {};
    const Tensor& how = initializers_.at(node.input(1));
    if (op == "Reshape") return any(how == 0).item<bool>() ? Tensor() : reshape(value, how);
    return op == "Unsqueeze" ? expand_dims(value, how)
           : op == "Squeeze" ? squeeze(value, how)
                             : Tensor();
  }

  // Makes it a vector, if it has one value for each channel of the product.
  bool fit_as_bias(const NodeProto& product, const std::string& name) {
    Tensor* bias = unshared(name);
    if (bias == nullptr || product.input_size() != 2 || !initializers_.contains(product.input(1)))
      return false;
    const Shape& weights = initializers_.at(product.input(1)).shape();
    const bool has_outputs_first =
        product.op_type() == "Conv" ||
        std::ranges::any_of(product.attribute(), [](const auto& attribute) {
          return attribute.name() == "transB" && attribute.i() != 0;
        });
    const std::int64_t channels = weights[has_outputs_first ? 0 : 1];
    const int axis = 1 - weights.rank();
    if (bias->rank() < -axis || bias->rank() > weights.rank() || bias->shape()[axis] != channels ||
        bias->size() != channels) {
      return false;
    }
    *bias = reshape(*bias, {channels});
    return true;
  }

  GraphProto& graph_;
  std::map<std::string, Tensor>& initializers_;
  Uses uses_;
};

}  // namespace

void for_each_node(GraphProto& graph, FunctionRef<void(NodeProto&)> visit) {
  for (NodeProto& node : *graph.mutable_node()) {
    visit(node);
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) for_each_node(*attribute.mutable_g(), visit);
    }
  }
}

void tidy(Draft& draft) {
  Tidier tidier(draft);
  tidier.drop_unused();
  tidier.fold_into_initializers();
  tidier.drop_unused();
  tidier.take_in_biases(*draft.model.mutable_graph());
  tidier.drop_unused();
  tidier.name_results();
  tidier.drop_unused();
}

}  // namespace reel::detail::onnx::exporting
