#include "trace/formats/onnx/export/builder.hpp"

#include <fmt/ranges.h>

#include "core/list.hpp"
#include "io/tensor_value.hpp"
#include "ops/all.hpp"
#include "ops/named_primitives.hpp"

namespace reel::detail::onnx::exporting {
namespace {

// Protobuf parses messages 100 deep, and a subgraph lies three below its graph.
constexpr std::size_t most_levels = 30;

// Constants up to this size are compared by their elements, and are not worth an Expand.
constexpr std::int64_t few_elements = 64;

void declare(ValueInfoProto& info, const std::string& name, const Spec& spec, const Nest& nest) {
  info.set_name(name);
  TypeProto& type = *info.mutable_type();
  if (spec.dtype == DType::variant) {
    type.mutable_sequence_type()->mutable_elem_type()->mutable_tensor_type()->set_elem_type(
        file_type(sequence_type(nest)).code);
    return;
  }
  type.mutable_tensor_type()->set_elem_type(file_type(spec.dtype).code);
  if (!spec.shape.has_rank()) return;
  ShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
  for (const std::int64_t extent : spec.shape) {
    ShapeProto::Dimension& axis = *shape.add_dim();
    if (extent != unknown) axis.set_dim_value(extent);
  }
}

// Whether a second such node would give what the first did.
bool can_share(const NodeProto& node) {
  return node.domain().empty() && !node.op_type().starts_with("Random") &&
         node.op_type() != "Multinomial" && node.op_type() != "Bernoulli" &&
         node.op_type() != "Dropout" &&
         std::ranges::none_of(node.attribute(), &AttributeProto::has_g);
}

// `value` with one cell along each axis on which it only repeats.
Tensor without_repeats(const Tensor& value) {
  const Body& all = body(value);
  Shape shape = all.shape;
  for (int axis = 0; axis < all.rank(); ++axis) {
    if (all.strides[axis] == 0) shape.set(axis, 1);
  }
  return share(value, view_of(all, shape, {all.strides}));
}

}  // namespace

Setting::Setting(const char* name, AttributeProto::AttributeType type) {
  proto.set_name(name);
  proto.set_type(type);
}

Setting::Setting(const char* name, std::int64_t number) : Setting(name, AttributeProto::INT) {
  proto.set_i(number);
}

Setting::Setting(const char* name, double number) : Setting(name, AttributeProto::FLOAT) {
  proto.set_f(static_cast<float>(number));
}

Setting::Setting(const char* name, const char* text) : Setting(name, AttributeProto::STRING) {
  proto.set_s(text);
}

Setting::Setting(const char* name, const Dims& numbers) : Setting(name, AttributeProto::INTS) {
  proto.mutable_ints()->Add(numbers.begin(), numbers.end());
}

Setting::Setting(const char* name, GraphProto&& graph) : Setting(name, AttributeProto::GRAPH) {
  *proto.mutable_g() = std::move(graph);
}

Builder::Builder() : GraphState(false), levels_{{draft.model.mutable_graph()}} {}

Tensor Builder::symbol_for(const Spec& spec, Written written) {
  Tensor made = symbol(spec);
  record_source(placeholder_op, made);
  written_[body(made).id] = std::move(written);
  return made;
}

void Builder::bind(const Tensor& output, const Tensor& result) {
  written_[body(output).id] = written(result);
}

Tensor Builder::refined(const Tensor& x, const Shape& shape) {
  if (x.has_value() || x.dtype() == DType::variant) return x;
  require_shape(x, shape, "a tensor");
  const Spec spec{x.dtype(), merged(x.shape(), shape)};
  // Many of ONNX Runtime's kernels refuse empty tensors, and so they need not see some.
  if (spec.shape.is_known() && spec.shape.size() == 0 && x.dtype() != DType::string) {
    return allocate(spec);
  }
  if (spec.shape == x.shape()) return x;
  Tensor made = symbol(spec);
  GraphState::record({identity_op, {x}}, {&made, 1});
  bind(made, x);
  return made;
}

Tensor Builder::weight(const std::string& name, const Tensor& value) {
  const std::string own = reserve(name);
  draft.initializers.emplace(own, value);
  return symbol_for(spec_of(value), {.name = own, .is_weight = true});
}

Written Builder::written(const Tensor& x) const {
  return x.has_value() ? Written{.source = x, .is_weight = true} : written_.at(body(x).id);
}

std::string Builder::constant_name(const Tensor& value) {
  const Body& all = body(value);
  const bool is_small = all.size <= few_elements;
  if (const Tensor part = is_small ? value : without_repeats(value); part.size() < all.size) {
    return name_of(emit("Expand", {part, Sizes(all.shape).tensor()}, spec_of(value)));
  }
  std::string key = describe(value);
  if (is_small && all.dtype != DType::string) {
    const Unobserved unobserved;
    key += bytes_of(in_order(alias(value)));
  } else {
    key += fmt::format("{} {}", all.data, fmt::join(all.strides, " "));
  }
  std::string& name = constants_[key];
  if (name.empty()) draft.initializers.emplace(name = reserve(origin + "/constant"), alias(value));
  return name;
}

std::string Builder::name_of(const Tensor& x) {
  const Written how = written(x);
  if (!how.name.empty()) return how.name;
  if (how.rows.defined()) {
    return name_of(emit("SplitToSequence", {converted(how.rows, sequence_type(how.nest))},
                        list_spec(), {{"keepdims", false}}));
  }
  if (how.order.empty()) return constant_name(how.source);
  return name_of(emit("Transpose", {how.source}, spec_of(x), {{"perm", how.order}}));
}

const std::vector<std::string>* Builder::find_node(const std::string& bytes) const {
  for (const Level& level : levels_) {
    if (const auto found = level.outputs.find(bytes); found != level.outputs.end()) {
      return &found->second;
    }
  }
  return nullptr;
}

Tensors Builder::add(NodeProto node, const Tensors& inputs, const Specs& outputs) {
  const bool is_shared = can_share(node);
  bool is_weight = is_shared;
  for (const Tensor& input : inputs) {
    node.add_input(input.defined() ? name_of(input) : "");
    is_weight = is_weight && (!input.defined() || written(input).is_weight);
  }
  const std::string bytes =
      is_shared ? node.SerializeAsString() + std::to_string(outputs.size()) : "";
  std::vector<std::string> names;
  if (const auto* earlier = is_shared ? find_node(bytes) : nullptr) {
    names = *earlier;
  } else {
    while (node.output_size() < std::ssize(outputs)) node.add_output("new");
    for (std::string& name : *node.mutable_output()) {
      if (!name.empty()) name = reserve(origin + '/' + node.op_type());
      names.push_back(name);
    }
    node.set_name(node.domain() == formless_domain ? origin : names.at(0));
    *levels_.back().graph->add_node() = std::move(node);
    if (is_shared) levels_.back().outputs.emplace(bytes, names);
  }
  Tensors results;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    results.push_back(symbol_for(outputs[i], {.name = names[i], .is_weight = is_weight}));
  }
  return results;
}

