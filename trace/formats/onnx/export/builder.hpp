// Turns the ops that a thread calls into ONNX's nodes. It is a recorder, so a rule can mix reel's
// ops with ONNX's own, and a graph, so that shapes and sizes are followed through both.
#pragma once

#include <map>
#include <set>

#include "trace/formats/list_types.hpp"
#include "trace/formats/onnx/types.hpp"
#include "trace/formats/unique_names.hpp"

namespace reel::detail::onnx::exporting {

// The first with Gelu. It came with version 9 of the format.
inline constexpr int opset = 20;
inline constexpr int format_version = 9;

// The domain of a node that stands for what cannot be exported. Its type says what that is. Only
// those that an output turns out to need are an error.
inline constexpr std::string_view formless_domain = "reel.formless";

// An attribute of a node.
struct Setting {
  Setting(const char* name, std::int64_t number);
  Setting(const char* name, int number) : Setting(name, std::int64_t{number}) {}
  Setting(const char* name, bool flag) : Setting(name, flag ? 1 : 0) {}
  Setting(const char* name, double number);
  Setting(const char* name, const char* text);
  Setting(const char* name, DType dtype) : Setting(name, file_type(dtype).code) {}
  Setting(const char* name, const Dims& numbers);
  Setting(const char* name, GraphProto&& graph);

  AttributeProto proto;

 private:
  Setting(const char* name, AttributeProto::AttributeType type);
};

using Settings = std::vector<Setting>;

// What stands for a tensor in the file. A transpose and a list of rows get a node only when one
// takes them as they are.
struct Written {
  std::string name{};
  Tensor source{};  // without a name, it is this tensor with its axes in `order`, if there is one
  Dims order{};
  Tensor rows{};  // or else the list of these rows
  Nest nest{};    // of a list
  bool is_weight = false;
  bool is_fresh_key = false;  // a generator made it for just one draw
};

// A model whose initializers are still tensors.
struct Draft {
  ModelProto model;
  std::map<std::string, Tensor> initializers;
  std::vector<std::string> warnings;  // for when it is written
};

class Builder final : public GraphState {
 public:
  Builder();

  // Writes the call by its rule. It is defined with the table of rules.
  NodeRef record(const Call& call, std::span<const Tensor> outputs) override;

  // A new tensor with no value.
  Tensor symbol_for(const Spec& spec, Written written);
  // `x`, of which `shape` is known too.
  Tensor refined(const Tensor& x, const Shape& shape);
  Tensor weight(const std::string& name, const Tensor& value);
  Written written(const Tensor& x) const;
  std::string name_of(const Tensor& x);
  std::string reserve(const std::string& name) { return names_.reserve(name); }

  // Gives `node` its inputs and outputs, and adds it, unless the same is there already. An
  // undefined input is left out, and so is an output that `node` has with no name.
  Tensors add(NodeProto node, const Tensors& inputs, const Specs& outputs);
  // Results that stand for those of an op that has no form.
  Tensors formless(const std::string& what, const Tensors& inputs, const Specs& outputs);

  // The graph of the nodes that `fill` adds.
  GraphProto subgraph(FunctionRef<void()> fill);
  // These declare them in the innermost graph, and the name of an output must be reserved.
  Tensor add_input(const std::string& name, const Spec& spec, const Nest& nest = {});
  void add_output(const std::string& name, const Tensor& x, const Shape& shape);

  Draft draft;
  bool assumes_finite = false;
  std::string origin;  // the name of the node that is being written
  // Effects that have no form, each with the first node that has it.
  std::map<std::string, std::string> refused;
  std::set<std::string> narrowed;  // ops that compute float64 in float32

 private:
  struct Level {
    GraphProto* graph;
    std::unordered_map<std::string, std::vector<std::string>> outputs{};  // by their nodes' bytes
  };

  void bind(const Tensor& output, const Tensor& result);
  std::string constant_name(const Tensor& value);
  const std::vector<std::string>* find_node(const std::string& bytes) const;

  std::vector<Level> levels_;
  std::unordered_map<std::uint64_t, Written> written_;
  std::unordered_map<std::string, std::string> constants_;  // by their elements or their places
  UniqueNames names_;
};

// The one that this thread records to.
inline Builder& builder() { return static_cast<Builder&>(*listeners.recorder); }

inline Spec spec_of(const Tensor& x) { return {x.dtype(), x.shape()}; }

// Adds one of ONNX's ops. For a type that ONNX Runtime lacks, it works in another.
Tensors emit_all(std::string_view op, Tensors inputs, Specs outputs, Settings settings = {});
inline Tensor emit(std::string_view op, Tensors inputs, const Spec& output,
                   Settings settings = {}) {
  return emit_all(op, std::move(inputs), {output}, std::move(settings))[0];
}

// ONNX's Cast, which does not saturate.
Tensor converted(const Tensor& x, DType dtype);

// The type in which a sequence keeps the items of such a list.
DType sequence_type(const Nest& nest);

}  // namespace reel::detail::onnx::exporting
