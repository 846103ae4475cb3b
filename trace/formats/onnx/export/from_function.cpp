// A traced function as an ONNX model. It is recorded again, on arguments with unknown extents.
#include <reel/borrow.hpp>
#include <reel/strings.hpp>

#include "ops/all.hpp"
#include "state/generator.hpp"
#include "state/stored_results.hpp"
#include "state/variable.hpp"
#include "trace/formats/onnx/export/draft.hpp"
#include "trace/plan/plan.hpp"

namespace reel::detail::onnx::exporting {
namespace {

struct FunctionGraph {
  // `shapes` has one for each example. Its draws start from one seed, so that two can be compared.
  FunctionGraph(const FlatFunction& function, const std::vector<Tensor>& examples,
                const std::vector<Shape>& shapes) {
    const Scope draws = private_generator(0);
    Context context = derived_context();
    context.recorder = graph.get();
    context.graph = graph;
    context.control_inputs.clear();
    const Scope scope = open_scope(std::move(context));
    std::vector<Tensor> arguments(examples.size());
    for (std::size_t i = 0; i < examples.size(); ++i) {
      if (!examples[i].defined()) continue;
      arguments[i] = symbol({examples[i].dtype(), shapes[i]});
      graph->record({placeholder_op, InputList(), {}, "argument"}, {&arguments[i], 1});
      inputs.push_back(endpoint_of(arguments[i]));
    }
    const StoredResults stored;
    for (const Tensor& result : function(arguments)) {
      if (result.defined()) outputs.push_back(endpoint_of(graph->capture(result)));
    }
    stored.check();
  }

  std::vector<Tensor> run(const std::vector<Tensor>& examples, const Snapshot& values) const {
    Request request;
    request.fetches = outputs;
    request.optimize = false;
    std::vector<Tensor> feeds;
    for (const Tensor& example : examples) {
      if (!example.defined()) continue;
      request.feeds.push_back({inputs[feeds.size()], example.shape(), example.device()});
      feeds.push_back(example);
    }
    // Nothing is kept for borrowed memory. Else two runs would leave the weights packed, at twice
    // their size.
    for (const int index : graph->needed_by(outputs).nodes) {
      const Node& node = graph->node(index);
      const Variable variable =
          node.primitive == &constant_op ? variable_of(node.outputs[0]) : Variable();
      if (!variable.defined()) continue;
      const Tensor value = values.value_of(variable);
      if (value.device() != cpu() || !is_floating(value.dtype())) continue;
      request.feeds.push_back({{index, 0}, value.shape()});
      feeds.push_back(borrow_strided(elements_of(value), value.dtype(), value.shape(),
                                     std::make_shared<Tensor>(value)));
    }
    std::vector<Tensor> results(outputs.size());
    Plan(*graph, request).run(feeds, results);
    return results;
  }

  std::shared_ptr<GraphState> graph = std::make_shared<GraphState>(false);
  std::vector<Endpoint> inputs;
  std::vector<Endpoint> outputs;
};

std::vector<Shape> shapes_of(const std::vector<Tensor>& tensors) {
  std::vector<Shape> shapes;
  shapes.reserve(tensors.size());
  for (const Tensor& x : tensors) shapes.push_back(x.defined() ? x.shape() : Shape());
  return shapes;
}

// An example that hides less: an extent of 1 broadcasts, and zeros stay zeros whatever scales them.
Tensor telling(Tensor example, const Shape& free) {
  if (!example.defined()) return example;
  for (int axis = 0; axis < free.rank(); ++axis) {
    if (free[axis] == unknown && example.shape()[axis] == 1)
      example = concat({example, example}, axis);
  }
  if (!is_floating(example.dtype()) || any(example != 0).item<bool>()) return example;
  return reshape(linspace(0.25, 0.75, example.size(), example.dtype()), example.shape());
}

bool agree(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.dtype() == DType::variant || a.size() == 0) return true;
  if (a.dtype() == DType::string) return strings_of(a) == strings_of(b);
  const Tensor other = b.to(a.device());
  if (!is_floating(a.dtype())) return all(a == other).item<bool>();
  const Tensor allowed =
      max(where(isfinite(a), abs(a), 0)) * (item_size(a.dtype()) > 2 ? 1e-4 : 3e-2);
  return all((a == other) | (isnan(a) & isnan(other)) | (abs(a - other) <= allowed)).item<bool>();
}

constexpr std::string_view advice =
    "a free extent reads as -1 in Tensor::shape, so take sizes from shape_of";

// Records with free extents, and says in an error that those may be why.
template <class Action>
auto with_free_extents(const Action& action) {
  try {
    return action();
  } catch (const InvalidArgument& error) {
    fail("save_onnx: with free axes, {}; {}", error.what(), advice);
  }
}

}  // namespace
}  // namespace reel::detail::onnx::exporting

