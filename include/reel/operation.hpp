#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <reel/detail/node_ref.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

class Variable;

/// An argument of a node that is not a tensor.
using Attribute = std::variant<bool, std::int64_t, double, DType, std::vector<std::int64_t>>;

/// A node of a graph, to look at or to run for its effect, such as a training step. In eager code
/// the effect has already happened, and the Operation is empty.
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

  // The members below throw for an empty operation.

  /// What it computes, such as "MatMul". It is TensorFlow's name, where that has the op.
  std::string type() const;
  /// The device that it was recorded for, such as "/job:worker/device:GPU:0"; empty for any.
  std::string device() const;
  /// Its strides, axis and the like, by name.
  std::map<std::string, Attribute> attributes() const;
  /// The tensors that it takes. A node that reads or updates a variable takes its handle, which can
  /// be fetched and fed but not computed with.
  std::vector<Tensor> inputs() const;
  /// The nodes that it runs after.
  std::vector<Operation> control_inputs() const;
  /// The tensors that it gives. Those of a branch or loop start with its results; a `while_loop`
  /// has its condition in front.
  std::vector<Tensor> outputs() const;
  /// The variable that it gives the handle of, reads or updates; otherwise an undefined one.
  Variable variable() const;
  /// The nodes of each of its branches, or of its loop body.
  std::vector<std::vector<Operation>> bodies() const;

  /// Makes input `index` another tensor of its type and shape. A cycle is refused.
  void replace_input(std::size_t index, const Tensor& replacement) const;
  /// Makes it run after `earlier`. A cycle is refused.
  void add_control_input(const Operation& earlier) const;

  /// Whether both are the same node, or both empty.
  bool operator==(const Operation& other) const;

 private:
  friend struct detail::Access;

  detail::NodeRef node_;
};

/// The nodes that take `tensor`, in the order they were recorded.
std::vector<Operation> consumers(const Tensor& tensor);

/// Makes the consumers of `original` take `replacement`, but for those that it is computed by.
void reroute(const Tensor& original, const Tensor& replacement);

/// One operation that runs all of `operations`, each once.
Operation group(const std::vector<Operation>& operations, std::string_view name = "group_deps");

}  // namespace reel
#pragma GCC visibility pop
