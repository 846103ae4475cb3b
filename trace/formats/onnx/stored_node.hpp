// What is kept of a node of an ONNX file that did not become reel's own ops.
#pragma once

#include "io/schema/reel_onnx.pb.h"
#include "trace/graph/foreign.hpp"

namespace reel::detail::onnx {

// Its reel node takes the inputs that are not left out, in order, or one `false` if there are none.
// It has an output for each of the definition's.
struct StoredNode : NodeOfFile {
  NodeProto definition;  // with no reference to a function's attributes
  int opset = 0;         // of its domain
  // False if it owns a subgraph, or a tensor that was left in the file, or if an input is held in
  // another type than the file's.
  bool can_export = true;
};

}  // namespace reel::detail::onnx
