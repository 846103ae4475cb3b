#include "trace/formats/tensorflow/import/dataflow.hpp"

#include <charconv>

#include "base/fail.hpp"
#include "io/limits.hpp"
#include "trace/formats/tensorflow/import/rule.hpp"
#include "trace/formats/tensorflow/stored_graph.hpp"
#include "trace/formats/words.hpp"

namespace reel::detail {
namespace {

using Role = Vertex::Role;

constexpr std::string_view enter_types = "Enter RefEnter";
constexpr std::string_view merge_types = "Merge RefMerge";
constexpr std::string_view switch_types = "Switch RefSwitch";
constexpr std::string_view next_types = "NextIteration RefNextIteration";

int output_number(std::string_view digits, std::string_view input) {
  int number = -1;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size() || number < 0 ||
      number >= most_outputs) {
    fail("\"{}\" is not the name of a tensor", input);
  }
  return number;
}

std::string_view frame_of(const Vertex& vertex) {
  return Attrs(*vertex.node).text("frame_name", "");
}

}  // namespace

std::vector<int> Vertex::sources() const {
  std::vector<int> all = controls;
  for (const Edge edge : inputs) all.push_back(edge.vertex);
  return all;
}

Dataflow::Dataflow(const schema::GraphDef& graph) {
  vertices.reserve(graph.node_size());
  for (const schema::NodeDef& node : graph.node()) add_vertex(node);
  connect();
}

Dataflow::Dataflow(const schema::FunctionDef& function, SignatureLookup signatures)
    : signatures_(std::move(signatures)) {
  for (const auto& argument : function.signature().input_arg()) {
    arguments_.emplace_back().set_name(argument.name());
    add_vertex(arguments_.back());
    vertices.back().role = Role::argument;
  }
  for (const schema::NodeDef& node : function.node_def()) add_vertex(node);
  for (const auto& result : function.ret()) {
    const Edge edge = edge_for(result.value());
    vertices[edge.vertex].outputs_used =
        std::max(vertices[edge.vertex].outputs_used, edge.output + 1);
  }
  connect();
}

void Dataflow::add_vertex(const schema::NodeDef& node) {
  if (node.name().find(':') != std::string::npos || node.name().starts_with('^')) {
    fail("a node cannot be called \"{}\"", node.name());
  }
  if (!by_name_.emplace(node.name(), size()).second) {
    fail("two nodes are called \"{}\"", node.name());
  }
  vertices.push_back({&node});
}

int Dataflow::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? -1 : found->second;
}

Edge Dataflow::edge_for(std::string_view input) {
  const int vertex = find(node_in(input));
  if (vertex < 0) fail("there is no node \"{}\"", node_in(input));
  const std::size_t first = input.find(':');
  const std::size_t last = input.rfind(':');
  if (first == std::string_view::npos) return {vertex, 0};
  int output = output_number(input.substr(last + 1), input);
  if (first == last || !signatures_) return {vertex, output};

  const schema::OpDef* signature = signatures_(vertices[vertex].type());
  if (signature == nullptr) {
    std::vector<std::string>& named = named_outputs[vertex];
    const auto known = std::ranges::find(named, input.substr(first + 1)) - named.begin();
    if (known == std::ssize(named)) named.emplace_back(input.substr(first + 1));
    return {vertex, static_cast<int>(known)};
  }
  if (signature->output_arg_size() == 1) return {vertex, output};
  for (const OutputGroup& group : output_groups(*signature, Attrs(*vertices[vertex].node))) {
    if (group.name == input.substr(first + 1, last - first - 1)) return {vertex, output};
    output += static_cast<int>(group.types.size());
  }
  fail("there is no tensor \"{}\"", input);
}

void Dataflow::connect() {
  for (int index = 0; index < size(); ++index) {
    for (const std::string& input : vertices[index].node->input()) {
      Edge edge{};
      try {
        edge = edge_for(input);
      } catch (Error& error) {
        error.surround("", fmt::format(", which \"{}\" takes", vertices[index].node->name()));
        throw;
      }
      Vertex& source = vertices[edge.vertex];
      if (input.starts_with('^')) {
        vertices[index].controls.push_back(edge.vertex);
        source.is_control_input = true;
        continue;
      }
      if (vertices[index].inputs.empty() && source.first_consumer < 0) {
        source.first_consumer = index;
      }
      vertices[index].inputs.push_back(edge);
      source.outputs_used = std::max(source.outputs_used, edge.output + 1);
    }
  }
  sort();
  find_regions();
  find_state();
  find_effects();
}

