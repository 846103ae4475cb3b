// What every import keeps to: its limits, and the care that constants need.
#pragma once

#include "core/recorder.hpp"

namespace reel::detail {

// A fault that no shapes could mend, so it stops the import and is not left to a run.
struct BadGraph : InvalidArgument {
  using InvalidArgument::InvalidArgument;

  bool names_node = false;
};

// The most elements that an import reads or computes with. More are left to the run.
inline constexpr std::int64_t most_constant_elements = 1 << 20;

// Bounds what a file may expand to. While it lives, large constant expressions on this thread are
// left to the run.
class ImportLimits {
 public:
  explicit ImportLimits(std::int64_t nodes_in_file) : nodes_in_file_(nodes_in_file) {}
  ImportLimits(const ImportLimits&) = delete;
  ImportLimits& operator=(const ImportLimits&) = delete;
  ~ImportLimits() { listeners.most_folded = most_folded_before_; }

  // Notes more nodes or outputs.
  void count_nodes(std::int64_t count);

 private:
  friend class Nesting;

  std::int64_t nodes_in_file_;
  std::int64_t nodes_ = 0;
  int depth_ = 0;
  std::int64_t most_folded_before_ = std::exchange(listeners.most_folded, most_constant_elements);
};

// One level of a call, a branch or a loop. They share one limit, as they do the stack.
class Nesting {
 public:
  explicit Nesting(ImportLimits& limits);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --limits_.depth_; }

 private:
  ImportLimits& limits_;
};

// `x` as host data if it has a value, which can then no longer be fed; else as it is.
Tensor folded_input(const Tensor& x);

}  // namespace reel::detail
