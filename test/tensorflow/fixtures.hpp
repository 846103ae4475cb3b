// The files that make_fixtures.py wrote with TensorFlow.
#pragma once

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

// Imports a file into a new graph, under its own names.
Model imported(const GraphFile& file, const SessionOptions& options = {});

// Exports `graph` and imports it again. If REEL_EXPORTS names a folder, the file and the case are
// left there for run_exports.py.
Model exported_and_imported(const Graph& graph, const Case& example);

}  // namespace reel::test
