#include "trace/formats/onnx/export/draft.hpp"

#include <fmt/ranges.h>

#include <reel/runtime.hpp>

#include "trace/formats/onnx/export/walk.hpp"
#include "trace/graph/fetches.hpp"

namespace reel::detail::onnx::exporting {
namespace {

// Ops on larger constants are left to the runtime, so that the file holds no weight twice.
class FewFolded {
 public:
  FewFolded() = default;
  FewFolded(const FewFolded&) = delete;
  FewFolded& operator=(const FewFolded&) = delete;
  ~FewFolded() { listeners.most_folded = before_; }

 private:
  std::int64_t before_ = std::exchange(listeners.most_folded, 1 << 12);
};

std::string name_in_file(const GraphState& graph, Endpoint at) {
  const Node& node = graph.node(at.node);
  return at.output == 0 ? std::string(graph.spelling_of(node))
                        : fmt::format("{}:{}", node.name, at.output);
}

// An extent with no name of the caller's is called after its tensor and axis.
void name_extents(Draft& draft, ValueInfoProto& info, const FreeAxes& names) {
  if (!info.type().has_tensor_type()) return;
  TypeProto::OfTensor& type = *info.mutable_type()->mutable_tensor_type();
  if (!type.has_shape()) {
    draft.warnings.push_back(
        fmt::format("the rank of \"{}\" is not known, which ONNX's checker demands", info.name()));
  }
  for (int axis = 0; axis < type.shape().dim_size(); ++axis) {
    if (type.shape().dim(axis).has_dim_value()) continue;
    type.mutable_shape()->mutable_dim(axis)->set_dim_param(
        names.contains(axis) ? names.at(axis) : fmt::format("{}_{}", info.name(), axis));
  }
}

void require_forms(Builder& b) {
  for_each_node(*b.draft.model.mutable_graph(), [&](const NodeProto& node) {
    if (node.domain() == formless_domain) b.refused.try_emplace(node.op_type(), node.name());
  });
  std::vector<std::string> listed;
  listed.reserve(b.refused.size());
  for (const auto& [what, node] : b.refused)
    listed.push_back(fmt::format("{} (node \"{}\")", what, node));
  if (!listed.empty()) {
    fail<Unimplemented>("cannot export, since ONNX has no form of: {}", fmt::join(listed, ", "));
  }
}

void write_graph(Builder& b, const GraphState& graph, const Boundary& boundary,
                 const Snapshot& values) {
  const auto claim = [&](const auto& end) {
    if (end.name.empty() || b.reserve(end.name) != end.name) {
      fail("save_onnx: each input and output needs a name of its own, and \"{}\" is not", end.name);
    }
  };
  std::ranges::for_each(boundary.inputs, claim);
  std::ranges::for_each(boundary.outputs, claim);

  Surroundings around{values};
  around.lists.add(graph);
  Walk walk(graph, around);
  for (const auto& [at, value] : boundary.fixed) walk.give(at, alias(value));
  for (const Boundary::Input& input : boundary.inputs) {
    const Tensor& recorded = graph.tensor(input.at);
    const Nest nest = recorded.dtype() == DType::variant ? around.lists.nest_of(recorded) : Nest();
    const Tensor x = b.add_input(input.name, {recorded.dtype(), input.shape}, nest);
    walk.give(input.at, b.refined(x, input.shape));
  }
  walk.run(boundary.roots());
  for (const Boundary::Output& output : boundary.outputs) {
    b.origin = output.name;
    b.add_output(output.name, walk[output.at], walk[output.at].shape());
  }
}

}  // namespace

void Boundary::describe(Input& input, const OnnxInput& given) {
  input.name = given.name;
  if (given.shape) {
    if (!given.shape->compatible_with(input.shape)) {
      fail("save_onnx: the input \"{}\" has shape {}, not {}", input.name, input.shape,
           *given.shape);
    }
    input.shape = merged(input.shape, *given.shape);
  }
  for (const auto& [axis, size] : given.free_axes) {
    if (!input.shape.has_rank())
      fail("save_onnx: to have free axes, the input \"{}\" needs a shape", input.name);
    if (input.shape[axis] != unknown) {
      fail(
          "save_onnx: axis {} of the input \"{}\" was recorded with the extent {}; make it free in "
          "the placeholder's shape, or in the call of Tracer::input",
          axis, input.name, input.shape[axis]);
    }
    input.free_axes[checked_axis(axis, input.shape.rank())] = size;
  }
}

void Boundary::complete(const GraphState& graph, const std::vector<Endpoint>& results,
                        const OnnxOptions& options, const std::vector<Input>& optional) {
  if (results.empty()) fail("save_onnx: needs at least one output");
  if (options.output_names.size() > results.size()) {
    fail("save_onnx: there are {} names for {} outputs", options.output_names.size(),
         results.size());
  }
  assumes_finite = options.assume_finite;
  for (const auto& [target, value] : options.fixed) {
    const Endpoint at = locate_tensor(graph, target, "fix");
    fixed[at] = fitted(alias(value), graph.tensor(at));
  }
  for (const Endpoint at : results) outputs.push_back({"", at});

  UniqueNames names;
  std::set<Endpoint> given;
  for (const auto& [at, value] : fixed) given.insert(at);
  for (const Input& input : inputs) {
    if (!given.insert(input.at).second)
      fail("save_onnx: the input \"{}\" is given twice, or is fixed", input.name);
    names.reserve(input.name);
  }
  for (const std::string& name : options.output_names) names.reserve(name);
  for (const int index : needs(graph).nodes) {
    const Node& node = graph.node(index);
    if (!node.inputs.empty() || node.outputs.empty() || given.contains({index, 0})) continue;
    const Tensor& source = node.outputs[0];
    const auto listed = std::ranges::find(optional, Endpoint{index, 0}, &Input::at);
    if (listed == optional.end() && (source.has_value() || body(source).slot)) continue;
    inputs.push_back(listed != optional.end() ? *listed : Input{"", {index, 0}, source.shape()});
    inputs.back().name = names.reserve(name_in_file(graph, {index, 0}));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].name = i < options.output_names.size()
                          ? options.output_names[i]
                          : names.reserve(name_in_file(graph, results[i]));
  }
}

