// What is kept of a graph file.
#pragma once

#include <filesystem>
#include <memory>

#include "io/schema/reel_graph.pb.h"

namespace reel::detail {

struct StoredGraph {
  schema::MetaGraphDef meta;
  bool is_meta = false;               // otherwise only `graph_def` is set
  std::filesystem::path saved_model;  // the folder, if it came from one
};

// A node of a file that did not become reel's own ops.
struct StoredNode {
  schema::NodeDef definition;
  std::shared_ptr<const StoredGraph> file;  // for the functions that it names
  schema::OpDef signature;                  // as far as it is known
  std::vector<int> output_types;
  std::vector<std::string> output_names;  // with no signature, as a function named them
  // Whether its inputs are still what TensorFlow's op takes: no references or tensor arrays.
  bool can_export = true;
};

// The node in "^node", "node:1" or a function's "node:output:1".
inline std::string_view node_in(std::string_view input) {
  if (input.starts_with('^')) input.remove_prefix(1);
  return input.substr(0, input.find(':'));
}

}  // namespace reel::detail
