#pragma once

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <reel/operation.hpp>
#include <reel/scope.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

namespace detail {
class GraphState;
}

/// Recorded ops, with their variables' names and collections. Copies are the same graph. Tensors do
/// not keep their graph alive; sessions do.
///
///     Graph graph;
///     auto recording = graph.as_default();
///     Tensor x = placeholder(float32, {unknown}, "x");
///     Tensor y = sum(x);
///     Session(graph).run(y, {{x, tensor({1.f, 2.f})}});   // 3
class Graph {
 public:
  /// An empty graph.
  Graph();

  /// While the result lives, this thread's ops are recorded here instead of being run. Ops on
  /// nothing but host data still run at once, and leave no node unless a node uses their result.
  Scope as_default() const;

  /// The tensor called `name`, such as "net/y:0". An unknown name is NotFound.
  Tensor tensor(std::string_view name) const;
  /// The node called `name`, such as "init". An unknown name is NotFound.
  Operation operation(std::string_view name) const;
  /// The number of nodes.
  std::size_t size() const;
  /// The nodes, in the order they were recorded.
  std::vector<Operation> operations() const;

  /// From now on, adding or editing anything is a FailedPrecondition. Sessions still run it.
  void finalize() const;

  /// Whether both are the same graph.
  bool operator==(const Graph& other) const = default;

 private:
  friend struct detail::Access;

  explicit Graph(std::shared_ptr<detail::GraphState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::GraphState> state_;
};

/// A line for each node, with its inputs, attributes, types and shapes. Small constants are shown
/// where they are used, and the bodies of branches and loops are indented.
std::string to_string(const Graph& graph);

/// Writes `to_string(graph)`.
std::ostream& operator<<(std::ostream& stream, const Graph& graph);

/// This thread's default graph, which a Tracer has too.
std::optional<Graph> default_graph();

/// An input of the default graph, to be fed on each run that needs it.
Tensor placeholder(DType dtype, const Shape& shape = Shape::any(),
                   std::string_view name = "Placeholder");

/// An input that is `value` unless it is fed.
Tensor placeholder_with_default(const Tensor& value, const Shape& shape,
                                std::string_view name = "PlaceholderWithDefault");

/// `value` as a node of the default graph, so that it can be fed, found by name, and differentiated
/// against. In eager code, `value` itself.
Tensor constant(const Tensor& value, std::string_view name = "Const");

}  // namespace reel
#pragma GCC visibility pop
