#include <reel/custom.hpp>

#include "core/placement.hpp"
#include "ops/all.hpp"

namespace reel {
namespace detail {
namespace {

// Functions cannot be compared, so calls are equal only if they share this.
struct CustomAttributes {
  std::shared_ptr<const CustomOp> op;
  bool operator==(const CustomAttributes&) const = default;
};

const CustomOp& custom_op_of(Attributes attributes) {
  return *attributes.as<CustomAttributes>().op;
}

std::vector<Tensor> listed(Inputs in) {
  std::vector<Tensor> tensors;
  for (const Input& input : in) {
    tensors.push_back(*input.tensor);
  }
  return tensors;
}

// The user's inputs are those from `first` on.
template <std::size_t first>
void follow_rule(Backward& b) {
  const CustomOp& op = custom_op_of(b.attributes);
  if (!op.gradient) {
    fail<Unimplemented>(
        "{}: it has no gradient rule; give it one, or put stop_gradient around its result",
        op.name);
  }
  const std::vector<Tensor> inputs(b.inputs.begin() + first, b.inputs.end());
  const std::vector<Tensor> slopes = op.gradient(inputs, b.out(), b.grad());
  if (slopes.size() != inputs.size()) {
    fail("{}: the rule gave {} gradients for {} inputs", op.name, slopes.size(), inputs.size());
  }
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    if (!slopes[i].defined()) {
      continue;
    }
    if (slopes[i].dtype() != inputs[i].dtype() ||
        !slopes[i].shape().compatible_with(inputs[i].shape())) {
      fail("{}: input {} is {}, but the rule gave it a gradient of {}", op.name, i,
           describe(inputs[i]), describe(slopes[i]));
    }
    b.results[first + i] = slopes[i];
  }
}

void infer_custom(Inputs in, Attributes attributes, Specs& out) {
  const CustomOp& op = custom_op_of(attributes);
  out.push_back({in[0].dtype(), with_errors_named(op.name, [&] {
                   return op.shape ? op.shape(listed(in)) : in[0].shape();
                 })});
}

Tensors run_custom(Inputs in, Attributes attributes) {
  const CustomOp& op = custom_op_of(attributes);
  const Unobserved unobserved;
  std::vector<Tensor> inputs = listed(in);
  // The kernel is host code. It may keep what it is given, so it never sees a plan's memory.
  const Device device = device_for(in, {Spec{}}, std::nullopt);
  for (Tensor& input : inputs) {
    input = moved_to(input, cpu());
    input = body(input).buffer && body(input).contiguous ? alias(input) : dense_copy(input);
  }
  Specs promised;
  infer_custom(in, attributes, promised);
  return {with_errors_named(op.name, [&] {
    const Tensor result = op.kernel(inputs);
    if (result.dtype() != promised[0].dtype || !result.shape().compatible_with(promised[0].shape)) {
      fail("the kernel gave {}, not {}", describe(result),
           describe(promised[0].dtype, promised[0].shape));
    }
    return alias(moved_to(result, device));
  })};
}

}  // namespace

// (output, inputs...) -> output
REEL_PRIMITIVE(custom_gradient_op){
    .name = "CustomGradient",
    .function = "custom_gradient",
    .infer = like_input<Accepts::floats>,
    .gradient = follow_rule<1>,
    .run = [](Inputs in, Attributes) -> Tensors { return {alias(in[0])}; },
};

REEL_PRIMITIVE(custom_kernel_op){
    .name = "CustomOp",
    .function = "",
    .infer = infer_custom,
    .gradient = follow_rule<0>,
    .run = run_custom,
    .precision = Precision::widen,  // its kernel was written for float32
};

}  // namespace detail

using namespace detail;

Tensor custom_gradient(const Tensor& output, const std::vector<Tensor>& inputs, GradientRule rule) {
  const Tensor value = stop_gradient(output);
  InputList all{value};
  for (const Tensor& input : inputs) {
    all.emplace_back(input);
  }
  auto op = std::make_shared<CustomOp>();
  op->name = "custom_gradient";
  op->gradient = std::move(rule);
  return apply(custom_gradient_op, all, CustomAttributes{std::move(op)});
}

Tensor CustomOp::operator()(const std::vector<Tensor>& inputs) const {
  if (inputs.empty() || !kernel) {
    fail("{}: a custom op needs a kernel and at least one input", name);
  }
  return apply(custom_kernel_op, InputList(inputs.begin(), inputs.end()),
               CustomAttributes{std::make_shared<CustomOp>(*this)});
}

}  // namespace reel
