// Calls a graph's nodes again, on the builder's tensors. Shapes are worked out anew on the way, so
// they follow the inputs of the file and not those of the recording.
#pragma once

#include "trace/formats/onnx/export/rules.hpp"
#include "trace/graph/late.hpp"
#include "trace/session/snapshot.hpp"

namespace reel::detail::onnx::exporting {

// What the walks through a graph and all its bodies share.
struct Surroundings {
  const Snapshot& values;
  ListTypes lists{};
  std::unordered_map<const Slot*, Tensor> weights{};
};

class Walk {
 public:
  Walk(const GraphState& graph, Surroundings& around) : graph_(graph), around_(around) {}

  // What `at` comes from is not needed for its sake.
  void give(Endpoint at, Tensor x) { given_[at] = std::move(x); }
  void run(const std::vector<Endpoint>& roots);

  Tensor operator[](Endpoint at) const;
  Tensor operator[](const Tensor& recorded) const { return (*this)[endpoint_of(recorded)]; }

  Surroundings& around() const { return around_; }
  // Whether a node stacks this list, so that its items must have one shape.
  bool is_stacked(const Tensor& list) const { return stacked_.contains(endpoint_of(list)); }

 private:
  Tensors results_of(const Node& node, const Needs::OfFlow* needs);
  Tensors from_source(const Node& node);
  Tensors on_state(const Node& node, const Site& site);
  Tensors from_file(const Node& node, const Site& site);

  const GraphState& graph_;
  Surroundings& around_;
  std::map<Endpoint, Tensor> given_;
  std::unordered_map<int, Tensors> results_;
  std::map<Endpoint, int> uses_;
  std::set<Endpoint> stacked_;
};

// An If or a Loop. The results that are not needed are undefined.
Tensors write_flow(const Walk& outer, const Node& node, const Needs::OfFlow& needs);

// A node of an ONNX file as it was. Nothing if it is of another format, or means something else in
// the opset that is written.
std::optional<Tensors> write_stored(const NodeOfFile* kept, const Site& site);

}  // namespace reel::detail::onnx::exporting
