// What one kind of run computes, with the shapes of its feeds fixed: the form that rewrites work
// on.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

using ValueList = SmallVector<int, 4>;

struct Instruction {
  const Primitive* primitive;
  KeptAttributes attributes;
  ValueList inputs;
  ValueList outputs;
  const Node* node;  // what it came from, for errors
};

struct Program {
  static constexpr int no_value = -1;

  // Constants and handles have values. The rest give only their type and shape.
  std::vector<Tensor> values;
  std::vector<Instruction> instructions;
  std::vector<int> feeds;
  std::vector<int> fetches;  // `no_value` for a node that is only run

  bool is_constant(int value) const { return values[value].has_value(); }
};

struct Request {
  struct Fed {
    Endpoint target;
    Shape shape;
  };

  // A value or a handle that is the same on every run.
  struct Bound {
    Endpoint target;
    Tensor value;
  };

  std::vector<Endpoint> fetches;
  std::vector<Fed> feeds;
  bool optimize = true;
  // The handle to use in place of one of the graph's.
  std::function<Tensor(const Tensor&)> resolve_handle;
  std::vector<Bound> bound{};
};

// Takes the nodes that the request needs, works out their shapes, and folds constants.
Program lower(const GraphState& graph, const Request& request);

// Computes once what is computed twice from the same values.
void merge_duplicates(Program& program);

// Drops instructions whose results are not used and that change no state.
void remove_unused(Program& program);

// Says in `error` which node it arose at.
void blame(Error& error, const Node& node);

}  // namespace reel::detail
