// What one kind of run computes, with the shapes of its feeds fixed: the form that rewrites work
// on.
#pragma once

#include <climits>
#include <functional>
#include <map>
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
  const Node* node;               // what it came from, for errors
  std::optional<Device> scope{};  // for a step that chooses its device as it runs
};

struct Program {
  static constexpr int no_value = -1;

  // Constants and handles have values. The rest give only their type and shape.
  std::vector<Tensor> values;
  std::vector<Instruction> instructions;
  std::vector<int> feeds;
  std::vector<int> fetches;  // `no_value` for a node that is only run

  bool is_constant(int value) const { return values[value].has_value(); }
  const Body& layout(int value) const { return body(values[value]); }

  int add_value(Tensor value) {
    values.push_back(std::move(value));
    return static_cast<int>(values.size()) - 1;
  }

  // Whether all its inputs and outputs have known shapes, and elements.
  bool has_fixed_sizes(const Instruction& instruction) const;
  // For each value, how often it is an input or a fetch.
  std::vector<int> use_counts() const;
  // For each value, the position of the instruction that gives it, or -1.
  std::vector<int> makers() const;

  bool is_on_gpu(const Instruction& instruction) const;
  // Whether the backend of its device takes it as a link of a chain.
  bool can_fuse(const Instruction& instruction) const;
  // A new value on the device of `beside`.
  int add_symbol(const Spec& spec, int beside);
  // The instruction that gives `value` the shape of `result`.
  Instruction reshaping(int value, int result, const Node* node);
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

// Computes once what is computed twice from the same values.
void merge_duplicates(Program& program);

// Drops instructions whose results are not used and that change no state.
void remove_unused(Program& program);

// Turns splits and sums over no axes into views, which need no step, and batch norms into their
// statistics and elementwise ops, which can be fused.
void expand(Program& program);

// Adds a bias or another product while a product's results are still in registers.
void fuse_products(Program& program);

// Transposes a matrix once if several products would each do so.
void share_transposes(Program& program);

// Applies a ReLU's gradient before that of the max-pooling which follows it.
void mask_before_unpooling(Program& program);

// Gives each value a device, and adds the copies between devices. False if all is on the host.
bool place_on_devices(Program& program, const Request& request);

// The next eight are for GPUs, and so come after `place_on_devices`.

// Moves a constant scale and shift for each channel, as of a frozen batch norm, into the constant
// filter of the 16-bit convolution before them.
void fold_scales(Program& program);

// Moves the bias, the residual and the activation that follow a product or convolution into it.
void fuse_epilogues(Program& program);

// Has cross entropy scale its gradient as it writes that, over the logits.
void scale_cross_entropy(Program& program);

// Lets Adam read a 16-bit gradient as it is.
void absorb_casts(Program& program);

// Has attention write the gradients of a packed projection side by side, with no concatenation.
void pack_attention_gradients(Program& program);

// Takes a variable's new value from a read, and not from the update of a part of it. Both can then
// stay inside a stretch, as a decoder's cache needs.
void read_after_updates(Program& program);

// Turns sums over the leading axes, and batch norm's gradient, into links of chains.
void expose_column_sums(Program& program);

// Has those links of a batch norm work out the mask of the ReLU after it, and not read that.
void recompute_masks(Program& program);

// Moves the host's steps ahead of the GPU kernels that they do not need, so that those form long
// stretches.
void hoist_host_steps(Program& program);

// Joins elementwise ops of one shape, so that what they hand each other stays out of memory.
void fuse_elementwise(Program& program);

// Says in `error` which node it arose at.
void blame(Error& error, const Node& node);

}  // namespace reel::detail
