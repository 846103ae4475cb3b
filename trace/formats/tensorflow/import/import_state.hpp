// What all the translators of one import share, and the limits that they keep together.
#pragma once

#include <reel/variable.hpp>

#include "trace/formats/tensorflow/import/dataflow.hpp"
#include "trace/formats/tensorflow/stored_graph.hpp"

namespace reel::detail {

class Translator;

class ImportState {
 public:
  // While it lives, large constant expressions on this thread are left to the run.
  ImportState(std::shared_ptr<const StoredGraph> its_file, bool clears_devices);
  ImportState(const ImportState&) = delete;
  ImportState& operator=(const ImportState&) = delete;
  ~ImportState();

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

  // These throw past their limits, which keep a short file from filling the memory.
  void count_nodes(std::int64_t count);
  void count_constant(const schema::NodeDef& node);

  std::shared_ptr<const StoredGraph> file;
  bool clear_devices;
  int producer;
  std::map<std::string, Variable, std::less<>> shared_variables;
  std::vector<Variable> variables;
  // The functions that are being inlined, the innermost last.
  std::vector<std::pair<std::string_view, Translator*>> calls;

 private:
  friend class Nesting;

  std::map<std::string_view, const schema::FunctionDef*> functions_;
  std::map<std::string_view, const schema::OpDef*> listed_ops_;
  std::map<std::string_view, std::string_view> function_gradients_;
  std::map<std::string_view, std::string_view> registered_gradients_;
  std::map<std::string_view, const schema::Unread::TracedFunction*> traced_;
  std::shared_ptr<const StoredGraph> library_;
  std::int64_t nodes_ = 0;
  double expanded_bytes_ = 0;
  int depth_ = 0;
  std::int64_t most_folded_before_;
};

// One level of a call, a branch or a loop. They share one limit, as they do the stack.
class Nesting {
 public:
  explicit Nesting(ImportState& state);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --state_.depth_; }

 private:
  ImportState& state_;
};

}  // namespace reel::detail
