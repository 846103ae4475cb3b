// What one kind of run computes, with the shapes of its feeds fixed: the form that rewrites work
// on.
#pragma once

#include <climits>
#include <functional>
#include <map>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

using ValueList = SmallVector<int, 4>;
using ArrayList = SmallVector<const Array*, 8>;

struct Instruction {
  const Primitive* primitive;
  KeptAttributes attributes;
  ValueList inputs;
  ValueList outputs;
  const Node* node;               // what it came from, for errors
  std::optional<Device> scope{};  // for a step that chooses its device as it runs
};

struct Program {
  static constexpr int no_value = -1;

  // Constants and handles have values. The rest give only their type and shape.
  std::vector<Tensor> values;
  std::vector<Instruction> instructions;
  std::vector<int> feeds;
  std::vector<int> fetches;                  // `no_value` for a node that is only run
  std::unordered_map<int, int> originals;    // by a constant's copy on a GPU
  std::map<std::string_view, int> rewrites;  // how often each rule was used

  bool is_constant(int value) const { return values[value].has_value(); }
  const Body& layout(int value) const { return body(values[value]); }
  ArrayList layouts(const ValueList& listed) const;
  // The value itself, unless it is the copy of a constant.
  int original_of(int value) const;

  int add_value(Tensor value) {
    values.push_back(std::move(value));
    return static_cast<int>(values.size()) - 1;
  }

  // Whether all its inputs and outputs have known shapes, and elements.
  bool has_fixed_sizes(const Instruction& instruction) const;
  // For each value, how often it is an input or a fetch.
  std::vector<int> use_counts() const;
  std::unordered_set<const Slot*> written_slots() const;

  bool is_on_gpu(const Instruction& instruction) const;
  // Whether the backend of its device takes it as a link of a chain.
  bool can_fuse(const Instruction& instruction) const;
};

// By node, a symbol of the shape that its result will likely have, or the likely result itself.
using Guesses = std::map<const Node*, Tensor>;

struct Request {
  struct Fed {
    Endpoint target;
    Shape shape;
    Device device{};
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
  bool fuse = true;  // if it optimizes
  Guesses guesses{};
  std::optional<Device> device{};  // for nodes that name none
  int most_gpus = INT_MAX;         // nodes that name another count as naming none
  bool is_block = false;           // of a branch or a loop, so its results stay inside a run
};

// Takes the nodes that the request needs, works out their shapes, and folds constants.
Program lower(const GraphState& graph, const Request& request);

// Where the result of `instruction` lies in its first input, if it is a view of that. The inputs
// have the strides of a run.
std::optional<Placement> placement_of(const Instruction& instruction, Inputs inputs,
                                      const Shape& result);

// Moves the host's steps ahead of the GPU kernels that they do not need, so that those form long
// segments.
void hoist_host_steps(Program& program);

// Says in `error` which node it arose at.
void blame(Error& error, const Node& node);

}  // namespace reel::detail
