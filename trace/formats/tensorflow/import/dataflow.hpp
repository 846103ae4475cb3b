// The nodes of a graph or function in a file, with their edges, and with the branches and loops
// that TensorFlow 1 spells with Switch, Merge, Enter and Exit.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "trace/formats/tensorflow/signatures.hpp"

namespace reel::detail {

struct Edge {
  int vertex;
  int output;
  auto operator<=>(const Edge&) const = default;
};

struct Vertex {
  enum class Role : std::uint8_t {
    plain,
    argument,
    enter,
    loop_merge,
    loop_switch,
    exiting,  // on the way from a loop's Switch to its Exit
    branch_switch,
    join,    // the Merge of two branches
    tangle,  // its inputs come from branches that do not nest
  };

  const schema::NodeDef* node;
  std::vector<Edge> inputs{};
  std::vector<int> controls{};
  Role role = Role::plain;
  int region = 0;
  int inner = -1;  // the loop that it enters, or the first of the branches that it starts or joins

  int outputs_used = 0;
  bool is_control_input = false;
  int first_consumer = -1;  // that takes an output of it as input 0

  bool follows_effect = false;  // it or something before it updates or checks
  int origin = -1;              // the variable or stack that output 0 stands for
  bool is_reference = false;    // to that variable, so that it can be updated
  bool is_initializer = false;
  bool changes_shape = false;  // of a variable
  bool dropped = false;

  std::string_view type() const { return node->op(); }
  // The vertices of its controls and its inputs.
  std::vector<int> sources() const;
};

// The whole graph, a loop, or a branch. The branch for false comes just before that for true.
struct Region {
  enum class Kind : std::uint8_t { root, loop, if_false, if_true };

  Kind kind = Kind::root;
  int parent = -1;
  int depth = 0;
  Edge predicate{-1, 0};  // or the LoopCond
};

// Something to translate in one go.
struct Unit {
  int region = -1;  // a loop, or the first of two branches; or -1 for one plain vertex
  std::vector<int> members;
};

// The signature of an op or function, or null if it is not known.
using SignatureLookup = std::function<const schema::OpDef*(std::string_view type)>;

class Dataflow {
 public:
  // These throw if a name is repeated or missing, or if there is a cycle that is no loop.
  explicit Dataflow(const schema::GraphDef& graph);
  Dataflow(const schema::FunctionDef& function, SignatureLookup signatures);

  int size() const { return static_cast<int>(vertices.size()); }
  // -1 if there is none.
  int find(std::string_view name) const;
  // What an input of a node names.
  Edge edge_for(std::string_view input);

  // Where the value on an edge may be used.
  int region_of(Edge edge) const;
  bool encloses(int outer, int inner) const;
  // Past nodes of these types, to their first inputs.
  Edge source_of(Edge edge, std::string_view types) const;

  // The units of `members`, which all lie in `region`, in an order in which they can run. Where the
  // edges allow, a variable's reads come before its updates.
  std::vector<Unit> schedule(int region, const std::vector<int>& members) const;

  std::vector<Vertex> vertices;  // a function's arguments come first
  std::vector<Region> regions{Region()};
  std::vector<int> order;  // each after its inputs, but for those from the pass before

  // For an op of no known signature, the outputs that a function names: "components:0".
  std::map<int, std::vector<std::string>> named_outputs;

 private:
  void add_vertex(const schema::NodeDef& node);
  void connect();
  void sort();
  [[noreturn]] void refuse_cycle(const std::vector<int>& waiting) const;
  void find_regions();
  void place(int index);
  void place_merge(Vertex& vertex);
  void place_switch(Vertex& vertex);
  int deepest(Vertex& vertex) const;
  int depth_inside(int region) const;
  int add_region(Region::Kind kind, int parent, Edge predicate);
  void find_state();
  void find_effects();

  std::deque<schema::NodeDef> arguments_;
  std::unordered_map<std::string_view, int> by_name_;
  SignatureLookup signatures_;  // only in a function
  std::map<std::string_view, int> loops_;
  std::map<std::pair<int, Edge>, int> branches_;
};

}  // namespace reel::detail
