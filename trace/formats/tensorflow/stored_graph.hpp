// What is kept of a graph file.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/fork.hpp"
#include "io/schema/reel_graph.pb.h"
#include "trace/graph/foreign.hpp"

namespace reel::detail {

namespace onnx {
class StoredModel;
}

// A graph's nodes by name, made when it is first needed. A copy starts empty.
class NodeIndex {
 public:
  NodeIndex() = default;
  NodeIndex(const NodeIndex& /*other*/) {}
  NodeIndex& operator=(const NodeIndex& other);
  ~NodeIndex() = default;

  // Null if there is none.
  const schema::NodeDef* find(const schema::GraphDef& graph, std::string_view name) const;
  // These change the graph too. The first replaces the node of that name, or adds it.
  void set(schema::GraphDef& graph, schema::NodeDef node);
  void remove(schema::GraphDef& graph, const schema::NodeDef& node);

 private:
  mutable Mutex mutex_;  // copies of a GraphFile share it
  mutable std::unordered_map<std::string, const schema::NodeDef*> nodes_;
};

struct StoredGraph {
  schema::MetaGraphDef meta;
  bool is_meta = false;               // otherwise only `graph_def` is set
  std::filesystem::path path;         // as it was given to `load`
  std::filesystem::path saved_model;  // the folder, if it came from one
  NodeIndex index;
  std::shared_ptr<const onnx::StoredModel> onnx;  // for an ONNX file, in place of all else
};

// The collection of the op that a SavedModel runs once it is loaded.
inline constexpr char main_op_key[] = "saved_model_main_op";

// That of the initializers of the eager variables whose values are only in the graph.
inline constexpr char captured_values_key[] = "reel_captured_values";

// What a saver has for `keep_checkpoint_every_n_hours` if it keeps none for good.
inline constexpr float never_hours = 10000;

// Two attributes that only reel heeds. This one marks a call that stands for a custom gradient: it
// gives its first inputs back, and ZerosLike in its gradient function means no gradient.
inline constexpr char custom_gradient_mark[] = "_reel_custom_gradient";
// This one marks a StopGradient that only keeps TensorFlow from passing those zeros on.
inline constexpr char only_zeros_mark[] = "_reel_only_zeros";

// A node of a file that did not become reel's own ops.
struct StoredNode : NodeOfFile {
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
