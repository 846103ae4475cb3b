// Each imported op against TensorFlow's answers.
#include <sstream>

#include "trace/formats/tensorflow/fixtures.hpp"

namespace reel::test {
namespace {

void for_each_family(const std::function<void(const GraphFile&, const Case&)>& test) {
  for (const std::string family : {"arithmetic", "reductions", "arrays", "indexing", "matrices",
                                   "networks", "images", "draws", "lists", "updates", "flow"}) {
    DYNAMIC_SECTION(family) {
      test(GraphFile::load(fixture("ops/" + family + ".pb")), Case::read("ops/" + family));
    }
  }
}

}  // namespace

TEST_CASE("imported ops give TensorFlow's answers, with and without rewrites") {
  for_each_family([](const GraphFile& file, const Case& example) {
    for (const bool optimize : {true, false}) {
      const Model model = imported(file, {optimize});
      CHECK(unsupported_ops(model.graph).empty());
      example.check(model.session);
    }
  });
}

TEST_CASE("imported ops take inputs of unknown rank") {
  for_each_family([](GraphFile file, const Case& example) {
    for (const auto& [name, value] : example.feeds) {
      NodeDefinition input = file.node(name);
      input.attributes["shape"] = "shape { unknown_rank: true }";
      file.set_node(input);
    }
    example.check(imported(file).session);
  });
}

TEST_CASE("imported ops can be exported again", "[export]") {
  for_each_family([](const GraphFile& file, const Case& example) {
    example.check(exported_and_imported(imported(file).graph, example).session);
  });
}

TEST_CASE("ops that TensorFlow's Python no longer makes are imported") {
  const Model model = imported(GraphFile::parse(R"(
      node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
             attr { key: "shape" value { shape {} } } }
      node { name: "y" op: "PlaceholderV2" attr { key: "dtype" value { type: DT_INT32 } } }
      node { name: "two" op: "HostConst"
             attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 2 } } } }
      node { name: "sum" op: "Add" input: "y" input: "two" }
      node { name: "top" op: "TopK" input: "x" attr { key: "k" value { i: 2 } } })"));
  // In a graph this old, the shape [] stands for any.
  const Tensors top = model.session.run({"top:0", "top:1"}, {{"x:0", tensor({1.F, 7.F, 3.F})}});
  CHECK(same(top[0], tensor({7.F, 3.F})));
  CHECK(same(top[1], tensor({1, 2})));
  CHECK(same(model.session.run("sum:0", {{"y:0", tensor(1)}}), tensor(3)));
}

TEST_CASE("each op that is imported occurs in a fixture") {
  std::string all;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(fixture(""))) {
    const std::filesystem::path ending = entry.path().extension();
    if (ending == ".pb" || ending == ".meta") all += GraphFile::load(entry.path()).text();
  }
  Names absent = importable_ops();
  std::erase_if(absent, [&](const std::string& op) {
    return all.find("op: \"" + op + '"') != std::string::npos;
  });
  CHECK(absent == Names{"HostConst", "PlaceholderV2", "TopK"});  // which the test above has
}

TEST_CASE("the manual lists the ops that are imported") {
  const std::string page = read_file(fixture("../../../../../docs/imported-ops.md"));
  std::istringstream words(page.substr(page.find("## The list") + 11));
  Names listed;
  for (std::string word; words >> word;) listed.push_back(word.substr(0, word.find_first_of(",.")));
  CHECK(listed == importable_ops());
}

}  // namespace reel::test
