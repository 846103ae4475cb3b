#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {

class Recorder;

// A node of a graph. The link is weak because graphs hold their own tensors.
struct NodeRef {
  std::weak_ptr<Recorder> graph;
  int index = -1;
};

}  // namespace detail

/// A node of a graph that is run for its effect, such as a training step. In eager code the effect
/// has already happened, and the Operation is empty.
class Operation {
 public:
  /// An empty operation. Running it does nothing.
  Operation() = default;
  /// The node that computes `tensor`; empty if it was not recorded.
  Operation(const Tensor& tensor);

  /// Whether there is a node.
  bool defined() const { return node_.index >= 0; }
  /// The node's name, such as "init"; empty if there is no node.
  std::string name() const;

 private:
  friend struct detail::Access;

  detail::NodeRef node_;
};

/// One operation that runs all of `operations`, each once.
Operation group(const std::vector<Operation>& operations, std::string_view name = "group_deps");

}  // namespace reel
#pragma GCC visibility pop
