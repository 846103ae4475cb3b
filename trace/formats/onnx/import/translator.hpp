// Records the nodes of an ONNX graph, subgraph or function as reel's own.
#pragma once

#include <unordered_map>

#include <reel/variable.hpp>

#include "trace/formats/onnx/import/order.hpp"
#include "trace/formats/onnx/import/rule.hpp"

namespace reel::detail::onnx {

// What all the graphs of one import share.
struct Import : ImportLimits {
  explicit Import(std::shared_ptr<const StoredModel> its_model);

  // A variable if it is a weight, and else a constant. `name` is reserved for its node.
  Value initializer(const TensorProto& stored, const std::function<std::string()>& name);

  std::shared_ptr<const StoredModel> model;
  Functions functions;
  std::unordered_set<const TensorProto*> trainable;
  std::string prefix;
  std::map<const TensorProto*, Variable> made;  // since a loop's body may be recorded again
  std::map<std::string, Variable> variables;    // by their keys in a checkpoint
};

// The version of each domain.
using Opsets = std::map<std::string, int, std::less<>>;
Opsets opsets_in(const google::protobuf::RepeatedPtrField<OpsetProto>& listed);

// It holds the values of one scope. A subgraph also sees those of the scopes around it.
class Translator {
 public:
  Translator(Import& import, const Opsets& opsets, const Translator* outer = nullptr)
      : import_(import), opsets_(opsets), outer_(outer) {}

  // Each takes what `translate` needs to know of a scope.
  void declare(const google::protobuf::RepeatedPtrField<ValueInfoProto>& values);
  void define(const std::string& name, Value value);
  bool defines(const std::string& name) const { return values_.contains(name); }
  Value value_of(const std::string& name) const;

  // One for each output that the node lists, which is undefined if it has no name.
  Values translate(const NodeProto& node);

 private:
  // translator.cpp
  Values by_rule_or_fallback(const Op& op, const KnownOp& known);
  void translate_all(const Nodes& nodes);
  Values call(const FunctionProto& function, const Op& op);
  Values inline_graph(const GraphProto& graph, const Values& arguments) const;

  // fallbacks.cpp
  Values foreign(const Op& op, const KnownOp* known, std::string reason) const;
  Values late(const Op& op, const KnownOp& known) const;
  Values expected_outputs(const Op& op, std::string_view types, Specs& specs) const;

  // flow.cpp
  Values translate_flow(const Op& op) const;
  Values translate_if(const Op& op) const;
  Values translate_loop(const Op& op) const;
  Values translate_scan(const Op& op, const Values& inputs) const;
  Values translate_batched_scan(const Op& op) const;
  Values translate_map(const Op& op) const;

  Import& import_;
  const Opsets& opsets_;
  const Translator* outer_;
  std::unordered_map<std::string, Value> values_;
  std::unordered_map<std::string_view, const TypeProto*> declared_;
};

}  // namespace reel::detail::onnx
