#pragma once

#include <memory>

#pragma GCC visibility push(default)
namespace reel::detail {

class GraphRecorder;

// A node of a graph. The link is weak because graphs hold their own tensors.
struct NodeRef {
  std::weak_ptr<GraphRecorder> graph;
  int index = -1;
};

}  // namespace reel::detail
#pragma GCC visibility pop
