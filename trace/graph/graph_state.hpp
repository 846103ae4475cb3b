// A graph. Its nodes run in the order they were recorded, except where an edit has to move some.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/flow.hpp"
#include "state/context.hpp"

namespace reel::detail {

// Nodes without inputs. A constant's output has a value, and a placeholder's has none.
extern const Primitive constant_op;
extern const Primitive placeholder_op;

// Gives its inputs back.
extern const Primitive identity_n_op;

struct Node {
  const Primitive* primitive;
  KeptAttributes attributes;
  Tensors inputs;  // outputs of earlier nodes
  Tensors outputs;
  std::vector<int> after;  // nodes that run first
  std::string name;
  std::string_view function;  // the op that the user called
  std::string_view device;

  // A Tracer has let go of it. Its number stays taken, by a node that is empty.
  bool is_dropped() const { return name.empty(); }
};

// Nodes by their numbers. They never move, and all that is left of a dropped one is a null pointer.
class NodeList {
 public:
  std::size_t size() const { return nodes_.size(); }
  const Node& operator[](int index) const { return nodes_[index] ? *nodes_[index] : empty_node(); }
  // It must not have been dropped.
  Node& to_change(int index) { return *nodes_[index]; }
  const Node& emplace_back(Node&& node) {
    return *nodes_.emplace_back(std::make_unique<Node>(std::move(node)));
  }
  void drop(int index) { nodes_[index].reset(); }
  void pop_back() { nodes_.pop_back(); }

 private:
  static const Node& empty_node();

  std::vector<std::unique_ptr<Node>> nodes_;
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

// What a run needs of a graph.
struct Needs {
  std::vector<int> nodes;  // in running order
  // For each branch or loop among them, the outputs to compute and the inputs to give it.
  struct OfFlow {
    std::vector<bool> inputs;
    std::vector<bool> outputs;
  };
  std::unordered_map<int, OfFlow> flows;
};

class GraphState : public GraphRecorder, public std::enable_shared_from_this<GraphState> {
 public:
  explicit GraphState(bool live, std::shared_ptr<Registry> registry =
                                     std::make_shared<Registry>(Registry::Owner::graph))
      : live_(live), registry_(std::move(registry)) {}

  bool is_live() const override { return live_; }
  bool is_nested() const override { return false; }
  bool has_control_inputs() const override;
  bool made(const Tensor& tensor) const override;
  bool borrows(const Tensor& /*tensor*/) const override { return false; }
  NodeRef record(const Call& call, std::span<const Tensor> outputs) override;
  std::shared_ptr<const Subgraph> record_subgraph(const ForwardBlock& forward,
                                                  FunctionRef<void(Subgraph&)> fill) override;
  Tensor with_reads_guarded(const Tensor& value) override;
  std::string node_name(int node) const override;
  std::string node_device(int index) const override;
  std::optional<Shape> known_sizes(const Tensor& sizes) const override;
  Tensor as_source(const Tensor& tensor) const override;
  void visit_ancestors(std::span<const Tensor> targets, const CallVisitor& visit) const override;

  // Refuses further nodes. A traced function's graph ends with its call, and a subgraph with its
  // body.
  void close() { closed_ = true; }

  // The context of code that builds this graph.
  Context root_context();

