// Reductions, and running sums.
#include <cmath>

#include "trace/formats/onnx/import/rules/shared.hpp"

namespace reel::detail::onnx {
namespace {

Axes reduced_axes(const Op& op) {
  const std::vector<int> axes = op.listed_axes(1).value_or(std::vector<int>());
  return !op.flag("noop_with_empty_axes") && axes.empty() ? Axes(all_axes) : Axes(axes);
}

Values reduced(const Op& op) {
  const Axes axes = reduced_axes(op);
  const bool keeps = op.flag("keepdims", true);
  const Tensor x = op[0];
  if (op.is("ReduceSum")) return sum(x, axes, keeps);
  if (op.is("ReduceMean")) return mean(x, axes, keeps);
  if (op.is("ReduceProd")) return prod(x, axes, keeps);
  if (op.is("ReduceMax")) return x.dtype() == boolean ? any(x, axes, keeps) : max(x, axes, keeps);
  if (op.is("ReduceMin")) return x.dtype() == boolean ? all(x, axes, keeps) : min(x, axes, keeps);
  if (op.is("ReduceL1")) return sum(abs(x), axes, keeps);
  if (op.is("ReduceSumSquare")) return cast(sum(square(as_computed(x)), axes, keeps), x.dtype());
  const Tensor wide = is_floating(x.dtype()) ? as_computed(x) : cast(x, float64);
  return cast(op.is("ReduceL2")       ? norm(wide, axes, keeps)
              : op.is("ReduceLogSum") ? log(sum(wide, axes, keeps))
                                      : logsumexp(wide, axes, keeps),
              x.dtype());
}

Values extreme_position(const Op& op) {
  const int axis = op.axis(0);
  const auto find = op.is("ArgMax") ? argmax : argmin;
  const Tensor found = op.flag("select_last_index")
                           ? extent_of(op[0], axis) - 1 - find(flip(op[0], axis), axis)
                           : find(op[0], axis);
  return op.flag("keepdims", true) ? expand_dims(found, axis) : found;
}

Values running(const Op& op) {
  const CumulativeOptions options{op.flag("exclusive"), op.flag("reverse")};
  const int axis = small_integer(op.constant(1).item<std::int64_t>());
  return op.is("CumSum") ? cumsum(op[0], axis, options) : cumprod(op[0], axis, options);
}

Values running_logsumexp(const Op& op) {
  const Tensor rows = moved_axis(as_computed(op[0]), op.axis(0), 0);
  const Tensor nothing = filled(extents_of(rows, 1), -INFINITY, rows.dtype());
  const auto add_row = [](const Tensor& total, const Tensor& row) {
    return assumed(logsumexp(stack({total, row}), 0), total.shape());
  };
  return cast(moved_axis(reshape(scan(add_row, rows, nothing), shape_of(rows)), 0, op.axis(0)),
              op[0].dtype());
}

constexpr Rule reduction_table[] = {
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSum ReduceSumSquare",
     reduced},
    {"ArgMax ArgMin", extreme_position, "int64"},
    {"CumProd CumSum", running, "0~"},
    {"LogCumSumExp", running_logsumexp},
};

}  // namespace

std::span<const Rule> reduction_rules() { return reduction_table; }

}  // namespace reel::detail::onnx
