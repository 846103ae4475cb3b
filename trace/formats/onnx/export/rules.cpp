#include "trace/formats/onnx/export/rules.hpp"

#include <numeric>

#include "base/immortal.hpp"

namespace reel::detail::onnx::exporting {
namespace {

struct RuleTable : std::unordered_map<const Primitive*, WriteRule> {
  RuleTable() {
    for (const auto family :
         {arithmetic_exports, array_exports, draw_exports, indexing_exports, layer_exports,
          list_exports, matrix_exports, reduction_exports, special_exports, window_exports}) {
      for (ExportRule& rule : family()) emplace(&rule.primitive, std::move(rule.write));
    }
  }
};

Dims inverse_of(const Dims& order) {
  Dims inverse(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<std::int64_t>(i);
  return inverse;
}

Shape permuted(const Shape& shape, const Dims& order) {
  Shape result;
  for (const std::int64_t axis : order) result.push_back(shape[static_cast<int>(axis)]);
  return result;
}

Dims channels_first_order(int rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

// An elementwise op in the layout of its first transposed operand. A weight follows the others,
// since its transpose costs nothing. Undefined if there is no such operand.
Tensor in_operands_layout(const Site& site) {
  const int rank = site.out().shape.rank();
  const auto is_weight = [](const Tensor& x) { return builder().written(x).is_weight; };
  const bool all_weights = std::ranges::all_of(site.in, is_weight);
  const Tensor* leader = std::ranges::find_if(site.in, [&](const Tensor& x) {
    return x.rank() == rank && !Layout(x).is_plain() && is_weight(x) == all_weights;
  });
  if (leader == site.in.end()) return {};
  const Layout layout(*leader);
  Tensors operands;
  for (const Tensor& x : site.in) {
    if (x.rank() == 0) {
      operands.push_back(x);
      continue;
    }
    std::vector<int> added(rank - x.rank());
    std::iota(added.begin(), added.end(), 0);
    operands.push_back(layout.to_base(added.empty() ? x : expand_dims(x, added)));
  }
  return layout.from_base(
      apply(site.primitive, InputList(operands.begin(), operands.end()), site.attributes));
}

Tensors by_rule(const Site& site) {
  if (site.primitive.is_elementwise || &site.primitive == &cast_op ||
      &site.primitive == &select_op) {
    if (const Tensor fused = fused_form(site); fused.defined()) return {fused};
    if (const Tensor moved = in_operands_layout(site); moved.defined()) return {moved};
  }
  const RuleTable& rules = immortal<RuleTable>();
  if (const auto rule = rules.find(&site.primitive); rule != rules.end()) return rule->second(site);
  if (site.primitive.decompose != nullptr) return site.decomposed();
  return builder().formless(std::string(site.primitive.name), site.in, site.outputs);
}

}  // namespace

Tensors write_call(const Site& site) {
  const auto formless = [&](const Error& error) {
    return builder().formless(fmt::format("{} ({})", site.primitive.name, error.what()), site.in,
                              site.outputs);
  };
  try {
    return by_rule(site);
  } catch (const Unimplemented& error) {
    return formless(error);
  } catch (const InvalidArgument& error) {
    // The call itself is sound, so its rule lacks something, such as a rank.
    return formless(error);
  }
}

NodeRef Builder::record(const Call& call, std::span<const Tensor> outputs) {
  NodeRef made = GraphState::record(call, outputs);
  if (outputs.empty() || outputs[0].has_value()) return made;
  Site site{call.primitive, {}, call.attributes, {}};
  for (const Input& input : call.inputs) site.in.push_back(*input.tensor);
  for (const Tensor& output : outputs) site.outputs.push_back(spec_of(output));
  const Tensors results = write_call(site);
  for (std::size_t i = 0; i < outputs.size(); ++i) bind(outputs[i], results[i]);
  return made;
}

WriteRule same_as(std::string_view op) {
  return [op](const Site& site) { return emit(op, site.in, site.out()); };
}

const Node* maker_of(const Tensor& x, const Primitive& primitive) {
  if (x.has_value()) return nullptr;
  const Node& node = builder().node(endpoint_of(x).node);
  if (node.primitive == &identity_op) return maker_of(node.inputs[0], primitive);
  return node.primitive == &primitive ? &node : nullptr;
}

Tensor as_vector(const Tensor& list) {
  return cast(list.rank() == 1 ? list : reshape(list, {-1}), int64);
}

Layout::Layout(const Tensor& x) : base(x) {
  Written written = builder().written(x);
  if (written.order.empty()) return;
  base = std::move(written.source);
  order = std::move(written.order);
}

int Layout::axis(std::int64_t own) const {
  return static_cast<int>(is_plain() ? own : order[checked_axis(own, base.rank())]);
}

Tensor settled(const Tensor& x) {
  if (Layout(x).is_plain()) return x;
  return builder().symbol_for(
      spec_of(x), {.name = builder().name_of(x), .is_weight = builder().written(x).is_weight});
}

Tensor Layout::to_base(const Tensor& x) const {
  return settled(is_plain() ? x : transpose(x, integers(inverse_of(order))));
}

Spec Layout::to_base(const Spec& spec) const {
  return {spec.dtype, is_plain() ? spec.shape : permuted(spec.shape, inverse_of(order))};
}

Tensor Layout::from_base(const Tensor& x) const {
  return is_plain() ? x : transpose(x, integers(order));
}

Tensor with_channels_first(const Tensor& x) {
  return transpose(x, integers(channels_first_order(known_rank(x, 2))));
}

Spec with_channels_first(const Spec& spec) {
  return {spec.dtype, permuted(spec.shape, channels_first_order(spec.shape.rank()))};
}

Tensor with_channels_last(const Tensor& x) {
  return transpose(x, integers(inverse_of(channels_first_order(x.rank()))));
}

Tensor emit_channels_first(std::string_view op, Tensors inputs, const Spec& output,
                           Settings settings) {
  return with_channels_last(
      emit(op, std::move(inputs), with_channels_first(output), std::move(settings)));
}

}  // namespace reel::detail::onnx::exporting
