// ONNX allows its ops more types than ONNX Runtime has kernels for. The others go through a type
// that it has.
#include "base/immortal.hpp"
#include "ops/all.hpp"
#include "trace/formats/onnx/export/builder.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail::onnx::exporting {
namespace {

// By op, for those that do not take every type. ONNX Runtime itself widens float16, on processors
// that need it.
struct KernelTypes : std::map<std::string_view, std::vector<DType>> {
  KernelTypes() {
    const auto list = [&](std::string_view ops, const std::vector<DType>& types) {
      for (const std::string_view op : words_of(ops)) emplace(op, types);
    };
    list(
        "Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Erf Gelu LeakyRelu "
        "Sinh Softplus Tan",
        {float16, float32});
    list(
        "BatchNormalization Ceil Clip Cos Exp Floor Gemm Log LogSoftmax MaxPool Reciprocal Relu "
        "Round Sigmoid Sin Softmax Sqrt Tanh",
        {float16, float32, float64});
    list(
        "Add ArgMax ArgMin MatMul Mul Neg Pad Pow ReduceMean ReduceProd ReduceSum Sub TopK "
        "ReduceMax ReduceMin",
        {float16, float32, float64, int32, int64});
    list("Abs Div Max Min Mod Sign", {float16, float32, float64, int32, int64, uint64});
    list("Greater GreaterOrEqual Less LessOrEqual", {float16, float32, float64, int32, int64});
    list("Equal", {float16, float32, float64, int32, int64, boolean, DType::string});
    list("Where", {float16, float32, float64, int32, int64, DType::string});
    list("CumSum ScatterElements", {float32, float64, int32, int64, DType::string});
    list("Expand", {float16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32,
                    uint64, boolean, DType::string});
  }
};

// int64 has the bits of uint64, which is enough where order does not count.
DType stand_in_for(DType dtype) {
  return is_floating(dtype) ? float32 : item_size(dtype) < 4 ? int32 : int64;
}

bool compares(std::string_view op) {
  return op == "Equal" || op.starts_with("Less") || op.starts_with("Greater");
}

}  // namespace

DType sequence_type(const Nest& nest) {
  if (nest.depth > 1) return float64;
  const auto kept = {float32, float64, int32, int64, boolean, DType::string};
  return std::ranges::count(kept, nest.items) != 0 ? nest.items : stand_in_for(nest.items);
}

Tensor converted(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : emit("Cast", {x}, {dtype, x.shape()}, {{"to", dtype}});
}

Tensors emit_all(std::string_view op, Tensors inputs, Specs outputs, Settings settings) {
  const Specs wanted = outputs;
  const KernelTypes& table = immortal<KernelTypes>();
  const std::size_t first = op == "Where" ? 1 : 0;
  if (const auto kernel = table.find(op);
      kernel != table.end() && std::ranges::count(kernel->second, inputs[first].dtype()) == 0) {
    const DType given = inputs[first].dtype();
    if (given == float64) builder().narrowed.emplace(op);
    for (std::size_t i = first; i < inputs.size(); ++i) {
      if (inputs[i].defined() && inputs[i].dtype() == given) {
        inputs[i] = inputs[i].has_value() ? cast(inputs[i], stand_in_for(given))
                                          : converted(inputs[i], stand_in_for(given));
      }
    }
    if (outputs[0].dtype == given && !compares(op)) outputs[0].dtype = stand_in_for(given);
  }
  NodeProto node;
  node.set_op_type(std::string(op));
  for (Setting& setting : settings) *node.add_attribute() = std::move(setting.proto);
  Tensors results = builder().add(std::move(node), inputs, outputs);
  results[0] = converted(results[0], wanted[0].dtype);
  return results;
}

}  // namespace reel::detail::onnx::exporting
