// Inputs, checks, reads and summaries.
#include <reel/assertions.hpp>
#include <reel/graph.hpp>
#include <reel/strings.hpp>
#include <reel/summary.hpp>

#include "io/summary_ops.hpp"
#include "io/tensor_value.hpp"
#include "trace/formats/tensorflow/import/rules/shared.hpp"
#include "trace/formats/tensorflow/stored_graph.hpp"
#include "trace/graph/gradient_override.hpp"
#include "trace/session/restore_op.hpp"

namespace reel::detail {
namespace {

Values stored_constant(const Op& op) {
  const schema::AttrValue* value = op.find("value");
  if (value == nullptr || !value->has_tensor()) fail("it has no value");
  return constant(tensor_in(value->tensor()));
}

Values declared_input(const Op& op) {
  // Before this version, an unknown shape was written as a scalar's.
  constexpr int first_with_scalars = 22;
  const Shape shape = op.shape("shape");
  const bool is_unknown =
      shape.rank() == 0 && op.is("Placeholder") && op.producer() < first_with_scalars;
  const DType dtype = op.type("dtype");
  if (dtype == DType::variant || is_recording_nested()) fail<Unimplemented>("it cannot be fed");
  try {
    return placeholder(dtype, is_unknown ? Shape::any() : shape);
  } catch (const Error& error) {
    fail<BadGraph>("{}", error.what());  // a run could do no better
  }
}

// Constant strings form the message, and the other inputs are shown.
Values asserted(const Op& op) {
  const Tensor holds = all(op[0]);
  MessageAttributes message{"assertion failed:"};
  const std::vector<Tensor> shown = op.all(1);
  InputList inputs{holds, holds};
  for (const Tensor& x : shown) {
    if (x.dtype() == DType::string && x.has_value() && x.size() == 1 && message.labels.empty()) {
      message.text += ' ' + strings_of(x)[0];
    } else {
      inputs.emplace_back(x);
      message.labels.emplace_back();
    }
  }
  return apply(assert_op, inputs, message);
}

Values read_from_checkpoint(const Op& op) {
  const std::vector<std::string> parts = strings_of(op.constant(2));
  if (std::ranges::any_of(parts, [](const std::string& part) { return !part.empty(); })) {
    fail<Unimplemented>("it reads parts of tensors");
  }
  Specs specs;
  for (const int type : op.list("dtypes").type()) {
    specs.push_back({required_dtype(type), Shape::any()});
  }
  const Tensors values = restored_tensors(reshape(op[0], {}), op[1], specs);
  return {values.begin(), values.end()};
}

constexpr Rule utility_table[] = {
    {"Const HostConst", stored_constant},
    {"Placeholder PlaceholderV2", declared_input},
    {"PlaceholderWithDefault", [](const Op& op) { return feedable(op[0], op.shape("shape")); }},
    {"Snapshot DeepCopy GuaranteeConst DebugGradientIdentity", [](const Op& op) { return op[0]; }},
    {"StopGradient",
     [](const Op& op) { return op.flag(only_zeros_mark) ? op[0] : stop_gradient(op[0]); }},
    {"PreventGradient",
     [](const Op& op) {
       return with_gradient(
           {op[0]}, 1,
           refused_gradient(fmt::format("the file forbids one through \"{}\": {}", op.node().name(),
                                        op.text("message", ""))))[0];
     }},
    {"IdentityN", [](const Op& op) { return op.all(); }},
    {"NoOp ControlTrigger DisableCopyOnRead", [](const Op&) { return Values(); }},
    {"Assert", asserted},
    {"CheckNumerics CheckNumericsV2",
     [](const Op& op) {
       return op[0].dtype() == DType::variant ? op[0] : check_finite(op[0], op.text("message", ""));
     }},
    {"EnsureShape", [](const Op& op) { return assumed(op[0], op.shape("shape")); }},
    {"ReadVariableOp", [](const Op& op) { return op[0]; }},
    {"IsVariableInitialized VarIsInitializedOp",
     [](const Op& op) {
       return op.value(0).variable.defined() ? apply(is_initialized_op, {op.handle(0)})
                                             : tensor(true);
     }},
    {"RestoreV2", read_from_checkpoint},
    {"ScalarSummary", [](const Op& op) { return apply(scalar_summary_op, {op[0], op[1]}); }},
    {"HistogramSummary", [](const Op& op) { return apply(histogram_summary_op, {op[0], op[1]}); }},
    {"ImageSummary",
     [](const Op& op) {
       return apply(image_summary_op, {op[0], op[1]},
                    ImageCountAttributes{op.integer("max_images", 3)});
     }},
    {"TensorSummaryV2",
     [](const Op& op) { return apply(tensor_summary_op, {op[0], op[1], op[2]}); }},
    {"MergeSummary", [](const Op& op) { return summary::merge(op.all()); }},
};

}  // namespace

std::span<const Rule> utility_rules() { return utility_table; }

}  // namespace reel::detail
