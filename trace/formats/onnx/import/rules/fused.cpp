// The activations, products and norms that ONNX Runtime's optimizers fuse.
#include "trace/formats/onnx/import/rules/quantized.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail::onnx {
namespace {

Values gelu_of_sum(const Op& op) {
  require(op[0], Accepts::floats);
  const Tensor x = op.has(1) ? as_computed(op[0]) + as_computed(op[1]) : op[0];
  return cast(op.is("FastGelu") ? gelu_tanh(x) : gelu(x), op[0].dtype());
}

Values quick_gelu(const Op& op) {
  const double alpha = op.real("alpha", 1.702);
  return in_floats("QuickGelu", op[0],
                   [&](const Tensor& x) { return alpha == 1 ? silu(x) : x * sigmoid(alpha * x); });
}

Values fused_product(const Op& op) {
  const auto operand = [&](int i, std::string_view moves_batch) {
    known_rank(op[i], 1);
    return op.flag(moves_batch) ? moved_axis(op[i], 0, -2) : op[i];
  };
  const Tensor a = operand(0, "transBatchA");
  const Tensor b = operand(1, "transBatchB");
  const Tensor product =
      matmul(a, b, {op.flag("transA") && a.rank() > 1, op.flag("transB") && b.rank() > 1});
  const double alpha = op.real("alpha", 1);
  return alpha == 1 ? product : product * alpha;
}

// Makes the node that was fused again, and follows its rule. FusedConv lists its parameters, and
// FusedGemm names them.
Values activated(const Op& op, const Tensor& x) {
  const std::string_view type = op.text("activation", "");
  if (type.empty()) return x;
  const std::vector<float> listed = op.reals("activation_params");
  if (type == "Clip" && listed.size() == 2) return clip(x, listed[0], listed[1]);
  if (!is_among(type,
                "Elu HardSigmoid HardSwish LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh "
                "ThresholdedRelu")) {
    fail<Unimplemented>("its activation is {:?}", type);
  }
  NodeProto node;
  node.set_op_type(std::string(type));
  const std::string names[] = {"alpha", "beta", "gamma"};
  for (std::size_t i = 0; i < std::size(names); ++i) {
    const std::string own = "activation_" + names[i];
    if (i >= listed.size() && op.find(own) == nullptr) continue;
    AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(names[i]);
    attribute.set_f(i < listed.size() ? listed[i] : static_cast<float>(op.real(own)));
  }
  return follow_rule(type, Op(op.model(), node, newest_opset, {}), x);
}

Values fused_convolution(const Op& op) {
  const Tensor y = follow_rule("Conv", op, op.values())[0].tensor;
  return activated(op, add_present(y, op.optional(3)));
}

double epsilon_of(const Op& op) { return op.real("epsilon", 1e-12); }

Values skip_normalized(const Op& op) {
  const bool is_centered = op.is("SkipLayerNormalization");
  const DType dtype = op[0].dtype();
  require(op[0], Accepts::floats);
  const auto wide = [&](int i) { return cast(op[i], computed_as(dtype)); };
  const int bias = is_centered ? 4 : 3;
  const Tensor x = op.has(bias) ? wide(0) + wide(1) + wide(bias) : wide(0) + wide(1);
  const Tensor scale = with_rank(wide(2), 1, "the scale");
  const double epsilon = epsilon_of(op);
  const Tensor y = is_centered
                       ? layer_norm(x, scale, op.has(3) ? wide(3) : filled_like(scale, 0), epsilon)
                       : rms_norm(x, scale, epsilon);
  Values results{cast(y, dtype), {}, {}, op.wants(3) ? cast(x, dtype) : Tensor()};
  if (op.wants(1) || op.wants(2)) {
    const Tensor centre = is_centered ? mean(x, -1, true) : filled_like(sum(x, -1, true), 0);
    results[1] = cast(centre, float32);
    results[2] = cast(rsqrt(mean(square(x - centre), -1, true) + epsilon), float32);
  }
  return results;
}

Values embedded(const Op& op) {
  const bool is_quantized = op.is("QEmbedLayerNormalization");
  // The `part` of input `i` as numbers.
  const auto numbers = [&](int i, const Tensor& part) {
    return is_quantized ? dequantized(per_tensor({part, op[i + 6], op[i + 11]}))
                        : as_computed(part);
  };
  const auto rows = [&](int i, const Tensor& ids) {
    return numbers(i, gather(with_rank(op[i], 2, "a table"), ids));
  };
  const Tensor words = with_rank(op[0], 2);
  const Tensor positions = !is_quantized && op.has(8) ? op[8] : arange(extent_of(words, 1));
  Tensor x = rows(2, words) + rows(3, positions);
  if (op.has(1)) x = x + rows(4, op[1]);
  const Tensor y = layer_norm(x, numbers(5, op[5]), numbers(6, op[6]), epsilon_of(op));
  op.find("mask_index_type");
  const Tensor lengths = op.has(7) ? sum(cast(with_rank(op[7], 2, "the mask") == 1, int32), 1)
                                   : zeros(extents_of(words, 0, 1), int32);
  const DType dtype = is_quantized ? float32 : op[2].dtype();
  return {cast(y, dtype), lengths, cast(x, dtype)};
}

constexpr Rule fused_table[] = {
    {"BiasGelu FastGelu Gelu", gelu_of_sum, "0~"},
    {"QuickGelu", quick_gelu, "0~"},
    {"FusedMatMul TransposeMatMul", fused_product},
    {"FusedGemm",
     [](const Op& op) { return activated(op, follow_rule("Gemm", op, op.values())[0].tensor); },
     "0:2"},
    {"FusedConv", fused_convolution, "0~"},
    {"SkipLayerNormalization SkipSimplifiedLayerNormalization", skip_normalized,
     "0~ float32~ float32~ 0~"},
    {"EmbedLayerNormalization", embedded, "2:3 int32:1 2:3"},
    {"QEmbedLayerNormalization", embedded, "float32:3 int32:1"},
};

}  // namespace

std::span<const Rule> fused_rules() { return fused_table; }

}  // namespace reel::detail::onnx
