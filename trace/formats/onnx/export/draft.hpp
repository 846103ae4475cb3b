// The steps from a graph to a file, which the three kinds of source share.
#pragma once

#include <reel/onnx.hpp>

#include "trace/formats/onnx/export/builder.hpp"
#include "trace/session/snapshot.hpp"

namespace reel::detail::onnx::exporting {

// Where the model begins and ends in a graph.
struct Boundary {
  struct Input {
    std::string name;
    Endpoint at;
    Shape shape;
    FreeAxes free_axes{};  // counted from the front
  };

  struct Output {
    std::string name;
    Endpoint at;
  };

  // Gives `input` what the caller said of it. Throws if an axis is to be free, and is not.
  static void describe(Input& input, const OnnxInput& given);

  // Adds the outputs, and the tensors that the options fix. Then it adds the placeholders that are
  // needed and are no inputs yet, and the `optional` inputs that are needed.
  void complete(const GraphState& graph, const std::vector<Endpoint>& results,
                const OnnxOptions& options, const std::vector<Input>& optional = {});

  std::vector<Endpoint> roots() const;
  Needs needs(const GraphState& graph) const;

  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::map<Endpoint, Tensor> fixed;
  std::vector<Endpoint> effects;
  bool assumes_finite = false;
};

// Where `outputs` are. Throws for one that is no tensor of the graph.
std::vector<Endpoint> places_of(const GraphState& graph, const std::vector<Fetch>& outputs);

// Where an input of the options is.
Endpoint place_of(const GraphState& graph, const OnnxInput& input);

// Throws Unimplemented, listing all that has no form. Make `values` without the graph's lock.
Draft draft_model(const GraphState& graph, const Boundary& boundary, const Snapshot& values);

// Drops what no output needs, and moves constant work into the initializers and their users.
void tidy(Draft& draft);

// Calls `visit` for each node, with those of subgraphs.
void for_each_node(GraphProto& graph, FunctionRef<void(NodeProto&)> visit);

void write_model(const std::filesystem::path& path, Draft draft, bool external_data);

}  // namespace reel::detail::onnx::exporting
