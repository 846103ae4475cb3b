// Sizes that a graph computes as it runs are often partly known before: a shape with one extent
// replaced, say. Following them keeps the shapes of composed ops as exact as those of primitives.
#include <algorithm>

#include "core/limits.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::detail {
namespace {

// Integers of which only some are known. The others are 1 in `values`.
struct PartlyKnown {
  Tensor values;
  Tensor known;  // 1 or 0, as int64
};

class SizeFollower {
 public:
  explicit SizeFollower(const GraphState& graph) : graph_(graph) {}

  // `sizes` must have a fixed shape.
  PartlyKnown follow(const Tensor& sizes) {
    if (sizes.has_value()) return {cast(sizes, int64), ones(sizes.shape(), int64)};
    std::optional<PartlyKnown> found;
    if (--budget_ > 0) found = from_node(graph_.node(body(sizes).node.index), body(sizes).output);
    if (!found) return {ones(sizes.shape(), int64), zeros(sizes.shape(), int64)};
    return {where(found->known == 1, found->values, 1), found->known};
  }

 private:
  std::optional<PartlyKnown> from_node(const Node& node, int output) {
    const Primitive& primitive = *node.primitive;
    if (&primitive == &shape_op) {
      const Tensor extents = Sizes(node.inputs[0].shape()).tensor();
      return PartlyKnown{extents, cast(extents >= 0, int64)};
    }
    if (is_one_of(primitive, {&cast_op, &check_op}) && is_integer(node.inputs[0].dtype()) &&
        item_size(node.outputs[0].dtype()) >= sizeof(std::int32_t) &&
        has_fixed_shape(node.inputs[0])) {
      return follow(node.inputs[0]);
    }
    // ONNX's ways to say "keep this extent" come down to these two.
    if (&primitive == &select_op && std::ranges::all_of(node.inputs, is_short)) {
      const auto [chosen, is_known] = follow(node.inputs[0]);
      const PartlyKnown a = follow(node.inputs[1]);
      const PartlyKnown b = follow(node.inputs[2]);
      return PartlyKnown{where(chosen != 0, a.values, b.values),
                         is_known * where(chosen != 0, a.known, b.known)};
    }
    if (&primitive == &equal_op && is_integer(node.inputs[0].dtype()) &&
        std::ranges::all_of(node.inputs, is_short)) {
      const PartlyKnown a = follow(node.inputs[0]);
      const PartlyKnown b = follow(node.inputs[1]);
      return PartlyKnown{cast(a.values == b.values, int64), a.known * b.known};
    }
    const bool combines = is_one_of(primitive, {&add_op, &subtract_op, &multiply_op,
                                                &floor_divide_op, &minimum_op, &maximum_op});
    const bool joins = &primitive == &concat_op;
    const bool moves =
        is_one_of(primitive, {&identity_op, &reshape_op, &expand_dims_op, &squeeze_op, &slice_op,
                              &gather_op, &prod_op, &split_op});
    if (!(combines || joins || moves) || !std::ranges::all_of(node.inputs, is_short)) {
      return std::nullopt;
    }

    // What moves elements takes them from its first input, and the others say how.
    Tensors values;
    Tensors known;
    for (const Tensor& input : node.inputs) {
      const bool says_how = moves && !values.empty();
      if (says_how && !input.has_value()) return std::nullopt;
      const PartlyKnown part = says_how ? PartlyKnown{input, input} : follow(input);
      values.push_back(part.values);
      known.push_back(part.known);
    }
    const auto run = [&](const Tensors& inputs) {
      return evaluate(primitive, InputList(inputs.begin(), inputs.end()), node.attributes)[output];
    };
    return PartlyKnown{run(values), combines ? known[0] * known[1] : run(known)};
  }

  static bool is_short(const Tensor& x) { return has_fixed_shape(x) && x.size() <= 64; }

  const GraphState& graph_;
  int budget_ = 64;  // of nodes, which bounds both the time and the recursion
};

}  // namespace

std::optional<Shape> GraphState::known_sizes(const Tensor& sizes) const {
  if (!has_fixed_shape(sizes) || sizes.size() > most_axes) return std::nullopt;
  const auto guard = lock();
  const Unobserved unobserved;
  const auto [values, known] = SizeFollower(*this).follow(sizes);
  return Shape(integers_of(body(where(known == 1, maximum(values, unknown), unknown))));
}

}  // namespace reel::detail
