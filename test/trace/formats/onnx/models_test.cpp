// An ONNX model as an ordinary graph: its names, weights and unknown ops.
#include "trace/formats/onnx/fixtures.hpp"

namespace reel::test {
namespace {

// y = x w + b
ModelProto linear_model() {
  return model_of(input_text("x", {unknown, 2}) + floats_text("w", {2, 1}, "float_data: [1, 2]") +
                  floats_text("b", {1}, "float_data: 3") +
                  node_text("MatMul", {"x", "w"}, "/net/product") +
                  node_text("Add", {"/net/product", "b"}, "y") + output_text("y"));
}

Names trainable_in(const ModelProto& file) {
  const Model model = onnx_imported(file);
  const Scope recording = model.graph.as_default();
  return names_of(trainable_variables());
}

}  // namespace

TEST_CASE("an ONNX model trains, is saved and restored, and starts again from its file", "[onnx]") {
  const Folder folder;
  write_file(folder / "linear.bin", linear_model().SerializeAsString());
  const Model model = load_model(folder / "linear.bin");
  std::filesystem::remove(folder / "linear.bin");
  const Feeds feeds{{"x:0", tensor({{1.F, 1.F}, {0.F, 2.F}})}};
  const Tensor first = tensor({{6.F}, {7.F}});
  CHECK(same(model.session.run(model.signatures.at("serving_default").outputs.at("y"), feeds),
             first));

  const Scope recording = model.graph.as_default();
  model.session.run(optim::SGD({.learning_rate = 0.5}).minimize(sum(model.graph.tensor("y:0"))),
                    feeds);
  const Tensor trained = tensor({{3.F}, {3.F}});
  CHECK(same(model.session.run("y:0", feeds), trained));
  REQUIRE(model.saver);
  const std::filesystem::path saved =
      model.saver.value_or(Saver()).save(model.session, folder / "tuned");
  CHECK(CheckpointReader(saved).keys() == Names{"b", "w"});
  CHECK(same(Session(freeze(model.session, {"y:0"})).run("y:0", feeds), trained));
  save_model(folder / "served", model.session, {.signatures = model.signatures});
  CHECK(same(load_model(folder / "served").session.run("y:0", feeds), trained));

  CHECK(same(Session(model.graph).run("y:0", feeds), first));
  model.session.run(global_variables_initializer());
  CHECK(same(model.session.run("y:0", feeds), first));
}

TEST_CASE("an ONNX model goes under a prefix, and takes other inputs", "[onnx]") {
  const GraphFile file = GraphFile::parse(linear_model().SerializeAsString());
  CHECK(file.is_onnx());
  CHECK(file.node_names() == Names{"/net/product", "y"});
  CHECK(file.output_names() == Names{"y"});
  CHECK(refuses<FailedPrecondition>([&] { file.text(); }, "import it"));

  const Graph graph;
  const Scope recording = graph.as_default();
  const Tensor x = placeholder(float32, {1, 2});
  import_graph(file, {.inputs = {{"x", x}}});
  const ImportedGraph second = import_graph(file, {.inputs = {{"x:0", 2 * x}, {"b", zeros({1})}}});
  CHECK(second.prefix == "import_1/");
  const Tensors got = Session(graph).run({"import/y:0", "import_1/y:0"}, {{x, ones({1, 2})}});
  CHECK(near(concat(got), tensor({{6.F}, {6.F}})));
  const std::size_t nodes = graph.operations().size();
  CHECK(refuses<NotFound>([&] { import_graph(file, {.inputs = {{"z", x}}}); }, "no tensor \"z\""));
  CHECK(graph.operations().size() == nodes);
  CHECK(trainable_variables().size() == 4);
}

TEST_CASE("tensors are found by the names that an ONNX file gives them", "[onnx]") {
  const Names names{"in:0", "onnx::Neg_1", "onnx__Neg_1", "split:1", "/a/b",
                    "a/b",  "A/b",         "größe",       "/",       "_x y"};
  std::string text = input_text(names[0], {}) + floats_text("one", {}, "float_data: 1");
  // The nodes come last to first, as they may in a file that was edited.
  for (std::size_t i = names.size() - 1; i > 0; --i)
    text += node_text("Add", {names[i - 1], "one"}, names[i]);
  const Model model = onnx_imported(model_of(text));
  for (std::size_t i = 0; i < names.size(); ++i) {
    INFO(names[i]);
    CHECK(number(model.session.run(names[i] + ":0", {{"in:0", tensor(0.F)}})) ==
          static_cast<double>(i));
  }
  CHECK(number(model.session.run("_x y", {{"/a/b", tensor(0.F)}})) == 5);
}

TEST_CASE("only the weights of an ONNX model become variables", "[onnx]") {
  std::string held;
  for (const char* name :
       {"gain", "shift", "mean", "variance", "scales", "unused", "limits", "buffer"}) {
    held += floats_text(name, {3}, "float_data: [1, 1, 2]");
  }
  const std::string marked = R"(value_info { name: 'buffer' metadata_props {
      key: 'pkg.torch.export.graph_signature.InputSpec.kind' value: 'BUFFER' } })";
  CHECK(trainable_in(
            model_of(input_text("x", {1, 3, 3}) + held + marked +
                     floats_text("half", {}, "float_data: 0.5") +
                     floats_text("epsilon", {1}, "float_data: 0.1") +
                     node_text("Identity", {"variance"}, "tied") +
                     node_text("BatchNormalization", {"x", "gain", "shift", "mean", "tied"}, "a") +
                     node_text("Sum", {"a", "half", "epsilon", "buffer"}, "b") +
                     node_text("Less", {"b", "limits"}, "low") +
                     node_text("Where", {"low", "b", "variance"}, "c") +
                     node_text("Resize", {"c", "", "scales"}, "y") + output_text("y"))) ==
        Names{"gain:0", "shift:0"});
  CHECK(trainable_in(linear_model()) == Names{"w:0", "b:0"});
  CHECK(trainable_in(model_of(input_text("x", {3}) + held +
                              node_text("DynamicQuantizeLinear", {"x"}, "codes", "output: 'step'") +
                              node_text("Mul", {"step", "scales"}, "a") +
                              node_text("Add", {"a", "shift"}, "y") + output_text("y"))) ==
        Names{"shift:0"});

  // A bound may be computed from weights, but a number beside a product is no bias.
  const std::string common = input_text("x", {3}) + held + output_text("y");
  CHECK(trainable_in(model_of(common + floats_text("tiny", {}, "float_data: 0.1") +
                              node_text("MatMul", {"x", "gain"}, "a") +
                              node_text("Add", {"a", "tiny"}, "b") +
                              node_text("Clip", {"x", "b"}, "y"))) == Names{"gain:0"});
  const std::string exponent = common + node_text("Pow", {"x", "gain"}, "y");
  CHECK(trainable_in(model_of(exponent)).empty());
  CHECK(trainable_in(model_of(exponent + R"(value_info { name: 'gain' metadata_props {
      key: 'pkg.torch.export.graph_signature.InputSpec.kind' value: 'PARAMETER' } })")) ==
        Names{"gain:0"});
  CHECK(trainable_in(model_of(common +
                                  "node { name: 'Identity_0' op_type: 'Identity' input: 'variance' "
                                  "output: 'norm.weight' }" +
                                  node_text("BatchNormalization",
                                            {"x", "norm.weight", "shift", "mean", "variance"}, "y"),
                              21, "producer_name: 'pytorch'")) ==
        Names{"shift:0", "norm.weight:0"});

  int in_subgraphs = 0;
  for (const auto& [name, example] : onnx_cases()) {
    if (!name.ends_with(" If")) continue;
    CHECK(trainable_in(example.model) == Names{"w:0", "v:0"});
    ++in_subgraphs;
  }
  CHECK(in_subgraphs > 0);
}

