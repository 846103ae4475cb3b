// reel's lists do not say what they hold, and those of files must. So that is worked out from all
// uses.
#pragma once

#include "trace/graph/graph_state.hpp"

namespace reel::detail {

// What a list holds in the end, and in how many lists that lies, counting itself.
struct Nest {
  DType items = float32;
  int depth = 1;
};

class ListTypes {
 public:
  // With all its branches and loops.
  void add(const GraphState& graph);

  // float32 for a list that nothing is put in or taken from.
  DType of(const Tensor& list);
  Nest nest_of(const Tensor& list);

 private:
  // Lists that flow into one another.
  struct Kind {
    int same_as;
    std::optional<DType> items{};
    int inner = -1;  // the kind of its items, if those are lists
  };

  int kind_of(const Tensor& list);
  int representative(int kind);
  void unify(int a, int b);
  void unify(const Tensor& a, const Tensor& b);
  void holds(const Tensor& list, const Tensor& item);
  void add_constant(const Tensor& list);
  void add_node(const Node& node);
  void add_flow(const Node& node, const Flow& flow);

  std::vector<Kind> kinds_;
  std::unordered_map<std::uint64_t, int> by_id_;
};

}  // namespace reel::detail