std::vector<Endpoint> Boundary::roots() const {
  std::vector<Endpoint> all = effects;
  for (const Output& output : outputs) all.push_back(output.at);
  return all;
}

Needs Boundary::needs(const GraphState& graph) const {
  return graph.needed_by(roots(), [&](Endpoint at) {
    return fixed.contains(at) || std::ranges::count(inputs, at, &Input::at) != 0;
  });
}

std::vector<Endpoint> places_of(const GraphState& graph, const std::vector<Fetch>& outputs) {
  std::vector<Endpoint> places;
  for (const Fetch& output : outputs) {
    const std::optional<Endpoint> at = locate(graph, output);
    if (!at || as_output(graph, *at).output == Endpoint::whole_node) {
      fail("save_onnx: output {} is not a tensor of the graph", places.size());
    }
    places.push_back(as_output(graph, *at));
  }
  return places;
}

Endpoint place_of(const GraphState& graph, const OnnxInput& input) {
  const Fetch fetch = input.tensor.value_or(input.name);
  const std::optional<Endpoint> at = locate(graph, fetch);
  const bool is_node =
      at && at->output == Endpoint::whole_node && !graph.node(at->node).outputs.empty();
  return is_node ? as_output(graph, *at) : locate_tensor(graph, fetch, "make an input of");
}

Draft draft_model(const GraphState& graph, const Boundary& boundary, const Snapshot& values) {
  const Unobserved unobserved;
  const auto b = std::make_shared<Builder>();
  b->assumes_finite = boundary.assumes_finite;
  {
    const auto guard = graph.lock();
    const Scope recording = open_scope(b->root_context());
    const FewFolded limit;
    write_graph(*b, graph, boundary, values);
  }
  Draft& draft = b->draft;
  tidy(draft);
  require_forms(*b);
  if (!b->narrowed.empty()) {
    draft.warnings.push_back(
        fmt::format("these ops work in float32, since ONNX Runtime lacks them in float64: {}",
                    fmt::join(b->narrowed, ", ")));
  }

  GraphProto& main = *draft.model.mutable_graph();
  main.set_name("main");
  for (int i = 0; i < main.input_size(); ++i)
    name_extents(draft, *main.mutable_input(i), boundary.inputs[i].free_axes);
  for (ValueInfoProto& output : *main.mutable_output()) name_extents(draft, output, {});
  draft.model.set_ir_version(format_version);
  draft.model.set_producer_name("reel");
  draft.model.set_producer_version(std::string(version()));
  OpsetProto& standard = *draft.model.add_opset_import();
  standard.set_domain("");
  standard.set_version(opset);
  return std::move(draft);
}

}  // namespace reel::detail::onnx::exporting