Tensors Builder::formless(const std::string& what, const Tensors& inputs, const Specs& outputs) {
  if (outputs.empty()) return {};
  NodeProto node;
  node.set_domain(std::string(formless_domain));
  node.set_op_type(what);
  return add(std::move(node), inputs, outputs);
}

GraphProto Builder::subgraph(FunctionRef<void()> fill) {
  if (levels_.size() > most_levels) {
    fail<Unimplemented>("branches and loops that nest more than {} deep", most_levels);
  }
  GraphProto graph;
  graph.set_name(reserve(origin + "/body"));
  levels_.push_back({&graph});
  const std::unique_ptr<Builder, void (*)(Builder*)> leaving(
      this, [](Builder* self) { self->levels_.pop_back(); });
  fill();
  return graph;
}

Tensor Builder::add_input(const std::string& name, const Spec& spec, const Nest& nest) {
  declare(*levels_.back().graph->add_input(), name, spec, nest);
  return symbol_for(spec, {.name = name, .nest = nest});
}

// An output must come from a node of its own graph, and no two may share a name.
void Builder::add_output(const std::string& name, const Tensor& x, const Shape& shape) {
  const std::string source = name_of(x);
  NodeProto& node = *levels_.back().graph->add_node();
  node.set_op_type("Identity");
  node.add_input(source);
  node.add_output(name);
  declare(*levels_.back().graph->add_output(), name, {x.dtype(), shape}, written(x).nest);
}

}  // namespace reel::detail::onnx::exporting
