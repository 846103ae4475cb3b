#include "trace/formats/onnx/export/walk.hpp"

#include "autodiff/recompute.hpp"
#include "ops/state.hpp"
#include "state/variable.hpp"
#include "trace/formats/onnx/export/lists.hpp"
#include "trace/graph/gradient_override.hpp"

namespace reel::detail::onnx::exporting {
namespace {

// Its results are its first inputs, as far as a model that only runs can tell.
bool passes_inputs_on(const Node& node) {
  return has_own_gradient(node) ||
         is_one_of(*node.primitive, {&identity_op, &identity_n_op, &contiguous_op,
                                     &stop_gradient_op, &transfer_op, &barrier_op, &recompute_op,
                                     &with_default_op, &ensure_shape_op, &check_op, &assert_op});
}

bool is_list(const Tensor& x) { return x.dtype() == DType::variant; }

// A size that is taken from a partly known shape may be known, and is then a constant.
Tensor as_known_size(const Primitive& primitive, const Tensor& x) {
  if (x.has_value() || x.dtype() != int64 || x.rank() > 1 ||
      !is_one_of(primitive, {&shape_op, &slice_op, &gather_op, &prod_op})) {
    return x;
  }
  const std::optional<Shape> sizes = builder().known_sizes(x);
  return sizes && sizes->is_known() ? reshape(Sizes(*sizes).tensor(), x.shape()) : x;
}

}  // namespace

Tensor Walk::operator[](Endpoint at) const {
  const auto given = given_.find(at);
  return given != given_.end() ? given->second : results_.at(at.node)[at.output];
}

void Walk::run(const std::vector<Endpoint>& roots) {
  const Needs needs = graph_.needed_by(roots, [&](Endpoint at) { return given_.contains(at); });
  for (const Endpoint root : roots) ++uses_[root];
  for (const int index : needs.nodes) {
    const Node& node = graph_.node(index);
    for (const Tensor& input : node.inputs) ++uses_[endpoint_of(input)];
    if (node.primitive == &list_stack_op && node.inputs.size() == 1)
      stacked_.insert(endpoint_of(node.inputs[0]));
  }
  const std::string outer_origin = builder().origin;
  for (const int index : needs.nodes) {
    const Node& node = graph_.node(index);
    if (node.inputs.empty() && given_.contains({index, 0})) continue;
    builder().origin = node.name;
    const auto flow = needs.flows.find(index);
    Tensors results = with_errors_named(fmt::format("node \"{}\"", node.name), [&] {
      Tensors made = results_of(node, flow == needs.flows.end() ? nullptr : &flow->second);
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        if (!made[i].defined()) continue;
        made[i] = builder().refined(as_known_size(*node.primitive, made[i]),
                                    lasting_shape(node.outputs[i]));
      }
      return made;
    });
    results_.emplace(index, std::move(results));
  }
  builder().origin = outer_origin;
}

Tensors Walk::from_source(const Node& node) {
  if (node.outputs.empty()) return {};
  const Tensor& output = node.outputs[0];
  const Slot* slot = body(output).slot.get();
  if (slot == nullptr) {
    return {is_list(output) ? constant_list(output, around_.lists.nest_of(output)) : alias(output)};
  }
  const Variable variable = variable_of(output);
  if (!variable.defined() || is_list(output)) {
    return builder().formless(fmt::format("the state \"{}\"", slot->name), {}, {spec_of(output)});
  }
  Tensor& weight = around_.weights[slot];
  if (!weight.defined()) {
    const std::string name(node.primitive == &constant_op ? slot->name : graph_.spelling_of(node));
    weight = builder().weight(name, alias(around_.values.value_of(variable)));
  }
  return {weight};
}

Tensors Walk::on_state(const Node& node, const Site& site) {
  if (node.primitive == &read_variable_op) return {site[0]};
  if (node.primitive == &is_initialized_op) return {tensor(true)};
  if (node.primitive == &assign_add_op && !variable_of(node.inputs[0]).defined()) {
    Written key = builder().written(random_key(site.out()));
    key.is_fresh_key = uses_[endpoint_of(node.outputs[0])] == 1;
    return {builder().symbol_for(site.out(), key)};
  }
  const std::string what(node.primitive->name);
  if (node.primitive->effect == Effect::writes) builder().refused.try_emplace(what, node.name);
  return builder().formless(what, {}, site.outputs);
}

Tensors Walk::from_file(const Node& node, const Site& site) {
  if (const auto* foreign = node.attributes.get_if<ForeignAttributes>()) {
    const std::optional<Tensors> kept = write_stored(foreign->stored.get(), site);
    return kept ? *kept : builder().formless(foreign->type, {}, site.outputs);
  }
  const LateOp& late = *site.as<LateAttributes>().op;
  if (const std::optional<Trial> trial = try_late(late, site.inputs())) {
    around_.lists.add(*trial->graph);
    Walk inside(*trial->graph, around_);
    for (std::size_t i = 0; i < site.in.size(); ++i) {
      if (!site[i].has_value()) inside.give(endpoint_of(trial->stand_ins[i]), site[i]);
    }
    std::vector<Endpoint> roots;
    for (const Tensor& result : trial->results) roots.push_back(endpoint_of(result));
    std::ranges::copy(trial->graph->effects(), std::back_inserter(roots));
    inside.run(roots);
    Tensors results;
    for (const Tensor& result : trial->results) results.push_back(inside[result]);
    return results;
  }
  if (node.primitive->effect != Effect::none) return on_state(node, site);
  const std::optional<Tensors> kept = write_stored(late.stored.get(), site);
  return kept ? *kept
              : builder().formless("an imported op whose ranks or axes are not known", site.in,
                                   site.outputs);
}

Tensors Walk::results_of(const Node& node, const Needs::OfFlow* needs) {
  if (node.inputs.empty()) return from_source(node);
  if (needs != nullptr) return write_flow(*this, node, *needs);
  Site site{*node.primitive, {}, node.attributes, {}};
  for (const Tensor& input : node.inputs) site.in.push_back((*this)[input]);
  for (const Tensor& output : node.outputs)
    site.outputs.push_back({output.dtype(), lasting_shape(output)});

  if (passes_inputs_on(node)) return site.in;
  const Effect effect = node.primitive->effect;
  const bool takes_state =
      std::ranges::any_of(node.inputs, [](const Tensor& x) { return body(x).slot != nullptr; });
  if (node.primitive == &foreign_op ||
      (node.attributes.get_if<LateAttributes>() != nullptr && !takes_state)) {
    return from_file(node, site);
  }
  if (effect != Effect::none) return on_state(node, site);
  if (!node.primitive->reads_only_shapes &&
      (std::ranges::any_of(node.inputs, is_list) || std::ranges::any_of(node.outputs, is_list))) {
    if (is_list(node.outputs[0])) site.nest = around_.lists.nest_of(node.outputs[0]);
    return write_call(site);
  }
  return apply_all({*node.primitive, site.inputs(), node.attributes});
}

}  // namespace reel::detail::onnx::exporting
