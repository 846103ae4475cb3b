// Rules for transposes. A channels-first model has one on each side of every convolution. Moving
// the one after it down, past the ops that follow, lets it cancel with the one before the next.
#include <algorithm>
#include <numeric>

#include "trace/rewrite/rules.hpp"

namespace reel::detail {
namespace {

struct Transposed {
  int source;
  Dims order;
  bool is_copied;
};

// How `value` is a transpose, or a row-major copy of one.
std::optional<Transposed> as_transposed(const Rewriter& rewriter, int value) {
  const Instruction* copy = rewriter.maker(value, contiguous_op);
  const Instruction* maker =
      rewriter.maker(copy != nullptr ? copy->inputs[0] : value, transpose_op);
  if (maker == nullptr) return std::nullopt;
  const int rank = rewriter.layout(value).rank();
  std::optional<Dims> order = Dims(rank);
  std::iota(order->begin(), order->end(), 0);
  std::ranges::reverse(*order);
  if (maker->inputs.size() > 1) order = rewriter.integers_in(maker->inputs[1]);
  if (!order) return std::nullopt;
  for (std::int64_t& axis : *order) axis = checked_axis(axis, rank);
  return Transposed{maker->inputs[0], *order, copy != nullptr};
}

Tensor permuted(const Tensor& x, const Dims& order) { return transpose(x, integers(order)); }

Dims inverse_of(const Dims& order) {
  Dims inverse(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

bool merge_transposes(Rewriter& rewriter, const Instruction& last) {
  const auto outer = as_transposed(rewriter, last.outputs[0]);
  const auto inner = as_transposed(rewriter, last.inputs[0]);
  if (!outer || !inner) return false;
  Dims order = outer->order;
  for (std::int64_t& axis : order) axis = inner->order[axis];
  const Tensor source = rewriter[inner->source];
  if (std::ranges::is_sorted(order)) return rewriter.replace(last.outputs[0], source);
  return !inner->is_copied && rewriter.replace(last.outputs[0], permuted(source, order));
}

// How `value` is the channels-first form of what a convolution or a pooling has led to.
std::optional<Transposed> as_channels_first(const Rewriter& rewriter, int value) {
  std::optional<Transposed> found = as_transposed(rewriter, value);
  if (!found || found->order.size() < 3 || found->order[0] != 0 ||
      !std::is_sorted(found->order.begin() + 2, found->order.end()) ||
      found->order[1] != std::ssize(found->order) - 1) {
    return std::nullopt;
  }
  constexpr int farthest = 32;
  const Instruction* maker = rewriter.maker(found->source);
  for (int steps = 0; maker != nullptr && steps < farthest; ++steps) {
    if (maker->attributes.get_if<WindowAttributes>() != nullptr) return found;
    const auto size_of = [&](int input) { return rewriter.layout(input).size; };
    maker = rewriter.maker(maker->primitive == &slice_update_op
                               ? maker->inputs[2]
                               : *std::ranges::max_element(maker->inputs, {}, size_of));
  }
  return std::nullopt;
}

// Other users get it in row-major order, as before. If there are none, the copy is dropped.
bool replace_channels_last(Rewriter& rewriter, const Instruction& op, const Tensor& result,
                           const Dims& order) {
  return rewriter.replace(op.outputs[0], contiguous(permuted(result, order)));
}

bool sink_through_elementwise(Rewriter& rewriter, const Instruction& op) {
  if (!op.primitive->is_elementwise) return false;
  const Body& result = rewriter.layout(op.outputs[0]);
  const auto is_whole = [&](int input) { return rewriter.layout(input).shape == result.shape; };
  std::optional<Transposed> lead;
  for (const int input : op.inputs) {
    if (!lead && is_whole(input)) lead = as_channels_first(rewriter, input);
  }
  // Any other would need a transpose of its own.
  const auto agrees = [&](int input) {
    const auto other = as_transposed(rewriter, input);
    return !is_whole(input) || (other && other->order == lead->order);
  };
  if (!lead || !std::ranges::all_of(op.inputs, agrees)) return false;
  Tensors in = rewriter.inputs_of(op);
  for (Tensor& x : in) {
    if (x.rank() == 0) continue;
    while (x.rank() < result.rank()) x = expand_dims(x, 0);
    x = permuted(x, inverse_of(lead->order));
  }
  return replace_channels_last(rewriter, op,
                               apply(*op.primitive, InputList(in.begin(), in.end()), op.attributes),
                               lead->order);
}

bool sink_through_concat(Rewriter& rewriter, const Instruction& op) {
  std::vector<Tensor> parts;
  Dims order;
  for (const int input : op.inputs) {
    const auto part = as_channels_first(rewriter, input);
    if (!part) return false;
    parts.push_back(rewriter[part->source]);
    order = part->order;
  }
  const int axis = checked_axis(op.attributes.as<AxisAttributes>().axis, parts[0].rank());
  return replace_channels_last(rewriter, op, concat(parts, static_cast<int>(order[axis])), order);
}

// Padding writes its input into a range of each axis of a constant.
bool sink_through_padding(Rewriter& rewriter, const Instruction& op) {
  const auto inside = as_channels_first(rewriter, op.inputs[2]);
  const auto numbers = rewriter.integers_in(op.inputs[1]);
  const auto& items = op.attributes.as<SliceAttributes>().items;
  const auto is_range = [](const auto& item) { return item.kind == SliceAttributes::Kind::range; };
  if (!inside || !numbers || !rewriter.program().is_constant(op.inputs[0]) ||
      items.size() != inside->order.size() || !std::ranges::all_of(items, is_range) ||
      std::ssize(items) != rewriter.layout(op.outputs[0]).rank()) {
    return false;
  }
  const Dims back = inverse_of(inside->order);
  SliceAttributes slice;
  Dims bounds;
  for (const std::int64_t axis : back) {
    slice.items.push_back(items[axis]);
    for (int i = 0; i < 3; ++i) bounds.push_back((*numbers)[3 * axis + i]);
  }
  const Tensor padded = apply(
      slice_update_op,
      {permuted(rewriter[op.inputs[0]], back), integers(bounds), rewriter[inside->source]}, slice);
  return replace_channels_last(rewriter, op, padded, inside->order);
}

}  // namespace

RewriteRules transpose_rewrites() {
  using enum RewriteStage;
  return {
      {"merge transposes", sink, {&transpose_op}, merge_transposes},
      {"sink transpose through elementwise op", sink, {}, sink_through_elementwise},
      {"sink transpose through concat", sink, {&concat_op}, sink_through_concat},
      {"sink transpose through padding", sink, {&slice_update_op}, sink_through_padding},
  };
}

}  // namespace reel::detail