TEST_CASE("an ONNX op that reel lacks fails only the runs that need it", "[onnx]") {
  const std::string future = "attribute { name: 'twist' type: 2 i: 1 }";
  const Model model = onnx_imported(
      model_of(input_text("x", {2}) + node_text("Frobnicate", {"x"}, "a", "domain: 'com.example'") +
                   node_text("Relu", {"a"}, "b", future) + node_text("Neg", {"b"}, "y") +
                   node_text("Abs", {"x"}, "z"),
               999));
  CHECK(unsupported_ops(model.graph) == Names{"Relu", "com.example.Frobnicate"});
  const Tensor x = tensor({1.F, -2.F});
  CHECK(refuses<Unimplemented>([&] { model.session.run("y:0", {{"x:0", x}}); },
                               "com.example.Frobnicate"));
  CHECK(same(model.session.run("z:0", {{"x:0", x}}), abs(x)));
  CHECK(same(model.session.run("y:0", {{"b:0", x}}), -x));

  // Before opset 7 this would add along the first axis.
  const std::string early =
      "attribute { name: 'broadcast' type: 2 i: 1 } attribute { name: 'axis' type: 2 i: 0 }";
  const std::string inputs = input_text("x", {2, 2}) + input_text("v", {2});
  CHECK(unsupported_ops(
            onnx_imported(model_of(inputs + node_text("Add", {"x", "v"}, "y", early), 6)).graph) ==
        Names{"Add"});
}

