// The import of TensorFlow's graphs.
#include <iterator>
#include <random>
#include <set>

#include "target.hpp"

namespace reel::fuzz {
namespace {

void run_import(std::string_view input) {
  const GraphFile file = GraphFile::parse(input);
  const Graph graph;
  const Scope recording = graph.as_default();
  import_graph(file);
  unsupported_ops(graph);
  to_string(graph);
}

// Only `output` and what it depends on.
GraphFile cut_down(const GraphFile& file, const std::string& output) {
  GraphFile part;
  std::set<std::string> seen;
  for (std::vector waiting{output}; !waiting.empty();) {
    std::string name = waiting.back().substr(waiting.back().starts_with('^') ? 1 : 0);
    waiting.pop_back();
    name = name.substr(0, name.find(':'));
    if (!seen.insert(name).second) continue;
    const NodeDefinition node = file.node(name);
    part.set_node(node);
    waiting.insert(waiting.end(), node.inputs.begin(), node.inputs.end());
  }
  return part;
}

// A small graph for each sample of each op, and some whole files.
Seeds import_seeds() {
  Seeds seeds;
  for (const auto& entry : std::filesystem::directory_iterator(fixture("ops"))) {
    if (entry.path().extension() != ".pb") continue;
    const GraphFile file = GraphFile::load(entry.path());
    for (const std::string& output : file.output_names()) {
      seeds.push_back(cut_down(file, output).bytes());
    }
  }
  seeds.push_back(GraphFile::parse(seeds.back()).text());
  seeds.push_back(contents_of(fixture("ops/flow.pb")));
  seeds.push_back(contents_of(fixture("saved_model/saved_model.pb")));

  const Graph graph;
  const Scope recording = graph.as_default();
  const Variable w(ones({2}));
  const Tensor twice = while_loop([](const Tensor& x) { return sum(x) < 9; },
                                  [](const Tensor& x) { return x * 2; }, w.read());
  optim::SGD().minimize(twice);
  seeds.push_back(export_graph(graph).bytes());
  return seeds;
}

std::string change_node(std::string_view input, unsigned seed) {
  static const std::vector<std::string> types = importable_ops();
  static const std::vector<std::string> values{"i: 0",
                                               "i: -1",
                                               "i: 3",
                                               "i: 9223372036854775807",
                                               "type: DT_INT64",
                                               "type: DT_STRING",
                                               "type: DT_BOOL",
                                               "type: DT_VARIANT",
                                               "type: DT_HALF",
                                               "b: true",
                                               "list {}",
                                               "list { i: 1 i: 0 i: -2 i: 1 }",
                                               "s: \"NCHW\"",
                                               "shape {}",
                                               "shape { unknown_rank: true }"};
  std::minstd_rand draws(seed);
  const auto one_of = [&](auto& items) -> auto& {
    return *std::next(items.begin(), draws() % items.size());
  };

  GraphFile file = GraphFile::parse(input);
  const std::vector<std::string> names = file.node_names();
  if (names.empty()) return {};
  NodeDefinition node = file.node(one_of(names));
  const auto change = draws() % 8;
  if (change == 0) {
    node.type = one_of(types);
  } else if (change == 1) {
    node.inputs.push_back((draws() % 2 == 0 ? "^" : "") + one_of(names));
  } else if (change == 2 && !node.inputs.empty()) {
    node.inputs.pop_back();
  } else if (change == 3 && !node.inputs.empty()) {
    one_of(node.inputs) = one_of(names) + (draws() % 4 == 0 ? ":1" : "");
  } else if (node.attributes.empty()) {
    node.name += "_twin";
  } else if (change == 4) {
    node.attributes.erase(std::string(one_of(node.attributes).first));
  } else {
    std::string& value = one_of(node.attributes).second;
    value = change == 5 ? one_of(values) : mutated(value);
  }
  file.set_node(node);
  return file.bytes();
}

}  // namespace

std::vector<Target> graph_targets() { return {{"graph", run_import, import_seeds, change_node}}; }

}  // namespace reel::fuzz
