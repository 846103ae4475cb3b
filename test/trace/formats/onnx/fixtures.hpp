// The cases that make_fixtures.py wrote, and ways to write small models here.
#pragma once

#include <fmt/format.h>

#include <map>

#include "io/schema/reel_onnx.pb.h"
#include "io/text_format.hpp"
#include "support/support.hpp"

namespace reel::test {

using detail::onnx::ModelProto;

struct OnnxCase {
  ModelProto model;
  std::map<std::string, Tensor> feeds;
  std::map<std::string, Tensor> expected;
};

// By their numbers and names.
std::map<std::string, OnnxCase> onnx_cases();

// A model around the text of a graph. `more` are other fields of the model.
inline ModelProto model_of(const std::string& graph, int opset = 21, const std::string& more = "") {
  ModelProto model;
  detail::parse_text(fmt::format("ir_version: 10 opset_import {{ version: {} }} graph {{ {} }} {}",
                                 opset, graph, more),
                     model);
  return model;
}

// An extent below 0 is symbolic.
inline std::string input_text(const std::string& name, const Shape& shape, int type = 1) {
  std::string extents;
  for (const std::int64_t extent : shape) {
    extents +=
        extent < 0 ? "dim { dim_param: 'n' }" : fmt::format("dim {{ dim_value: {} }}", extent);
  }
  return fmt::format(
      "input {{ name: '{}' type {{ tensor_type {{ elem_type: {} shape {{ {} }} }} }} }} ", name,
      type, extents);
}

inline std::string output_text(const std::string& name) {
  return "output { name: '" + name + "' } ";
}

inline std::string node_text(const std::string& type, const Names& inputs,
                             const std::string& output, const std::string& more = "") {
  std::string text =
      fmt::format("node {{ name: 'the {0}' op_type: '{0}' output: '{1}' {2} ", type, output, more);
  for (const std::string& input : inputs) text += "input: '" + input + "' ";
  return text + "} ";
}

inline std::string floats_text(const std::string& name, const Shape& shape,
                               const std::string& data) {
  std::string extents;
  for (const std::int64_t extent : shape) extents += fmt::format("dims: {} ", extent);
  return fmt::format("initializer {{ name: '{}' data_type: 1 {} {} }} ", name, extents, data);
}

// Imports a model into a new graph, under its own names.
inline Model onnx_imported(const ModelProto& model, const SessionOptions& options = {}) {
  const Graph graph;
  const Scope recording = graph.as_default();
  const ImportedGraph brought =
      import_graph(GraphFile::parse(model.SerializeAsString()), {.prefix = ""});
  return {graph, Session(graph, options), brought.saver, brought.signatures};
}

}  // namespace reel::test
