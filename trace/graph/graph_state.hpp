// A graph: nodes in the order they were recorded, which is an order in which they can run.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/recorder.hpp"
#include "state/context.hpp"

namespace reel::detail {

// Nodes without inputs. A constant's output has a value, and a placeholder's has none.
extern const Primitive constant_op;
extern const Primitive placeholder_op;

struct Node {
  const Primitive* primitive;
  KeptAttributes attributes;
  Tensors inputs;  // outputs of earlier nodes
  Tensors outputs;
  std::vector<int> after;  // nodes that run first
  std::string name;
  std::string_view function;  // the op that the user called
};

// An output of a node, or the node itself.
struct Endpoint {
  static constexpr int whole_node = -1;

  int node;
  int output = whole_node;

  auto operator<=>(const Endpoint&) const = default;
};

inline Endpoint endpoint_of(const Tensor& recorded) {
  return {body(recorded).node.index, body(recorded).output};
}

class GraphState final : public Recorder, public std::enable_shared_from_this<GraphState> {
 public:
  explicit GraphState(bool live) : live_(live) {}

  bool is_live() const override { return live_; }
  bool made(const Tensor& tensor) const override;
  NodeRef record(const Call& call, std::span<const Tensor> outputs,
                 std::span<const Operation> after = {}) override;
  std::string node_name(int node) const override;
  std::optional<Shape> known_sizes(const Tensor& sizes) const override;
  Tensor as_source(const Tensor& tensor) const override;
  void visit_ancestors(
      std::span<const Tensor> targets,
      const std::function<void(const Call&, std::span<const Tensor>)>& visit) const override;

  // Refuses further nodes. A traced function's graph ends with its call.
  void close() { closed_ = true; }

  // The context of code that builds this graph.
  Context root_context();

  // Hold this while reading nodes, if another thread may be adding some.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() const {
    return std::unique_lock(registry_->mutex);
  }
  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& node(int index) const { return nodes_[index]; }
  const Tensor& tensor(Endpoint at) const { return nodes_[at.node].outputs[at.output]; }

  // Where `tensor` is in the graph; nothing for host data that no node has used.
  std::optional<Endpoint> find(const Tensor& tensor) const;
  // Throws for another graph's.
  Endpoint find(const Operation& operation) const;
  // "name:output" or "name". Throws if there is none.
  Endpoint find(std::string_view name) const;

  // The graph's own tensor for `tensor`: host data and eager handles get a constant node.
  Tensor capture(const Tensor& tensor);

  // A read that stands for the variable itself.
  Tensor read_by_name(const Tensor& handle);

  // The nodes that `roots` need, ascending. The search does not pass tensors for which `is_given`.
  std::vector<int> needed_by(std::vector<int> roots,
                             const std::function<bool(Endpoint)>& is_given) const;

 private:
  bool owns(const NodeRef& node) const;

  bool live_;
  bool closed_ = false;
  std::shared_ptr<Registry> registry_ = std::make_shared<Registry>(Registry::Owner::graph);
  std::deque<Node> nodes_;
  std::unordered_set<int> reads_by_name_;
  std::unordered_map<std::string_view, int> by_name_;
  std::unordered_map<std::uint64_t, int> captured_;  // by the id of the host tensor
};

}  // namespace reel::detail
