// Writes reel's nodes as TensorFlow's.
#pragma once

#include <set>

#include "trace/formats/list_types.hpp"
#include "trace/formats/tensorflow/export/builder.hpp"
#include "trace/formats/tensorflow/export/run_order.hpp"
#include "trace/formats/tensorflow/stored_graph.hpp"

namespace reel::detail {

// What the graph and all its functions share.
struct ExportState {
  schema::FunctionDef& new_function(std::string_view role);
  // With the functions that it names, and its op's signature.
  void keep_needs_of(const StoredNode& stored);

  schema::MetaGraphDef& meta;
  bool clear_devices;
  ListTypes lists{};
  std::set<std::string, std::less<>> kept{};  // functions and signatures from files
  std::int64_t draws = 0;
  int flow_depth = 0;  // of the branches and loops around what is being written
  int rule_depth = 0;  // likewise of gradient rules
};

// Adds one to a depth while it lives.
class Deeper {
 public:
  explicit Deeper(int& depth) : depth_(++depth) {}
  Deeper(const Deeper&) = delete;
  Deeper& operator=(const Deeper&) = delete;
  ~Deeper() { --depth_; }

 private:
  int& depth_;
};

// Thrown for a node from a file that TensorFlow could no longer run, and for all that needs one.
struct LeftOut : std::exception {};

// The seeds of TensorFlow's op for a draw from a generator; zeros if it has none.
using Seeds = std::array<std::int64_t, 2>;

class GraphExport;

// One node, as its rule sees it.
struct Exported {
  template <class T>
  const T& attributes() const {
    return node.attributes.as<T>();
  }
  const Tensor& input(std::size_t i) const { return node.inputs[i]; }
  const Tensor& output(std::size_t i = 0) const { return node.outputs[i]; }

  // The rule's op with these attributes for types, as the Builder takes it.
  std::string form(std::string_view types) const { return fmt::format("{} {}", op, types); }

  // Writes what `function` records for tensors like `arguments`; by default, the inputs.
  Refs in_ops(const std::function<Tensors(const Tensors&)>& function) const {
    return in_ops(in, function);
  }
  Refs in_ops(const Refs& arguments, const std::function<Tensors(const Tensors&)>& function) const;

  GraphExport& graph;
  Builder& b;
  const Node& node;
  Refs in;
  std::optional<Seeds> seeds{};  // if input 0 is a generator's key, which TensorFlow has no use for
  std::string_view op{};
};

struct ExportRule {
  constexpr ExportRule(const Primitive& its_primitive, Refs (*its_writer)(const Exported&),
                       std::string_view its_op = {})
      : primitive(&its_primitive), write(its_writer), op(its_op) {}

  template <class Lambda>
    requires std::is_class_v<Lambda>
  constexpr ExportRule(const Primitive& its_primitive, Lambda /*writer*/,
                       std::string_view its_op = {})
      : ExportRule(its_primitive, +[](const Exported& x) { return Refs(Lambda()(x)); }, its_op) {}

  const Primitive* primitive;
  Refs (*write)(const Exported&);
  std::string_view op;  // TensorFlow's, for a writer that serves several
};

std::span<const ExportRule> array_exports();
std::span<const ExportRule> list_exports();
std::span<const ExportRule> math_exports();
std::span<const ExportRule> state_exports();
std::span<const ExportRule> window_exports();

Ref all_axes_of(Builder& b, const Ref& x);

// Lists, for the rules and for loops.
Ref reserved_list(Builder& b, const Ref& size, DType items);
Ref with_item(Builder& b, const Ref& list, const Ref& index, const Ref& item);
Ref item_at(Builder& b, const Ref& list, const Ref& index, const Tensor& like);
Ref constant_list(Builder& b, ListTypes& types, const Tensor& list);

class GraphExport {
 public:
  GraphExport(ExportState& its_state, Builder& builder) : state(its_state), b_(builder) {}

  // All of a graph, under its own names. Throws Unimplemented, listing what has no form. The
  // variables in `restored` come from a checkpoint, so their large initial values are left out.
  void write_graph(const GraphState& graph, const std::unordered_set<const Slot*>& restored);
  // What `roots` need of a body or a scratch graph, whose arguments are bound. If it has effects
  // that always run, what is written next waits for them.
  void write_needed(const GraphState& graph, const std::vector<Endpoint>& roots, bool keeps_names);

  void bind(const Tensor& tensor, Ref ref);
  // These throw LeftOut for what was not written.
  const Ref& ref(const Tensor& tensor) const;
  const schema::NodeDef* definition(const Node& node) const;
  bool has(const Tensor& tensor) const { return refs_.contains(body(tensor).id); }

  ExportState& state;
  std::string_view inherited_device;  // in a function, that of its node
  // For the tensors that come from a generator.
  std::unordered_map<std::uint64_t, Seeds> generators;
  // Variables of eager code that the graph uses, each with its handle and its initializer.
  std::vector<std::pair<Tensor, const schema::NodeDef*>> eager_variables;

 private:
  // What one step has made of its node.
  struct Written {
    std::optional<const schema::NodeDef*> definition;
    std::vector<std::optional<Ref>> outputs;
  };

  Written written_for(const Node& node) const;
  void put_back(const Node& node, const Written& written);
  void write_step(const GraphState& graph, const std::vector<ExportStep>& steps, std::size_t step,
                  const Needs& needs, const std::string& name);
  void write_node(const GraphState& graph, const Node& node, const Needs::OfFlow* needs,
                  const std::string& name);
  Refs translate(const GraphState& graph, const Node& node, const Needs::OfFlow* needs);
  Refs write_with_gradient(const GraphState& graph, const Node& node);
  Refs write_source(const Node& node);
  Refs write_flow(const Node& node, const Flow& flow, const Needs::OfFlow& needs);
  void wait_for_reads(const std::vector<const Slot*>& variables);
  void note_read(const Node& node);

  Builder& b_;
  std::unordered_set<const Slot*> restored_;
  std::unordered_map<std::uint64_t, Ref> refs_;
  std::unordered_map<const Node*, const schema::NodeDef*> written_;
  std::unordered_map<const Slot*, std::vector<const schema::NodeDef*>> reads_;
};

// To TensorFlow, a list and a handle are scalars.
Shape exported_shape(const Tensor& x);

}  // namespace reel::detail
