// A file does not say which of its initializers are weights, but their uses tell.
#include <unordered_map>
#include <utility>

#include "core/limits.hpp"
#include "trace/formats/onnx/import/order.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail::onnx {
namespace {

// What the uses of a tensor tell, all together.
struct Use {
  bool is_reached = false;  // by a gradient
  bool is_weight = false;   // even if it is one number
  bool is_setting = false;  // a statistic, a size or a bound, so no weight whatever else uses it

  static const Use none, operand, weight, setting, bound;
};

constexpr Use Use::none{}, Use::operand{true}, Use::weight{true, true},
    Use::setting{false, false, true};
// A setting, but one that weights may compute.
constexpr Use Use::bound{true, false, true};

// The types whose inputs from `first` on have a certain use.
struct UsesByType {
  int first;
  Use use;
  std::string_view types;
};

constexpr UsesByType uses_by_type[] = {
    {0, Use::none,
     "Shape Size Floor Ceil Round Sign Equal Less LessOrEqual Greater GreaterOrEqual IsNaN IsInf "
     "ArgMax ArgMin NonZero Hardmax EyeLike RandomNormalLike RandomUniformLike NonMaxSuppression "
     "QuantizeLinear DynamicQuantizeLinear DynamicQuantizeMatMul DynamicQuantizeLSTM"},
    {1, Use::none, "CastLike"},
    {0, Use::setting, "Range DequantizeLinear"},
    {1, Use::bound, "Clip Pad Pow"},
    {1, Use::setting,
     "Dropout OneHot Resize Upsample RotaryEmbedding STFT QuantizeLinear MatMulNBits "
     "GatherBlockQuantized DynamicQuantizeMatMul MatMulIntegerToFloat DynamicQuantizeLSTM "
     "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss MatMulBnb4"},
    {1, Use::weight,
     "Conv ConvTranspose Gemm MatMul PRelu BatchNormalization InstanceNormalization "
     "LayerNormalization GroupNormalization FusedConv FusedGemm FusedMatMul CausalConvWithState"},
    {3, Use::setting, "BatchNormalization"},
    // A cache is no weight. It is no setting either, since an earlier step may have computed it.
    {3, Use::none, "CausalConvWithState GroupQueryAttention LinearAttention"},
    {4, Use::none, "Attention"},
    {4, Use::operand, "LinearAttention"},
    {6, Use::none, "MultiHeadAttention"},
    {7, Use::setting, "GroupQueryAttention"},
    {10, Use::operand, "GroupQueryAttention"},
};

class Uses {
 public:
  Uses(const Functions& functions, std::map<const FunctionProto*, std::vector<Use>>& of_functions,
       int depth)
      : functions_(functions), of_functions_(of_functions), depth_(depth) {}

  void add_graph(const GraphProto& graph, std::unordered_set<const TensorProto*>& trainable) {
    // A subgraph's own names may be those of other tensors around it.
    std::unordered_map<std::string_view, Use> hidden;
    const auto hide = [&](std::string_view name) {
      hidden.emplace(name, std::exchange(uses_[name], {}));
    };
    for (const ValueInfoProto& input : graph.input()) hide(input.name());
    for (const TensorProto& stored : graph.initializer()) {
      hide(stored.name());
      if (stored.dims().empty()) scalars_.insert(stored.name());
    }
    for (const NodeProto& node : graph.node()) std::ranges::for_each(node.output(), hide);

    for (const ValueInfoProto& output : graph.output()) note(output.name(), Use::operand);
    add_nodes(graph.node(), trainable);
    // PyTorch does say so of some.
    for (const ValueInfoProto& declared : graph.value_info()) {
      for (const Entry& entry : declared.metadata_props()) {
        if (entry.key() == "pkg.torch.export.graph_signature.InputSpec.kind") {
          uses_[declared.name()] = entry.value() == "PARAMETER" ? Use::weight : Use::setting;
        }
      }
    }
    for (const TensorProto& stored : graph.initializer()) {
      const Use use = uses_[stored.name()];
      const bool is_single = std::ranges::count(stored.dims(), 1) == stored.dims_size();
      if (use.is_reached && !use.is_setting && (use.is_weight || !is_single))
        trainable.insert(&stored);
    }
    for (const auto& [name, use] : hidden) uses_[name] = use;
  }

