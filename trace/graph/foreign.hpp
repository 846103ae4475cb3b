// Nodes for the ops of a file that reel cannot run. They can be looked at, fed and exported.
#pragma once

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// What is kept of a node of a file. Only the importer and the exporter of its format know more.
struct NodeOfFile {
  virtual ~NodeOfFile() = default;
};

struct ForeignAttributes {
  std::string type;
  std::string reason;  // if reel has the op, but not in this form
  Specs outputs;
  std::shared_ptr<const NodeOfFile> stored;
  bool operator==(const ForeignAttributes& other) const { return stored == other.stored; }
};

extern const Primitive foreign_op;

// Throws Unimplemented, naming each such op among what a run needs.
void require_runnable(const GraphState& graph, const Needs& needs);

}  // namespace reel::detail
