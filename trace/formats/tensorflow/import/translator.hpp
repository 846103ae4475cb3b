// Records the nodes of a graph or function in a file as reel's own.
#pragma once

#include <array>

#include "trace/formats/choices_and_loops.hpp"
#include "trace/formats/tensorflow/import/import_state.hpp"
#include "trace/graph/gradient_override.hpp"

namespace reel::detail {

class Translator {
 public:
  // Names go under the current name scope.
  Translator(ImportState& state, Dataflow& flow);

  // For the graph itself, whose nodes keep their names. `replaced` gives tensors to use for edges.
  void translate_graph(std::map<Edge, Value> replaced);

  // Inlines a function of the file.
  Values call(const schema::FunctionName& function, const Values& arguments);

  // The new name of a node of the graph; empty if it has none, as inside a branch or loop.
  const std::string& name_of(int vertex) const { return names_[vertex]; }
  const Values& values_of(int vertex) const { return made_[vertex].values; }

 private:
  struct Made {
    Values values;
    Operation done;  // set if something may have to wait for it
    Tensor token;    // stands for `done` outside its branch
  };

  // The node that a finished branch belongs to.
  struct ClosedBranch {
    std::shared_ptr<const Subgraph> graph;
    std::unordered_map<std::uint64_t, Tensor> lists;  // by the id of the tensor in them
  };

  // The vertices of a unit with two branches.
  struct Choice {
    Edge predicate;
    std::array<std::vector<int>, 2> sides{};  // false, then true
    std::vector<int> joins{};
  };

  struct Stack {
    Tensor list;
    Value top;  // like all its items
  };

  // translator.cpp
  Context context_for(const schema::NodeDef& node) const;
  void translate(int region, const std::vector<int>& members);
  void translate_vertex(int index);
  Values inputs_of(int index);
  std::vector<Operation> dependencies_of(int index);
  Values by_rule_or_fallback(int index, const Values& inputs, const KnownOp& known);
  Values follow_rule(int index, const Op& op, const KnownOp& known);
  Values pass_on(int index, const Op& op);
  Value make_variable(int index, const Op& op);
  void replace_outputs(int index);
  void join_values(int index);
  void seal(int index, int first_new, bool has_dependencies);

  // fallbacks.cpp
  std::shared_ptr<StoredNode> stored_node(int index, const Values& inputs) const;
  int guessed_type(int index, int output) const;
  Values foreign(int index, const Values& inputs, std::string reason) const;
  Values late(int index, const Values& inputs, const KnownOp& known,
              const std::exception_ptr& error) const;

  // regions.cpp
  Value value_at(Edge edge);
  Tensor visible(const Tensor& tensor);
  std::optional<Operation> wait_for(int source);
  Tensor token_after(int source);
  Value finished_value(Edge edge);
  std::vector<int> stacks_around(const Unit& unit) const;
  Choice parts_of_choice(const Unit& unit) const;
  void translate_choice(const Unit& unit);
  std::vector<int> condition_of(const Unit& unit) const;
  void translate_loop(const Unit& unit);
  Values use_stack(int index, const Op& op);
  void expose_loose_end(int index);

  // functions.cpp
  Values translate_call(const Op& op);
  Values translate_case(const Op& op, const Values& arguments, int first, int last);
  Values translate_while(const Op& op, const Values& arguments);

  // gradients.cpp
  void override_gradient(int index, const Values& inputs);
  Tensor bound_object(int object) const;
  BackwardRule registered_rule(std::string_view function, const Op& op, Tensors& operands) const;

  // printing.cpp
  Values print_or_format(int index, const Op& op) const;

  ImportState& state_;
  Dataflow& flow_;
  std::string prefix_;
  std::vector<Made> made_;
  std::vector<std::string> names_;
  std::map<Edge, Value> replaced_;
  std::map<int, std::string> assets_;  // the paths that some vertices stand for
  std::map<int, Stack> stacks_;        // by the vertex that makes them
  std::unordered_map<const Recorder*, ClosedBranch> closed_;
};

}  // namespace reel::detail