 private:
  static Use both(Use a, Use b) {
    return {a.is_reached || b.is_reached, a.is_weight || b.is_weight, a.is_setting || b.is_setting};
  }

  void note(std::string_view name, Use use) { uses_[name] = both(uses_[name], use); }

  void add_nodes(const Nodes& nodes, std::unordered_set<const TensorProto*>& trainable) {
    std::unordered_map<std::string_view, std::string_view> makers;  // their types
    for (const NodeProto& node : nodes) {
      for (const std::string& output : node.output()) makers.emplace(output, node.op_type());
    }
    std::vector<const NodeProto*> order = in_running_order(nodes);
    std::ranges::reverse(order);
    std::ranges::for_each(order, [&](const NodeProto* node) {
      for (const AttributeProto& attribute : node->attribute()) {
        ++depth_;
        if (attribute.has_g()) add_graph(attribute.g(), trainable);
        --depth_;
      }
      Use result = Use::none;
      for (const std::string& output : node->output()) {
        if (!output.empty()) result = both(result, uses_[output]);
      }
      if (!result.is_reached && !result.is_setting) return;
      const auto follows = [&](std::string_view type, std::string_view maker) {
        return node->op_type() == type && std::ranges::any_of(node->input(), [&](const auto& name) {
                 return makers[name] == maker;
               });
      };
      // Exporters and quantizers spell out a layer's bias and its scales.
      const bool adds_bias = follows("Add", "MatMul") && result.is_reached;
      const bool scales = follows("Mul", "DynamicQuantizeLinear");
      for (int i = 0; i < node->input_size(); ++i) {
        Use use = adds_bias && !scalars_.contains(node->input(i)) ? Use::weight
                  : scales                                        ? Use::setting
                                                                  : use_of(*node, i, result);
        use.is_reached &= result.is_reached;
        note(node->input(i), use);
      }
    });
  }

  Use use_of(const NodeProto& node, int input, Use result) {
    if (const FunctionProto* function = functions_.called_by(node)) {
      const std::vector<Use>& uses = uses_in(*function);
      return input < std::ssize(uses) ? uses[input] : Use::none;
    }
    const std::string& type = node.op_type();
    if (type.starts_with('Q') && type != "QuickGelu" && type != "QuantizeLinear")
      return Use::setting;
    if (type == "Cast" && std::ranges::any_of(node.attribute(), [](const AttributeProto& each) {
          return each.name() == "to" && each.i() >= TensorProto::UINT8 &&
                 each.i() <= TensorProto::BOOL;
        })) {
      return Use::none;
    }

    const bool passes_on =
        input == 0 && is_among(type, "Identity Cast CastLike Reshape Transpose Unsqueeze");
    Use use = passes_on ? result : Use::operand;
    for (const UsesByType& row : uses_by_type) {
      if (input >= row.first && is_among(type, row.types)) use = row.use;
    }
    return use;
  }

  const std::vector<Use>& uses_in(const FunctionProto& function) {
    const auto [entry, is_new] = of_functions_.try_emplace(&function);
    if (is_new && depth_ < most_nesting) {  // past that, the import fails
      Uses inner(functions_, of_functions_, depth_ + 1);
      std::unordered_set<const TensorProto*> ignored;
      for (const std::string& output : function.output()) inner.note(output, Use::operand);
      inner.add_nodes(function.node(), ignored);
      for (const std::string& input : function.input()) entry->second.push_back(inner.uses_[input]);
    }
    return entry->second;
  }

  const Functions& functions_;
  std::map<const FunctionProto*, std::vector<Use>>& of_functions_;  // by input
  int depth_;
  std::unordered_map<std::string_view, Use> uses_;
  NameSet scalars_;
};

}  // namespace

std::unordered_set<const TensorProto*> trainable_initializers(const ModelProto& model,
                                                              const Functions& functions) {
  std::map<const FunctionProto*, std::vector<Use>> of_functions;
  std::unordered_set<const TensorProto*> trainable;
  Uses(functions, of_functions, 0).add_graph(model.graph(), trainable);
  return trainable;
}

}  // namespace reel::detail::onnx
