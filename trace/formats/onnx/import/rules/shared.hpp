// What the families of rules share.
#pragma once

#include <numeric>

#include <reel/blocks.hpp>
#include <reel/control_flow.hpp>
#include <reel/counting.hpp>
#include <reel/cross_entropy.hpp>
#include <reel/normalization.hpp>
#include <reel/random.hpp>
#include <reel/segments.hpp>
#include <reel/statistics.hpp>

#include "core/apply.hpp"
#include "core/element.hpp"
#include "ops/all.hpp"
#include "ops/extremes.hpp"
#include "ops/lists.hpp"
#include "ops/named_primitives.hpp"
#include "trace/formats/common_ops.hpp"
#include "trace/formats/onnx/import/rule.hpp"
#include "trace/formats/value.hpp"

namespace reel::detail::onnx {

// Files often give a scalar as a vector of one.
inline Tensor as_scalar(const Tensor& x) { return x.rank() == 0 ? x : reshape(x, {}); }

// ONNX's images have their channels first, and reel's last.
inline Tensor channels_last(const Tensor& x) { return moved_axis(x, 1, -1); }
inline Tensor channels_first(const Tensor& x) { return moved_axis(x, -1, 1); }

// From `first` on, and without `end`.
inline std::vector<int> axes_between(int first, int end) {
  std::vector<int> axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

// The greatest magnitude along `axes`, or else 1. Dividing by it keeps powers in range.
inline Tensor unit_along(const Tensor& x, const Axes& axes) {
  const Tensor largest = stop_gradient(max(abs(x), axes, true));
  return where((largest > 0) & isfinite(largest), largest, 1);
}

// An extent that a rule needs as a number.
inline std::int64_t known_extent(const Tensor& x, int axis) {
  if (x.shape()[axis] == unknown)
    fail<NotKnownYet>("axis {} of {} is not known", axis, describe(x));
  return x.shape()[axis];
}

// For a rule that takes some ops for each of `count` things. Past `most`, the run does them, so
// that the size of a graph does not follow a number in a file.
inline void record_at_most(std::int64_t most, std::int64_t count, std::string_view things) {
  if (count > most && listeners.recorder != nullptr) fail<NotKnownYet>("it has many {}", things);
}

// Input `i`, for a rule that works on its elements in C++.
inline Tensor on_host(const Op& op, int i) {
  if (!op[i].has_value()) fail<NotKnownYet>("input {} is not known until the graph runs", i);
  return contiguous(op.folded(i)).to(cpu());
}

// The rule for `type` of the default domain, on other inputs and with the attributes of `op`.
inline Values follow_rule(std::string_view type, const Op& op, Values inputs) {
  return known_op("", type)->rule->translate(
      Op(op.model(), op.node(), newest_opset, std::move(inputs)));
}

// Applies `function`, which works along the last axis, along `axis`.
template <class Function>
Tensor along(int axis, const Tensor& x, const Function& function) {
  return axis == -1 ? function(x) : moved_axis(function(moved_axis(x, axis, -1)), -1, axis);
}

// sequences.cpp
Value sequence_of(const std::vector<Tensor>& items, DType dtype);
Value sequence_of_rows(const Tensor& x);
Tensor length_of(const Value& sequence);
Tensor item_of(const Value& sequence, const Tensor& position);
Tensor stacked(const Value& sequence);
Value optional_of(const Value& held);
Value held_by(const Value& optional);

// texts.cpp: numbers as strings, the way back, and the comparison of inputs 0 and 1.
Tensor spelled(const Tensor& numbers);
Tensor parsed(const Tensor& texts, DType dtype);
Tensor equal_texts(const Op& op);

// convolutions.cpp: the windows that the attributes of `op` put on `x`, whose channels are last.
WindowAttributes windows_of(const Op& op, const Tensor& x, const Dims& window);

}  // namespace reel::detail::onnx