  // Hold this while reading nodes, if another thread may be adding some.
  [[nodiscard]] std::unique_lock<RecursiveMutex> lock() const {
    return std::unique_lock(registry_->mutex);
  }
  Registry& registry() const { return *registry_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& node(int index) const { return nodes_[index]; }
  const Tensor& tensor(Endpoint at) const { return nodes_[at.node].outputs[at.output]; }
  Operation operation(int index) const;
  std::vector<Operation> operations(const std::vector<int>& indices) const;
  std::vector<Operation> operations() const;
  bool owns(const NodeRef& node) const;
  // For an argument that is captured, the tensor from around this graph; else `tensor` itself.
  virtual Tensor origin_of(const Tensor& tensor) const { return tensor; }

  // Where `tensor` is in the graph; nothing for host data that no node has used.
  std::optional<Endpoint> find(const Tensor& tensor) const;
  // Throws for another graph's.
  Endpoint find(const Operation& operation) const;
  // "name:output" or "name". Throws if there is none.
  Endpoint find(std::string_view name) const;
  std::optional<int> node_called(std::string_view name) const;

  // The graph's own tensor for `tensor`: host data and eager handles get a constant node.
  virtual Tensor capture(const Tensor& tensor);

  // A read that stands for the variable itself.
  Tensor read_by_name(const Tensor& handle);
  void let_stand_for_variable(const Tensor& read) { reads_by_name_.insert(endpoint_of(read).node); }

  // Gives a node a name that is already reserved.
  void rename(int index, std::string name);

  // Lets the first output of a node be found by what a file called it, where no node can be.
  void add_spelling(std::string spelling, const std::string& node);
  // That name, or else the node's own.
  std::string_view spelling_of(const Node& node) const;

  // Notes that the value of a node was built into others, so that feeding it, or anything that it
  // is computed from, would be ignored.
  void prevent_feeding(int index);
  void prevent_feeding_only(int index) { unfeedable_.insert(index); }
  bool can_feed(int index) const { return !unfeedable_.contains(index); }

  // The search does not pass tensors for which `is_given`.
  Needs needed_by(const std::vector<Endpoint>& roots, FunctionRef<bool(Endpoint)> is_given) const;
  Needs needed_by(const std::vector<Endpoint>& roots) const;

  // The nodes that run with a function or a body, whether or not their results are used.
  const std::vector<Endpoint>& effects() const { return effects_; }
  // From now on it has none, as in a body from a TensorFlow 1 file.
  void run_effects_on_demand() { effects_on_demand_ = true; }
  bool runs_effects_on_demand() const { return effects_on_demand_; }

  // Drops all that neither `roots` nor the making of state needs, and gives their number.
  std::size_t keep_only(std::vector<int> roots);
  void require_kept(int node) const;
  int dropped() const { return dropped_; }

  // Runs `add`. If that throws, the graph is as it was, with its names and collections.
  void whole_or_nothing(FunctionRef<void()> add);

  // The nodes that take the tensor at `at`, in the order they were recorded.
  std::vector<int> consumers_of(Endpoint at) const;

  // Changes the edges into some nodes, and undoes that if it makes a cycle.
  void edit(const std::vector<int>& nodes, FunctionRef<void(Node&)> change);

 protected:
  // Whether `earlier` is a node of this graph. Throws if it cannot be depended on.
  virtual bool admit_dependency(const Operation& earlier);
  // A node with no inputs and no dependencies.
  void record_source(const Primitive& primitive, const Tensor& output);

 private:
  NodeRef add_node(Node node, std::string_view name);
  // Brought up to date only when it is needed, since most graphs are never searched.
  const std::unordered_map<std::string_view, int>& by_name() const;
  int position(int node) const { return node < std::ssize(positions_) ? positions_[node] : node; }
  // The nodes' places in a running order. Throws if there is none.
  std::vector<int> sorted_positions() const;
  bool comes_after_its_sources(int index) const;
  void forget_dropped();
  // Takes a node's name and outputs out of use.
  void unlink(const Node& node);
  void index_uses_by(int user) const;
  void forget_uses() const;

  bool live_;
  bool closed_ = false;
  int dropped_ = 0;
  bool effects_on_demand_ = false;
  std::shared_ptr<Registry> registry_;
  NodeList nodes_;
  std::vector<int> undropped_;  // among the first `sifted_` nodes
  int sifted_ = 0;
  std::vector<int> positions_;  // of the nodes that there were at the last edit
  std::vector<Endpoint> effects_;
  std::unordered_set<int> reads_by_name_;
  std::unordered_set<int> unfeedable_;
  mutable std::unordered_map<std::string_view, int> by_name_;
  std::map<std::string, std::string, std::less<>> nodes_by_spelling_;
  std::map<std::string, std::string, std::less<>> spellings_;
  mutable int indexed_ = 0;  // the nodes that are in it
  // By node: each output that is used, with a node that takes it.
  mutable std::vector<std::set<std::pair<int, int>>> uses_;
  mutable int uses_indexed_ = 0;                     // likewise made when it is needed
  std::unordered_map<std::uint64_t, int> captured_;  // by the id of the host tensor
};

// The graph of a recorded tensor or operation. Throws if there is none.
std::shared_ptr<GraphState> graph_of(const Operation& operation);

// While it lives, the errors of new nodes tell of `function`, which must be a literal.
class InNameOf {
 public:
  explicit InNameOf(std::string_view function)
      : before_(std::exchange(listeners.composing, function)) {}
  InNameOf(const InNameOf&) = delete;
  InNameOf& operator=(const InNameOf&) = delete;
  ~InNameOf() { listeners.composing = before_; }

 private:
  std::string_view before_;
};

// The graph that this thread records to, which must be one.
inline GraphState& recording_graph() { return static_cast<GraphState&>(*listeners.recorder); }

// The same handle of the same node, in a form whose missing elements nothing will try to read.
Tensor without_value(const Tensor& handle);

// Throws unless `replacement` has the type of `replaced`, and a shape that fits.
void require_replacement(const Tensor& replacement, const Tensor& replaced);

const GraphState& graph_of(const Flow::Block& block);

// What `block` must compute for these outputs of its node.
std::vector<Endpoint> roots_of(const Flow::Block& block, const std::vector<bool>& outputs);

// `outputs` are those that are used. A loop needs the carried values that they depend on, too.
Needs::OfFlow needs_of(const Flow& flow, std::vector<bool> outputs);

}  // namespace reel::detail