// Nothing in a loop comes before the last of its Enters.
void Dataflow::sort() {
  std::vector<std::vector<int>> consumers(size());
  std::vector<int> waiting(size());
  std::map<std::string_view, std::pair<std::size_t, std::vector<int>>> enters;
  std::vector<int> ready;
  for (int index = 0; index < size(); ++index) {
    const Vertex& vertex = vertices[index];
    std::vector<int> earlier = vertex.controls;
    for (const Edge edge : vertex.inputs) {
      if (!is_among(vertex.type(), merge_types) ||
          !is_among(vertices[edge.vertex].type(), next_types)) {
        earlier.push_back(edge.vertex);
      }
    }
    for (const int source : earlier) consumers[source].push_back(index);
    waiting[index] = static_cast<int>(earlier.size());
    if (earlier.empty()) ready.push_back(index);
    if (is_among(vertex.type(), enter_types)) ++enters[frame_of(vertex)].first;
  }
  const auto release = [&](int index) {
    order.push_back(index);
    for (const int consumer : consumers[index]) {
      if (--waiting[consumer] == 0) ready.push_back(consumer);
    }
  };
  for (std::size_t next = 0; next < ready.size();) {
    const int index = ready[next++];
    if (!is_among(vertices[index].type(), enter_types)) {
      release(index);
      continue;
    }
    auto& [count, arrived] = enters[frame_of(vertices[index])];
    arrived.push_back(index);
    if (arrived.size() == count) std::ranges::for_each(arrived, release);
  }
  if (std::ssize(order) < size()) refuse_cycle(waiting);
}

// Going back among those that still wait leads into the cycle.
void Dataflow::refuse_cycle(const std::vector<int>& waiting) const {
  int stuck = static_cast<int>(std::ranges::find_if(waiting, [](int count) { return count > 0; }) -
                               waiting.begin());
  for (int step = 0; step < size(); ++step) {
    for (const int source : vertices[stuck].sources()) stuck = waiting[source] > 0 ? source : stuck;
  }
  fail("\"{}\" depends on itself, in a cycle that is not a loop", vertices[stuck].node->name());
}

int Dataflow::depth_inside(int region) const {
  if (regions[region].depth >= most_nesting) {
    fail("branches and loops nest deeper than the limit of {}", most_nesting);
  }
  return regions[region].depth + 1;
}

int Dataflow::add_region(Region::Kind kind, int parent, Edge predicate) {
  regions.push_back({kind, parent, depth_inside(parent), predicate});
  return static_cast<int>(regions.size()) - 1;
}

bool Dataflow::encloses(int outer, int inner) const {
  while (regions[inner].depth > regions[outer].depth) inner = regions[inner].parent;
  return inner == outer;
}

int Dataflow::region_of(Edge edge) const {
  const Vertex& source = vertices[edge.vertex];
  if (source.role == Role::enter) return source.inner;
  if (source.role == Role::branch_switch) return source.inner + std::min(edge.output, 1);
  if (source.role == Role::loop_switch && edge.output == 0) return regions[source.region].parent;
  return source.region;
}

Edge Dataflow::source_of(Edge edge, std::string_view types) const {
  while (is_among(vertices[edge.vertex].type(), types) && !vertices[edge.vertex].inputs.empty()) {
    edge = vertices[edge.vertex].inputs[0];
  }
  return edge;
}

int Dataflow::deepest(Vertex& vertex) const {
  int found = 0;
  const auto add = [&](int region) {
    if (encloses(found, region)) {
      found = region;
    } else if (!encloses(region, found)) {
      vertex.role = Role::tangle;
    }
  };
  for (const Edge edge : vertex.inputs) add(region_of(edge));
  for (const int source : vertex.controls) {
    add(vertices[source].role == Role::enter ? vertices[source].inner : vertices[source].region);
  }
  return found;
}

void Dataflow::place_merge(Vertex& vertex) {
  const auto is_next = [&](Edge edge) {
    return is_among(vertices[edge.vertex].type(), next_types);
  };
  if (vertex.inputs.size() == 2 && is_next(vertex.inputs[0])) {
    std::swap(vertex.inputs[0], vertex.inputs[1]);
  }
  vertex.region = region_of(vertex.inputs[0]);
  if (vertex.inputs.size() == 1 && !is_next(vertex.inputs[0])) return;
  vertex.role = Role::tangle;
  if (vertex.inputs.size() != 2) return;
  if (is_next(vertex.inputs[1])) {
    if (vertices[vertex.inputs[0].vertex].role == Role::enter) vertex.role = Role::loop_merge;
    return;
  }
  const auto [first, second] = std::minmax({vertex.region, region_of(vertex.inputs[1])});
  if (regions[first].kind == Region::Kind::if_false && second == first + 1) {
    vertex.role = Role::join;
    vertex.inner = first;
  }
  while (!encloses(vertex.region, first) || !encloses(vertex.region, second)) {
    vertex.region = regions[vertex.region].parent;
  }
}

