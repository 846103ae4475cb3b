// What all the translators of one import share, and the limits that they keep together.
#pragma once

#include <reel/variable.hpp>

#include "trace/formats/tensorflow/import/dataflow.hpp"
#include "trace/formats/tensorflow/stored_graph.hpp"

namespace reel::detail {

class Translator;

class ImportState : public ImportLimits {
 public:
  ImportState(std::shared_ptr<const StoredGraph> its_file, bool clears_devices);

  // Null if there is none.
  const schema::FunctionDef* function(std::string_view name) const;
  const schema::OpDef* signature(std::string_view type) const;

  // The file's gradient function for a function, or for a `_gradient_op_type`; empty if it has
  // none.
  std::string_view gradient_of_function(std::string_view name) const;
  std::string_view registered_gradient(std::string_view type) const;
  // What a SavedModel's objects tell of a function; null if nothing.
  const schema::Unread::TracedFunction* traced(std::string_view name) const;
  // The file without its nodes, for the gradient rules to keep.
  std::shared_ptr<const StoredGraph> library();

  Dataflow flow_of(const schema::FunctionDef& definition) const;

  // Throws past a limit, which keeps a short file from filling the memory.
  void count_constant(const schema::NodeDef& node);

  std::shared_ptr<const StoredGraph> file;
  bool clear_devices;
  int producer;
  std::map<std::string, Variable, std::less<>> shared_variables;
  std::vector<Variable> variables;
  // The functions that are being inlined, the innermost last.
  std::vector<std::pair<std::string_view, Translator*>> calls;

 private:
  std::map<std::string_view, const schema::FunctionDef*> functions_;
  std::map<std::string_view, const schema::OpDef*> listed_ops_;
  std::map<std::string_view, std::string_view> function_gradients_;
  std::map<std::string_view, std::string_view> registered_gradients_;
  std::map<std::string_view, const schema::Unread::TracedFunction*> traced_;
  std::shared_ptr<const StoredGraph> library_;
  double expanded_bytes_ = 0;
};

}  // namespace reel::detail