void reel::detail::save_function_as_onnx(const std::filesystem::path& path,
                                         const FlatFunction& function,
                                         const std::vector<Tensor>& examples,
                                         const OnnxOptions& options) {
  using namespace onnx::exporting;
  if (listeners.recorder != nullptr) {
    fail<FailedPrecondition>(
        "save_onnx: a traced function is saved only in eager code; under a Tracer or a graph, open "
        "`Store().as_default()` first");
  }
  if (!options.fixed.empty() || std::ranges::any_of(options.inputs, [](const OnnxInput& input) {
        return input.tensor || input.shape;
      })) {
    fail(
        "save_onnx: a function has no tensors to fix or to choose; its examples give its inputs "
        "and their shapes");
  }
  const HiddenFromTapes hidden;
  Boundary boundary;
  std::vector<Shape> shapes = shapes_of(examples);
  for (std::size_t i = 0; i < examples.size(); ++i) {
    if (!examples[i].defined()) continue;
    const std::size_t k = boundary.inputs.size();
    const OnnxInput given =
        k < options.inputs.size() ? options.inputs[k] : OnnxInput{fmt::format("input_{}", k)};
    for (const auto& [axis, size] : given.free_axes) shapes[i].set(axis, unknown);
    Boundary::describe(boundary.inputs.emplace_back(Boundary::Input{"", {}, shapes[i]}), given);
  }
  if (options.inputs.size() > boundary.inputs.size()) {
    fail("save_onnx: the options have {} inputs, and the function takes {} tensors",
         options.inputs.size(), boundary.inputs.size());
  }

  // The first recording may make variables, which need the extents.
  const bool has_free_axes = shapes != shapes_of(examples);
  std::vector<Tensor> samples = examples;
  for (std::size_t i = 0; has_free_axes && i < samples.size(); ++i)
    samples[i] = telling(samples[i], shapes[i]);
  const FunctionGraph sized(function, samples, shapes_of(samples));
  const FunctionGraph free =
      has_free_axes ? with_free_extents([&] { return FunctionGraph(function, samples, shapes); })
                    : sized;

  OnnxOptions named = options;
  for (std::size_t i = named.output_names.size(); i < free.outputs.size(); ++i)
    named.output_names.push_back(fmt::format("output_{}", i));
  for (std::size_t k = 0; k < free.inputs.size(); ++k) boundary.inputs[k].at = free.inputs[k];
  boundary.effects = free.graph->effects();
  boundary.complete(*free.graph, free.outputs, named);
  const Snapshot values(nullptr, *free.graph, boundary.roots());
  Draft draft = draft_model(*free.graph, boundary, values);
  if (has_free_axes) {
    const std::vector<Tensor> wanted = sized.run(samples, values);
    if (!std::ranges::equal(wanted, with_free_extents([&] { return free.run(samples, values); }),
                            agree)) {
      fail("save_onnx: with free axes, the function gives other results for the examples; {}",
           advice);
    }
  }
  const Unobserved unobserved;
  write_model(path, std::move(draft), options.external_data);
}
