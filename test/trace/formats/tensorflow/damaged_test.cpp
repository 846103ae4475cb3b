// Files that are wrong, or that ask for far more than their size.
#include <fmt/format.h>
#include <sys/resource.h>

#include "trace/formats/tensorflow/fixtures.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

GraphFile with_function(const std::vector<NodeDefinition>& nodes, const std::string& function) {
  return GraphFile::parse(file_of(nodes).text() + " library { function { " + function + " } }");
}

Verdict is_not_imported(const GraphFile& file, std::string_view text) {
  return refuses<Error>([&] { imported(file); }, text);
}

template <class Action>
std::string message_from(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace

TEST_CASE("a node that can never run says the same on each run") {
  const Model model = imported(
      file_of({{"y",
                "PartitionedCall",
                {},
                "",
                {{"f", "func { name: 'absent' }"}, {"Tout", "list { type: DT_FLOAT }"}}}}));
  const auto run = [&] { model.session.run("y:0"); };
  const std::string first = message_from(run);
  CHECK(first.find("no function \"absent\"") != std::string::npos);
  CHECK(message_from(run) == first);
}

TEST_CASE("a function may make a variable and give nothing") {
  const Model model = imported(with_function(
      {{"call", "PartitionedCall", {}, "", {{"f", "func { name: 'f' }"}}}},
      "signature { name: 'f' } "
      "node_def { name: 'v' op: 'VarHandleOp' attr { key: 'dtype' value { type: DT_FLOAT } } }"));
  CHECK_NOTHROW(model.session.run("call"));
}

TEST_CASE("a file's saver cannot restore one key as a part and as a whole") {
  CHECK(
      is_not_imported(file_of({
                          typed_node("a", "VariableV2", "DT_FLOAT", {5}),
                          typed_node("b", "VariableV2", "DT_FLOAT", {10}),
                          listed_constant("prefix", "DT_STRING", {}, "string_val: 'm'"),
                          listed_constant("keys", "DT_STRING", {2}, "string_val: ['w', 'w']"),
                          listed_constant("slices", "DT_STRING", {2}, "string_val: ['10 0,5', '']"),
                          {"read",
                           "RestoreV2",
                           {"prefix", "keys", "slices"},
                           "",
                           {{"dtypes", "list { type: [DT_FLOAT, DT_FLOAT] }"}}},
                          {"set_a", "Assign", {"a", "read"}},
                          {"set_b", "Assign", {"b", "read:1"}},
                          {"save/restore_all", "NoOp", {"^set_a", "^set_b"}},
                      }),
                      "part"));
}

TEST_CASE("an import leaves large constant expressions to the run") {
  const auto sum_of = [](const Shape& shape) {
    return imported(file_of({listed_constant("c", "DT_FLOAT", shape, "float_val: 1"),
                             listed_constant("axes", "DT_INT32", {2}, "int_val: [0, 1]"),
                             {"negated", "Neg", {"c"}},
                             {"y", "Sum", {"negated", "axes"}}}));
  };
  CHECK(!sum_of({400'000, 400'000}).graph.tensor("y:0").has_value());
  CHECK(sum_of({10, 10}).graph.tensor("y:0").has_value());
  CHECK(near(sum_of({1100, 1000}).session.run("y:0"), -1.1e6));

  const Model flips =
      imported(file_of({float_input("x"),
                        listed_constant("flags", "DT_BOOL", {4'000'000}, "bool_val: true"),
                        {"y", "Reverse", {"x", "flags"}}}));
  CHECK(refuses([&] { flips.session.run("y:0", {{"x:0", ones({1})}}); }, "as large as"));
}

TEST_CASE_METHOD(InGraph, "large weights are imported, and the limit ends with the import") {
  const Tensor weights = noise({1100, 1000}, -1, 1, float32);
  const Tensor x = placeholder(float32, {1, 1000}, "x");
  const Tensor y = identity(matmul(x, transpose(identity(constant(weights, "w")))), "y");
  const Model model = imported(export_graph(graph));
  CHECK(near(model.session.run("y:0", {{"x:0", ones({1, 1000})}}),
             session.run(y, {{x, ones({1, 1000})}})));
  CHECK((-weights).has_value());
}

TEST_CASE("a node cannot have a million outputs") {
  CHECK(is_not_imported(file_of({{"a", "Strange"}, {"y", "Neg", {"a:1048575"}}}), "a:1048575"));
  for (const auto& [op, count] : {std::pair("DynamicPartition", "num_partitions"),
                                  std::pair("Unpack", "num"), std::pair("Split", "num_split")}) {
    INFO(op);
    CHECK(is_not_imported(
        file_of({float_input("x"), {"y", op, {"x", "x"}, "", {{count, "i: 1048576"}}}}),
        "outputs are past the limit"));
  }
}

TEST_CASE("outputs count toward the limit on nodes", "[.slow]") {
  GraphFile file;
  for (int i = 0; i < 40; ++i) {
    file.set_node({fmt::format("a{}", i), "Strange"});
    file.set_node({fmt::format("y{}", i), "Neg", {fmt::format("a{}:65535", i)}});
  }
  CHECK(is_not_imported(file, "expands past the limit"));
}

TEST_CASE("constants that leave out their repeats share one limit") {
  GraphFile file;
  for (const char* name : {"a", "b", "c"}) {
    file.set_node(listed_constant(name, "DT_FLOAT", {200'000'000}, "float_val: [1, 2]"));
  }
  CHECK(is_not_imported(file, "constants expand past the limit"));
}

TEST_CASE("the declared length of an input is not taken for a rank past the limit") {
  const Model model = imported(file_of({
      float_input("x"),
      typed_node("cells", "Placeholder", "DT_INT32", {2'000'000'000, 2}),
      typed_node("sizes", "Placeholder", "DT_INT32", {3'000'000'000}),
      {"padded", "Pad", {"x", "cells"}},
      {"sliced", "Slice", {"x", "sizes", "sizes"}},
      {"reshaped", "Reshape", {"x", "sizes"}},
      {"tiled", "Tile", {"x", "sizes"}},
      {"filled", "Fill", {"sizes", "x"}},
  }));
  for (const char* name : {"padded:0", "sliced:0", "reshaped:0", "tiled:0", "filled:0"}) {
    INFO(name);
    CHECK(model.graph.tensor(name).rank() == unknown);
  }
}

TEST_CASE("declared extents cannot overflow the sums of a window") {
  const auto convolve = [](const Shape& images, const Shape& filters) {
    const Model model = imported(file_of({typed_node("x", "Placeholder", "DT_FLOAT", images),
                                          listed_constant("w", "DT_FLOAT", filters, "float_val: 1"),
                                          {"y",
                                           "Conv2D",
                                           {"x", "w"},
                                           "",
                                           {{"strides", "list { i: [1, 1, 2, 1] }"},
                                            {"dilations", "list { i: [1, 2000000000, 1, 1] }"},
                                            {"padding", "s: 'SAME'"}}}}));
    model.session.run("y:0", {{"x:0", ones({1, 1, 1, 1})}});
  };
  CHECK(refuses<Error>([&] { convolve({unknown, 1, INT64_MAX, 1}, {1, 1, 1, 1}); }, "any memory"));
  CHECK(
      refuses<Error>([&] { convolve({1, 1, 1, 1}, {10'000'000'000, 1, 1, 1}); }, "past the limit"));
}

TEST_CASE("loops that a later Enter nests keep to the limit") {
  GraphFile file = file_of({float_constant("root", "1"), {"inner0", "Neg", {"root"}}});
  for (int i = 1; i <= 150; ++i) {
    const std::map<std::string, std::string> frame{{"frame_name", fmt::format("s: 'f{}'", i)}};
    file.set_node({fmt::format("outer{}", i), "Enter", {"root"}, "", frame});
    file.set_node({fmt::format("inner{}", i), "Enter", {fmt::format("inner{}", i - 1)}, "", frame});
  }
  CHECK(is_not_imported(file, "nest deeper"));
}

TEST_CASE("calls and branches share the limit on nesting") {
  std::string function =
      "signature { name: 'f' input_arg { name: 'x' type: DT_FLOAT } "
      "input_arg { name: 'p' type: DT_BOOL } } ";
  std::string last = "x";
  for (int i = 0; i < 99; ++i) {
    function += fmt::format("node_def {{ name: 's{}' op: 'Switch' input: ['{}', 'p'] }} ", i, last);
    last = fmt::format("s{}:output_true:0", i);
  }
  function += fmt::format("node_def {{ name: 'again' op: 'f' input: ['{}', 'p'] }}", last);
  CHECK(is_not_imported(
      with_function(
          {float_input("x"), typed_node("p", "Placeholder", "DT_BOOL", {}), {"y", "f", {"x", "p"}}},
          function),
      "nest deeper"));
}

TEST_CASE("a constant that is malformed or past a limit stops the import") {
  CHECK(is_not_imported(
      file_of({listed_constant("vast", "DT_FLOAT", {900'000'000}, "float_val: [1, 2]")}), "vast"));
  CHECK(is_not_imported(
      file_of({listed_constant("vast", "DT_UINT8", {1LL << 30, 1LL << 30}, "int_val: 1")}),
      "vast"));
  CHECK(is_not_imported(
      file_of({listed_constant("short", "DT_FLOAT", {3}, "tensor_content: 'abcd'")}), "short"));
}

TEST_CASE("a misspelt field is refused with its line, and TensorFlow's own are not") {
  const auto parse = [](const std::string& text) { return [=] { GraphFile::parse(text); }; };
  CHECK(refuses<DataLoss>(parse("node { name: 'a' op: 'Neg'\n inputs: 'b' }"), "line 2"));
  CHECK(refuses<DataLoss>(parse("graph_def { node { name: 'a' op: 'NoOp' } } saver {}"), "saver"));
  CHECK(refuses([] { file_of({listed_constant("c", "DT_INT32", {}, "int32_val: 4")}); }, "value"));
  CHECK_NOTHROW(GraphFile::parse(R"(# a comment
      meta_info_def { function_aliases { key: 'a' value: 'b' } }
      graph_def {
        node { name: 'a' op: 'NoOp' experimental_type { type_id: TFT_PRODUCT args { i: 1 } } }
        debug_info { files: 'a.py' } }
      collection_def { key: 'c' value { any_list { value { [type.googleapis.com/x.Y] { z: 1 } } } } }
      object_graph_def { nodes { variable { name: 'v' } } })"));
}

TEST_CASE("a large file that is no graph is refused without being read") {
  const Folder folder;
  // The rest of each is a hole, which takes no room on the disk.
  for (const std::string start : {"", "age,height\n31,1.7\n",
                                  "\x08\x07\x12\x03"
                                  "abc\x3a\xff\xff\xff\x7f"}) {
    write_file(folder / "wrong.pb", start);
    std::filesystem::resize_file(folder / "wrong.pb", 1'900'000'000);
    CHECK(holds_in_child([&] {
      rusage before{};
      rusage after{};
      getrusage(RUSAGE_SELF, &before);
      const Verdict refused =
          refuses<Error>([&] { GraphFile::load(folder / "wrong.pb"); }, "wrong.pb");
      getrusage(RUSAGE_SELF, &after);
      return refused && after.ru_maxrss - before.ru_maxrss < 200'000;
    }));
  }

  const InGraph opened;
  constant(noise({400'000}, -1, 1, float32), "large");
  save_model(folder / "model", opened.session);
  for (const std::string name : {"g.pb", "g.meta", "g.pbtxt"})
    export_graph(opened.graph).save(folder / name);
  for (const std::string name : {"model", "g.pb", "g.meta", "g.pbtxt"}) {
    CHECK(GraphFile::load(folder / name).node_names() == Names{"large"});
  }
}

TEST_CASE_METHOD(InGraph, "an import that fails leaves no node, name, variable or item") {
  const Tensor x = placeholder(float32, {}, "x");
  GraphFile file = file_of({typed_node("v", "VariableV2", "DT_FLOAT", {}),
                            float_input("in"),
                            {"sum", "Add", {"v", "in"}, "/cpu:7"},
                            {"last", "Neg", {"sum:2"}}});
  CHECK(consumers(x).empty());
  CHECK(refuses([&] { import_graph(file, {.inputs = {{"in:0", x}}}); }, "no output 2"));
  const Graph other;
  CHECK(refuses<Error>([&] { import_graph(other, {.inputs = {{"absent:0", x}}}); }, "absent"));
  CHECK(graph.size() == 1);
  CHECK(consumers(x).empty());
  CHECK(global_variables().empty());

  file.set_node({"sum", "Add", {"v", "in"}});
  file.set_node({"last", "Neg", {"sum"}});
  CHECK(import_graph(file, {.inputs = {{"in:0", x}}}).prefix == "import/");
  session.assign(global_variables().at(0), tensor(2.F));
  CHECK(near(session.run("import/last:0", {{x, tensor(5.F)}}), -7));
}

TEST_CASE("an interrupt stops an import") {
  const GraphFile file = file_of({float_constant("c", "1"), {"y", "Neg", {"c"}}});
  const InGraph opened;
  interrupt();
  CHECK(refuses<Cancelled>([&] { import_graph(file); }, "interrupted"));
}

TEST_CASE("an op whose type is two types is just an op that reel lacks") {
  const Model model = imported(file_of({float_input("x"), {"y", "Switch RefSwitch", {"x", "x"}}}));
  CHECK(unsupported_ops(model.graph) == Names{"Switch RefSwitch"});
  CHECK(export_graph(model.graph).node("y").inputs.size() == 2);
}

TEST_CASE_METHOD(InStore,
                 "a key that does not fit is not offered in place of one that is missing") {
  const Folder folder;
  const auto prefix = save_checkpoint(folder / "m", {{"layer1", ones({2})}});
  get_variable("layer1", {3});
  get_variable("layer2", {3});
  const std::string message = message_from([&] { Saver().restore(prefix); });
  CHECK(message.find("\"layer2\" is missing\n") != std::string::npos);
}

}  // namespace reel::test
