// The files that make_fixtures.py wrote with TensorFlow, and ways to write small ones here.
#pragma once

#include <fmt/format.h>

#include <map>

#include "support/support.hpp"

namespace reel::test {

using NamedTensors = std::map<std::string, Tensor>;

inline std::filesystem::path fixture(const std::string& name) {
  return std::filesystem::path(REEL_FIXTURES) / name;
}

// Feeds and results, by the names of nodes.
struct Case {
  NamedTensors feeds;
  NamedTensors expected;
  double tolerance = 2e-4;

  static Case read(const std::string& name);

  Feeds feed_list() const;

  // Runs everything at once, and compares.
  void check(const Session& session) const;
};

inline constexpr char float_type[] = "type: DT_FLOAT";

inline GraphFile file_of(const std::vector<NodeDefinition>& nodes) {
  GraphFile file;
  for (const NodeDefinition& node : nodes) file.set_node(node);
  return file;
}

inline NodeDefinition float_input(const std::string& name) {
  return {name, "Placeholder", {}, "", {{"dtype", float_type}}};
}

inline NodeDefinition float_constant(const std::string& name, const std::string& value) {
  return {
      name,
      "Const",
      {},
      "",
      {{"dtype", float_type}, {"value", "tensor { dtype: DT_FLOAT float_val: " + value + " }"}}};
}

inline std::string shape_text(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) text += fmt::format("dim {{ size: {} }} ", extent);
  return text;
}

inline NodeDefinition listed_constant(const std::string& name, const std::string& type,
                                      const Shape& shape, const std::string& values) {
  const std::string value = fmt::format("tensor {{ dtype: {} tensor_shape {{ {} }} {} }}", type,
                                        shape_text(shape), values);
  return {name, "Const", {}, "", {{"dtype", "type: " + type}, {"value", value}}};
}

inline NodeDefinition typed_node(const std::string& name, const std::string& op,
                                 const std::string& type, const Shape& shape) {
  return {name,
          op,
          {},
          "",
          {{"dtype", "type: " + type}, {"shape", "shape { " + shape_text(shape) + "}"}}};
}

inline const Saver& present(const std::optional<Saver>& saver) {
  if (!saver) throw NotFound("there is no saver");
  return *saver;
}

// Imports a file into a new graph, under its own names.
Model imported(const GraphFile& file, const SessionOptions& options = {});

// Exports `graph` and imports it again. If REEL_EXPORTS names a folder, the file and the case are
// left there for run_exports.py.
Model exported_and_imported(const Graph& graph, const Case& example);

}  // namespace reel::test