TEST_CASE("an optional input of an ONNX model is fed or not", "[onnx]") {
  const Model model = onnx_imported(model_of(
      "input { name: 'x' type { optional_type { elem_type { tensor_type { elem_type: 1 } } } } }" +
      node_text("OptionalHasElement", {"x"}, "has") + node_text("OptionalGetElement", {"x"}, "y")));
  CHECK(!model.session.run("has:0").item<bool>());
  CHECK(model.session.run("has:0", {{"x:0", zeros({0})}}).item<bool>());
  CHECK(same(model.session.run("y:0", {{"x:0", ones({2})}}), ones({2})));
  CHECK_THROWS_AS(model.session.run("y:0"), Error);
}

TEST_CASE("an ONNX input with a default keeps its free sizes", "[onnx]") {
  const Model model =
      onnx_imported(model_of(input_text("x", {unknown}) + floats_text("x", {1}, "float_data: 2") +
                             node_text("Neg", {"x"}, "y") + output_text("y")));
  CHECK(same(model.session.run("y:0"), tensor({-2.F})));
  CHECK(same(model.session.run("y:0", {{"x:0", ones({3})}}), -ones({3})));
}

TEST_CASE("a plan spells out a node whose rule had to wait for sizes", "[onnx]") {
  const Model model =
      onnx_imported(model_of(input_text("x", {unknown, unknown}) +
                             node_text("Squeeze", {"x"}, "a") + node_text("Exp", {"a"}, "y")));
  const Feeds feeds{{"x:0", zeros({1, 3})}};
  CHECK(same(model.session.run("y:0", feeds), ones({3})));
  CHECK(Operation(model.graph.tensor("a:0")).type() == "Imported");
  CHECK(!mentions(model.session.explain({"y:0"}, feeds), "Imported"));
}

TEST_CASE("a sequence of many parts takes few nodes, and has its gradient", "[onnx]") {
  constexpr std::int64_t parts = 1000;
  const std::string axis = "attribute { name: 'axis' type: 2 i: 1 }";
  const Model model = onnx_imported(
      model_of(input_text("x", {3, 2 * parts}) + input_text("lengths", {parts}, 7) +
               input_text("at", {}, 7) + node_text("SplitToSequence", {"x", "lengths"}, "a", axis) +
               node_text("SequenceAt", {"a", "at"}, "y")));
  CHECK(model.graph.operations().size() < 100);
  const Scope recording = model.graph.as_default();
  const Tensor slope = gradients({model.graph.tensor("y:0")}, {model.graph.tensor("x:0")})[0];
  const Tensor x = reshape(arange(6. * parts), {3, -1});
  const Feeds feeds{{"x:0", x}, {"lengths:0", full({parts}, 2, int64)}, {"at:0", tensor(7, int64)}};
  CHECK(same(model.session.run("y:0", feeds), x(Slice{}, Slice{14, 16})));
  CHECK(same(model.session.run(slope, feeds), pad(ones({3, 2}), {{0, 0}, {14, 2 * parts - 16}})));
}

TEST_CASE("a resize to sizes that are fed goes back to ONNX, from old and new opsets", "[onnx]") {
  const Folder folder;
  for (const int opset : {11, 17, 23}) {
    const Model model = onnx_imported(model_of(
        input_text("x", {unknown}) + input_text("sizes", {1}, 7) + floats_text("none", {0}, "") +
            node_text("Resize", {"x", "none", "none", "sizes"}, "y"),
        opset));
    save_onnx(folder / "m.onnx", model.session, {"y:0"});
    const Feeds feeds{{"x:0", tensor({1.F, 2.F})}, {"sizes:0", tensor({4}, int64)}};
    CHECK(same(load_model(folder / "m.onnx").session.run("y:0", feeds),
               tensor({1.F, 1.F, 2.F, 2.F})));
  }
}

TEST_CASE("a reshape to computed sizes keeps the extents that are known", "[onnx]") {
  const Model model = onnx_imported(model_of(
      input_text("x", {unknown, 5, 6}) +
      "initializer { name: 'rest' data_type: 7 dims: 3 int64_data: [0, 2, 3] }" +
      node_text("Shape", {"x"}, "batch", "attribute { name: 'end' type: 2 i: 1 }") +
      node_text("Concat", {"batch", "rest"}, "sizes", "attribute { name: 'axis' type: 2 i: 0 }") +
      node_text("Reshape", {"x", "sizes"}, "y")));
  CHECK(model.graph.tensor("y:0").shape() == Shape{unknown, 5, 2, 3});
}

}  // namespace reel::test