void Dataflow::place_switch(Vertex& vertex) {
  if (vertices[source_of(vertex.inputs[1], "Identity").vertex].type() == "LoopCond" &&
      regions[vertex.region].kind == Region::Kind::loop) {
    vertex.role = Role::loop_switch;
    return;
  }
  // One condition reaches its switches by many ways.
  Edge condition = vertex.inputs[1];
  while (vertices[condition.vertex].role == Role::branch_switch ||
         is_among(vertices[condition.vertex].type(), "Identity Enter")) {
    if (vertices[condition.vertex].inputs.empty()) break;
    condition = vertices[condition.vertex].inputs[0];
  }
  const auto [entry, is_new] = branches_.try_emplace({vertex.region, condition}, regions.size());
  if (is_new) {
    add_region(Region::Kind::if_false, vertex.region, vertex.inputs[1]);
    add_region(Region::Kind::if_true, vertex.region, vertex.inputs[1]);
  }
  vertex.role = Role::branch_switch;
  vertex.inner = entry->second;
}

void Dataflow::place(int index) {
  Vertex& vertex = vertices[index];
  const std::string_view type = vertex.type();
  if (!vertex.inputs.empty()) {
    if (is_among(type, merge_types)) return place_merge(vertex);
    const Role before = vertices[vertex.inputs[0].vertex].role;
    if (before == Role::exiting || (before == Role::loop_switch && vertex.inputs[0].output == 0)) {
      vertex.region = region_of(vertex.inputs[0]);
      if (!is_among(type, "Exit RefExit")) vertex.role = Role::exiting;
      return;
    }
  }
  vertex.region = deepest(vertex);
  if (type == "ControlTrigger") {
    vertex.role = Role::plain;
    while (regions[vertex.region].kind > Region::Kind::loop) {
      vertex.region = regions[vertex.region].parent;
    }
  }
  if (vertex.role == Role::tangle || vertex.inputs.empty()) return;
  if (is_among(type, "Exit RefExit")) vertex.role = Role::tangle;
  if (type == "LoopCond" && regions[vertex.region].kind == Region::Kind::loop) {
    regions[vertex.region].predicate = {index, 0};
  }
  if (is_among(type, switch_types) && vertex.inputs.size() == 2) place_switch(vertex);
  if (is_among(type, enter_types)) {
    const auto [entry, is_new] = loops_.try_emplace(frame_of(vertex), regions.size());
    if (is_new) add_region(Region::Kind::loop, vertex.region, {-1, 0});
    Region& loop = regions[entry->second];
    if (encloses(loop.parent, vertex.region) && !encloses(entry->second, vertex.region)) {
      loop.parent = vertex.region;
      loop.depth = depth_inside(vertex.region);
    }
    vertex.role = encloses(vertex.region, loop.parent) ? Role::enter : Role::tangle;
    vertex.inner = entry->second;
  }
}

void Dataflow::find_regions() {
  for (const int index : order) place(index);
}

void Dataflow::find_state() {
  for (const int index : order) {
    Vertex& vertex = vertices[index];
    if (is_among(vertex.type(), "Variable VariableV2 VarHandleOp Stack StackV2")) {
      vertex.origin = index;
      vertex.is_reference = true;
    }
    if (vertex.inputs.empty() || vertices[vertex.inputs[0].vertex].origin < 0) continue;
    const Vertex& source = vertices[vertex.inputs[0].vertex];
    Vertex& state = vertices[source.origin];
    const bool is_resource = state.type() == "VarHandleOp";
    const bool passes = is_among(vertex.type(), "Identity Enter Switch Merge Exit");
    if (passes || vertex.type().starts_with("Ref") || (!is_resource && is_update(vertex.type()))) {
      vertex.origin = source.origin;
      vertex.is_reference = source.is_reference && (is_resource || !passes);
    }
    vertex.is_initializer =
        is_update(vertex.type()) && vertex.node->name() == state.node->name() + "/Assign";
    const schema::AttrValue* validates =
        vertex.type() == "Assign" ? Attrs(*vertex.node).find("validate_shape") : nullptr;
    state.changes_shape |= validates != nullptr && !validates->b();
  }
}

// A branch runs only after its condition anyway, so an effect before that does not count.
void Dataflow::find_effects() {
  std::vector<std::vector<int>> consumers(size());
  std::vector<int> pending;
  for (int index = 0; index < size(); ++index) {
    const Vertex& vertex = vertices[index];
    for (const int source : vertex.controls) consumers[source].push_back(index);
    const bool is_switch = vertex.role == Role::branch_switch || vertex.role == Role::loop_switch;
    for (const Edge edge : vertex.inputs) {
      if (!is_switch || edge != vertex.inputs[1]) consumers[edge.vertex].push_back(index);
    }
    if (vertex.role != Role::argument && may_have_effect(vertex.type())) pending.push_back(index);
  }
  while (!pending.empty()) {
    const int index = pending.back();
    pending.pop_back();
    if (!std::exchange(vertices[index].follows_effect, true)) {
      pending.insert(pending.end(), consumers[index].begin(), consumers[index].end());
    }
  }
}

}  // namespace reel::detail
