#include "trace/formats/tensorflow/fixtures.hpp"

#include <cstdlib>

namespace reel::test {

Case Case::read(const std::string& name) {
  return {load_tensors(fixture(name + ".feeds.npz")),
          load_tensors(fixture(name + ".expected.npz"))};
}

Feeds Case::feed_list() const {
  Feeds list;
  for (const auto& [name, value] : feeds) list.push_back({name + ":0", value});
  return list;
}

void Case::check(const Session& session) const {
  std::map<std::string, Fetch> fetches;
  for (const auto& [name, value] : expected) fetches.emplace(name, name + ":0");
  REQUIRE(!fetches.empty());
  for (const auto& [name, got] : session.run(fetches, feed_list())) {
    INFO(name);
    CHECK(got.dtype() == expected.at(name).dtype());
    CHECK(near(got, expected.at(name), got.dtype() == float16 ? 2e-3 : tolerance));
  }
}

Model imported(const GraphFile& file, const SessionOptions& options) {
  const Graph graph;
  const Scope recording = graph.as_default();
  const ImportedGraph brought = import_graph(file, {.prefix = ""});
  return {graph, Session(graph, options), brought.saver, brought.signatures};
}

Model exported_and_imported(const Graph& graph, const Case& example) {
  const GraphFile file = export_graph(graph);
  if (const char* folder = std::getenv("REEL_EXPORTS")) {
    static int count = 0;
    const std::string stem = std::string(folder) + "/" + std::to_string(count++);
    file.save(stem + ".meta");
    save_tensors(stem + ".feeds.npz", example.feeds);
    save_tensors(stem + ".expected.npz", example.expected);
    save_tensors(stem + ".tolerance.npy", {{"tolerance", tensor(example.tolerance)}});
  }
  return imported(GraphFile::parse(file.bytes()));
}

}  // namespace reel::test
