// A tracer's recording as an ONNX model. Its tensors had shapes, so code may have read a free
// extent as a number, and it cannot be run again to find out. Two checks look for what that leaves
// behind.
#include <cmath>

#include "ops/all.hpp"
#include "ops/named_primitives.hpp"
#include "trace/formats/onnx/export/draft.hpp"
#include "trace/session/session_state.hpp"

namespace reel {
namespace detail::onnx::exporting {
namespace {

// The extent that each free size had in the recording.
using RecordedSizes = std::map<std::string, std::int64_t>;

constexpr std::string_view how_to_size = "take sizes from shape_of, and not from Tensor::shape";

Boundary::Input input_for(const Tracer::Input& given) {
  Boundary::Input input{"", endpoint_of(given.tensor), given.tensor.shape(), given.free_axes};
  for (const auto& [axis, size] : given.free_axes) input.shape.set(axis, unknown);
  return input;
}

RecordedSizes recorded_sizes(const GraphState& graph, const Boundary& boundary) {
  RecordedSizes sizes;
  for (const Boundary::Input& input : boundary.inputs) {
    for (const auto& [axis, size] : input.free_axes) {
      const std::int64_t extent = graph.tensor(input.at).shape()[axis];
      if (sizes.try_emplace(size, extent).first->second != extent) {
        fail("save_onnx: the size \"{}\" was recorded as both {} and {}", size, sizes[size],
             extent);
      }
      if (extent < 2) {
        fail(
            "save_onnx: the size \"{}\" was recorded as {}, which cannot be told from a constant; "
            "record with another, such as 7",
            size, extent);
      }
    }
  }
  return sizes;
}

// Whether a few numbers hold `extent`, or a scalar is its inverse.
bool holds_extent(const Tensor& constant, std::int64_t extent) {
  constexpr std::int64_t most_sizes = 32;
  const bool is_float = is_floating(constant.dtype());
  if (!(is_float || is_integer(constant.dtype())) || constant.size() > (is_float ? 1 : most_sizes))
    return false;
  const Tensor numbers = cast(alias(constant), float64);
  const double rounding = item_size(constant.dtype()) > 2 ? 1e-6 : 1e-2;
  return any((abs(numbers) == extent) | (abs(numbers * extent - 1) < (is_float ? rounding : 0)))
      .item<bool>();
}

void refuse_extents_as_numbers(const GraphState& graph, const Needs& needs,
                               const Boundary* boundary, const RecordedSizes& sizes) {
  const auto is_constant = [&](const Tensor& x) {
    return graph.node(endpoint_of(x).node).inputs.empty() && x.has_value() && !body(x).slot &&
           (boundary == nullptr ||
            std::ranges::count(boundary->inputs, endpoint_of(x), &Boundary::Input::at) == 0);
  };
  for (const int index : needs.nodes) {
    const Node& node = graph.node(index);
    if (const Flow* flow = flow_in(node.attributes)) {
      for (const Flow::Block& block : flow->blocks) {
        const GraphState& inner = graph_of(block);
        refuse_extents_as_numbers(
            inner, inner.needed_by(roots_of(block, needs.flows.at(index).outputs)), nullptr, sizes);
      }
    }
    const bool takes_axes =
        node.attributes.get_if<ReduceAttributes>() != nullptr ||
        is_one_of(*node.primitive, {&transpose_op, &expand_dims_op, &squeeze_op});
    const bool picks_sizes = node.primitive == &slice_op &&
                             graph.node(endpoint_of(node.inputs[0]).node).primitive == &shape_op;
    if (takes_axes || picks_sizes) continue;
    for (const Tensor& input : node.inputs) {
      for (const auto& [size, extent] : is_constant(input) ? sizes : RecordedSizes()) {
        if (!holds_extent(input, extent)) continue;
        fail(
            "save_onnx: node \"{}\" takes the constant {}, which may come from the size \"{}\" of "
            "{}; {}, or if it is chance, record with another size",
            node.name, input, size, extent, how_to_size);
      }
    }
  }
}

// A model may take only multiples of some size, or none past a limit. So one other size must do.
void require_other_sizes(const GraphState& graph, const Boundary& boundary, const Snapshot& values,
                         const std::string& size, std::int64_t extent) {
  std::string complaint;
  for (const std::int64_t other : {extent - 1, extent + 1, extent / 2, extent * 2}) {
    if (other < 2) continue;
    Boundary resized = boundary;
    for (Boundary::Input& input : resized.inputs) {
      for (const auto& [axis, name] : input.free_axes) {
        input.shape.set(axis, name == size ? other : graph.tensor(input.at).shape()[axis]);
      }
    }
    try {
      draft_model(graph, resized, values);
      return;
    } catch (const InvalidArgument& error) {
      complaint = fmt::format("at {}, {}", other, error.what());
    }
  }
  fail("save_onnx: the recording fits only the size \"{}\" of {}: {}; {}", size, extent, complaint,
       how_to_size);
}

}  // namespace
}  // namespace detail::onnx::exporting

void save_onnx(const std::filesystem::path& path, const Tracer& tracer,
               const std::vector<Fetch>& outputs, const OnnxOptions& options) {
  using namespace detail;
  using namespace onnx::exporting;
  const Unobserved unobserved;
  const GraphState& graph = *Access::state(tracer.graph());
  auto guard = graph.lock();
  std::vector<Boundary::Input> recorded;
  std::ranges::transform(tracer.inputs(), std::back_inserter(recorded), input_for);
  Boundary boundary;
  for (const OnnxInput& given : options.inputs) {
    const Endpoint at = place_of(graph, given);
    const auto own = std::ranges::find(recorded, at, &Boundary::Input::at);
    boundary.inputs.push_back(
        own != recorded.end() ? *own : Boundary::Input{"", at, graph.tensor(at).shape()});
    Boundary::describe(boundary.inputs.back(), given);
  }
  boundary.complete(graph, places_of(graph, outputs), options, recorded);
  const RecordedSizes sizes = recorded_sizes(graph, boundary);
  refuse_extents_as_numbers(graph, boundary.needs(graph), &boundary, sizes);
  guard.unlock();

  const Snapshot values(&tracer.session(), graph, boundary.roots());
  Draft draft = draft_model(graph, boundary, values);
  for (const auto& [size, extent] : sizes)
    require_other_sizes(graph, boundary, values, size, extent);
  write_model(path, std::move(draft), options.external_data);
}

}  // namespace reel
