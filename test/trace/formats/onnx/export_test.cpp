// What save_onnx writes for whole models, and what it refuses.
#include <fmt/ranges.h>

#include "io/killing.hpp"
#include "io/schema/reel_onnx.pb.h"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

// A model's file, and ways to look into it.
struct OnnxFile {
  detail::onnx::GraphProto graph() const {
    detail::onnx::ModelProto model;
    REQUIRE(model.ParseFromString(read_file(path)));
    return model.graph();
  }

  // The types of its nodes, with spaces between them.
  std::string ops() const {
    std::string listed;
    for (const auto all = graph(); const auto& node : all.node())
      listed += (listed.empty() ? "" : " ") + node.op_type();
    return listed;
  }

  // As in "x[batch, 3] y[y_0]".
  std::string ends() const {
    std::string listed;
    const auto all = graph();
    for (const auto* side : {&all.input(), &all.output()}) {
      for (const auto& end : *side) {
        Names extents;
        for (const auto& axis : end.type().tensor_type().shape().dim()) {
          extents.push_back(axis.has_dim_value() ? std::to_string(axis.dim_value())
                                                 : axis.dim_param());
        }
        listed += fmt::format("{}{}[{}]", listed.empty() ? "" : " ", end.name(),
                              fmt::join(extents, ", "));
      }
    }
    return listed;
  }

  Names initializers() const {
    Names names;
    for (const auto all = graph(); const auto& each : all.initializer())
      names.push_back(each.name());
    return names;
  }

  // Its first output, by reel's importer.
  Tensor run(const Tensors& inputs) const {
    const Scope eager = Store().as_default();
    const Model model = load_model(path);
    const auto& [ins, outs, method] = model.signatures.at("serving_default");
    const auto all = graph();
    Feeds feeds;
    for (int i = 0; i < all.input_size(); ++i)
      feeds.push_back({ins.at(all.input(i).name()), inputs.at(i)});
    return model.session.run(outs, feeds).at(all.output(0).name());
  }

  Folder folder;
  std::filesystem::path path = folder / "m.onnx";
};

Tensor floats(const Shape& shape) { return noise(shape, -1, 1, float32); }

OnnxOptions with_free(const FreeAxes& axes) { return {.inputs = {{"x", axes}}}; }

}  // namespace

TEST_CASE_METHOD(InGraph, "a graph goes to ONNX with its names, free sizes and present weights",
                 "[onnx]") {
  const OnnxFile file;
  const Tensor x = placeholder(float32, {unknown, 3}, "x");
  const Variable w(zeros({3, 2}), {.name = "w"});
  const Tensor y = identity(matmul(x, w) * placeholder(float32, {unknown}, "gain"), "y");
  CHECK(
      refuses<FailedPrecondition>([&] { save_onnx(file.path, session, {y}); }, "not initialized"));
  session.assign(w, ones({3, 2}));

  save_onnx(file.path, session, {y});
  CHECK(file.ends() == "x[x_0, 3] gain[gain_0] y[y_0, 2]");
  CHECK(file.initializers() == Names{"w"});
  CHECK(near(file.run({ones({5, 3}), tensor({1.F, 2.F})})(4), tensor({3, 6})));

  save_onnx(file.path, session, {"y", x, y},
            {.inputs = {{.name = "g", .tensor = "gain", .shape = Shape{2}}, {"x", {{-2, "batch"}}}},
             .output_names = {"out"}});
  CHECK(file.ends() == "g[2] x[batch, 3] out[out_0, 2] x_1[x_1_0, 3] y[y_0, 2]");

  const auto refuses_options = [&](const OnnxOptions& options, std::string_view text) {
    return refuses([&] { save_onnx(file.folder / "other.onnx", session, {y}, options); }, text);
  };
  CHECK(refuses_options(with_free({{1, "width"}}), "was recorded with the extent 3"));
  CHECK(refuses_options({.inputs = {{.name = "x", .shape = Shape{2, 4}}}}, "has shape [?, 3]"));
  CHECK(refuses_options({.inputs = {{"x"}, {"x"}}}, "given twice"));
  CHECK(refuses_options({.inputs = {{"x"}}, .output_names = {"x"}}, "a name of its own"));
  CHECK(refuses_options({.output_names = {"a", "b"}}, "2 names for 1 outputs"));
  CHECK(refuses([&] { save_onnx(file.path, session, {}); }, "at least one output"));
  CHECK(refuses([&] { save_onnx(file.path, session, {group({})}); }, "not a tensor"));
  CHECK(file.folder.files() == Names{"m.onnx"});
}

TEST_CASE_METHOD(InGraph, "all that ONNX lacks is listed at once, unless a fixed flag rules it out",
                 "[onnx]") {
  const OnnxFile file;
  const Tensor x = placeholder(float32, {2}, "x");
  const Tensor training = placeholder(boolean, {}, "training");
  const Variable calls(zeros({2}));
  const Tensor y = cond(
      training, [&] { return calls.assign_add(distributed::all_reduce(x)); }, [&] { return -x; });
  session.initialize_remaining();
  for (const char* op : {"AllReduce", "AssignAddVariableOp"}) {
    CHECK(refuses<Unimplemented>([&] { save_onnx(file.path, session, {y}); }, op));
  }
  CHECK(file.folder.files().empty());
  save_onnx(file.path, session, {y}, {.output_names = {"y"}, .fixed = {{training, tensor(false)}}});
  CHECK(file.ends() == "x[2] y[2]");
  CHECK(file.ops() == "Neg");
}

TEST_CASE_METHOD(InGraph, "what an ONNX file cannot say well gets a warning", "[onnx]") {
  const OnnxFile file;
  const Warnings warnings;
  save_onnx(file.path, session, {erf(placeholder(float64, Shape::any(), "x"))});
  REQUIRE(warnings.all.size() == 3);
  CHECK(mentions(warnings.all[0], "in float64: Erf"));
  CHECK(mentions(warnings.all[1], "the rank of \"x\""));
}

TEST_CASE_METHOD(InStore, "the transposes between channels-first ops cancel, also after an import",
                 "[onnx]") {
  const OnnxFile file;
  nn::Conv first(4, 3, {.padding = Padding::same, .bias_initializer = init::ones()});
  nn::Conv second(4, 3, {.use_bias = false});
  nn::DepthwiseConv third(1, 1);
  nn::BatchNorm norm;
  nn::Dense head(5);
  const auto net = trace([&](const Tensor& images) {
    const Tensor x = max_pool(relu(first(images)), 2);
    const Tensor y = relu6(norm(second(pad(x, {{0, 0}, {1, 1}, {1, 1}, {0, 0}})), false) + x);
    return head(mean(concat({leaky_relu(third(y)), x}, -1), {1, 2}));
  });
  OnnxOptions options = with_free({{0, "batch"}});
  options.assume_finite = true;
  save_onnx(file.path, net, std::tuple(floats({1, 8, 8, 3})), options);
  const std::string front = "Transpose Conv Relu MaxPool Pad Conv ";
  const std::string back = "BatchNormalization Add Clip Conv LeakyRelu Concat ReduceMean Gemm";
  CHECK(file.ops() == front + back);
  const Tensor images = floats({3, 8, 8, 3});
  CHECK(near(file.run({images}), net(images)));

  const OnnxFile again;
  save_onnx(again.path, load_model(file.path).session, {"output_0"}, {.assume_finite = true});
  // An import makes the variance a constant, which then scales the scale.
  CHECK(again.ops() == front + "Mul " + back);
  CHECK(again.ends() == "x[x_0, 8, 8, 3] output_0[output_0_0, 5]");
  CHECK(near(again.run({images}), net(images)));
}

TEST_CASE_METHOD(InStore, "an exported pool keeps NaN by a branch, and stays channels first",
                 "[onnx]") {
  const OnnxFile file;
  nn::Conv first(4, 3, {.padding = Padding::same});
  nn::Conv second(4, 1);
  const auto net = trace([&](const Tensor& images) { return second(max_pool(first(images), 2)); });
  const Tensor images = floats({2, 8, 8, 3});
  save_onnx(file.path, net, std::tuple(images));
  CHECK(file.ops() ==
        "Transpose Conv MaxPool GlobalAveragePool ReduceSum Mul IsNaN If Conv Transpose");
  CHECK(near(file.run({images}), net(images)));
  const Tensor spoiled = where(reshape(arange(8), {8, 1}) == 0, NAN, images);
  CHECK(same(isnan(file.run({spoiled})), isnan(net(spoiled))));
}

TEST_CASE_METHOD(InStore, "a weight that is used in two ways is in an ONNX file once", "[onnx]") {
  const OnnxFile file;
  const Variable table(floats({300, 64}), {.name = "table"});
  const Tensor frozen = floats({64, 300});
  const auto model = trace([&](const Tensor& ids) {
    const Tensor x = gather(table, ids);
    return matmul(x, table, {.transpose_b = true}) + matmul(x, frozen) + matmul(x * x, frozen) +
           zeros({100, 1, 1, 300});
  });
  const Tensor ids = tensor({{1, 7}});
  save_onnx(file.path, model, std::tuple(ids));
  CHECK(std::filesystem::file_size(file.path) < 2 * 300 * 64 * sizeof(float) + 4000);
  CHECK(near(file.run({ids}), model(ids)));
}

TEST_CASE_METHOD(InStore, "a traced function or a recording is right at other sizes in ONNX",
                 "[onnx]") {
  const OnnxFile file;
  nn::TransformerBlock block(2, 12);
  const auto encode = [&](const Tensor& x) { return mean(block(x, false, {.causal = true}), 1); };
  const FreeAxes free{{0, "batch"}, {1, "length"}};
  const Tensor other = floats({3, 9, 8});
  const Tensor wanted = encode(other);
  if (GENERATE(false, true)) {
    const Tracer tracer;
    const Tensor y = encode(tracer.input("x", floats({5, 7, 8}), free));
    save_onnx(file.path, tracer, {y}, {.output_names = {"output_0"}});
  } else {
    save_onnx(file.path, trace(encode), std::tuple(floats({1, 1, 8})), with_free(free));
  }
  CHECK(file.ends() == "x[batch, length, 8] output_0[output_0_0, 8]");
  CHECK(mentions(file.ops(), "LayerNormalization MatMul Add Gelu MatMul"));
  CHECK(near(file.run({other}), wanted));
}

TEST_CASE_METHOD(InStore, "a free size that is read as a number never reaches an ONNX file",
                 "[onnx]") {
  using Model = Tensor (*)(const Tensor&);
  const OnnxFile file;
  const Model model = GENERATE(values<Model>({
      [](const Tensor& x) { return sum(x) / x.shape()[0]; },
      [](const Tensor& x) { return sum(x) * (1. / static_cast<double>(x.shape()[0])); },
      [](const Tensor& x) { return reshape(x, {x.shape()[0] * 2, 2}); },
      [](const Tensor& x) { return x + ones({x.shape()[0], 4}); },
  }));
  CHECK(refuses(
      [&] { save_onnx(file.path, trace(model), std::tuple(zeros({7, 4})), with_free({{0, "n"}})); },
      "shape_of"));
  const Tracer tracer;
  const Tensor y = model(tracer.input("x", floats({7, 4}), {{0, "n"}}));
  CHECK(refuses([&] { save_onnx(file.path, tracer, {y}); }, "shape_of"));
  CHECK(file.folder.files().empty());
}

TEST_CASE_METHOD(InStore, "a tracer's free axes must be declared, with telling extents", "[onnx]") {
  const OnnxFile file;
  const Tracer tracer;
  const Tensor fixed = exp(tracer.input("x", floats({3})));
  const Tensor single = exp(tracer.input("one", floats({1}), {{0, "n"}}));
  CHECK(refuses([&] { save_onnx(file.path, tracer, {fixed}, with_free({{0, "n"}})); },
                "Tracer::input"));
  CHECK(refuses([&] { save_onnx(file.path, tracer, {single}); }, "record with another"));
  CHECK(refuses([&] { save_onnx(file.path, tracer.session(), {fixed}); }, "pass the tracer"));
  CHECK(refuses([&] { tracer.input("y", floats({3}), {{1, "n"}}); }, "axis 1"));
  CHECK(refuses<FailedPrecondition>(
      [&] {
        save_onnx(file.path, trace([](const Tensor& x) { return x; }), std::tuple(ones({1})));
      },
      "eager"));
  save_onnx(file.path, tracer, {tracer.name("y", fixed)});
  CHECK(file.ends() == "x[3] y[3]");
}

TEST_CASE_METHOD(InStore,
                 "a traced function's updates are refused, and its draws stay random in ONNX",
                 "[onnx]") {
  const OnnxFile file;
  const Variable calls(zeros({}));
  const auto counting = trace([&](const Tensor& x) {
    calls.assign_add(tensor(1.F));
    return x;
  });
  CHECK(refuses<Unimplemented>(
      [&] { save_onnx(file.path, counting, std::tuple(ones({2})), with_free({{0, "n"}})); },
      "AssignAdd"));
  CHECK(near(calls, 0));

  const auto noisy = trace(
      [](const Tensor& x) { return random::normal(shape_of(x)) - random::normal(shape_of(x)); });
  save_onnx(file.path, noisy, std::tuple(ones({2})), with_free({{0, "n"}}));
  CHECK(near(mean(square(file.run({ones({20000})}))), 2, 0.05));
}

TEST_CASE_METHOD(InStore, "a draw by a key gives reel's own numbers in ONNX", "[onnx]") {
  using Draw = Tensor (*)(const Tensor&);
  const OnnxFile file;
  const Draw draw = GENERATE(values<Draw>({
      [](const Tensor& key) { return random::uniform({7}, {.seed = key}); },
      [](const Tensor& key) { return random::normal({7}, {.dtype = float64, .seed = key}); },
      [](const Tensor& key) { return random::truncated_normal({99}, {.seed = key}); },
      [](const Tensor& key) { return random::gamma({50}, tensor(0.5), key); },
      [](const Tensor& key) { return random::integers({9}, -2, 9, random::split(key)(1)); },
  }));
  save_onnx(file.path, trace(draw), std::tuple(random::key(1)));
  CHECK(near(file.run({random::key(2)}), draw(random::key(2))));
}

TEST_CASE("an op of an ONNX file that reel lacks is exported as it came", "[onnx]") {
  const OnnxFile file;
  const auto model_of = [&](const char* domain, int version) {
    save_onnx(file.path, trace([](const Tensor& x) { return exp(x); }), std::tuple(ones({2})));
    detail::onnx::ModelProto model;
    REQUIRE(model.ParseFromString(read_file(file.path)));
    auto& node = *model.mutable_graph()->mutable_node(0);
    node.set_op_type("Mystery");
    node.set_domain(domain);
    auto& opset = *(*domain == '\0' ? model.mutable_opset_import(0) : model.add_opset_import());
    opset.set_domain(domain);
    opset.set_version(version);
    write_file(file.path, model.SerializeAsString());
    return load_model(file.path);
  };
  save_onnx(file.path, model_of("com.example", 3).session, {"output_0"});
  CHECK(file.ops() == "Mystery");
  CHECK(mentions(read_file(file.path), "com.example\x10\x03"));
  CHECK(refuses<Unimplemented>(
      [&] { save_onnx(file.path, model_of("", 23).session, {"output_0"}); }, "Mystery"));
}

TEST_CASE_METHOD(InStore, "an ONNX model and its external data are replaced together", "[onnx]") {
  const OnnxFile file;
  const Variable small(zeros({300}), {.name = "a"});
  const Variable large(zeros({4, 300}), {.name = "b"});
  const Variable gain(zeros({}), {.name = "c"});
  const auto model = trace([&](const Tensor& x) { return (x + small + large) * gain; });
  const auto save = [&](float number, bool external) {
    for (const Variable& weight : {small, large, gain}) weight.assign(full(weight.shape(), number));
    save_onnx(file.path, model, std::tuple(tensor(0.F)), {.external_data = external});
  };
  const auto result = [&] { return number(max(file.run({tensor(0.F)}))); };
  save(1, true);
  const auto all = file.graph();
  CHECK(all.initializer(1).external_data(0).value() == "4096");
  CHECK(all.initializer(2).has_raw_data());

  bool saw_old = false;
  for (int stops = 1; killed_after(stops, [&] { save(2, true); }); ++stops) {
    INFO(stops);
    const double found = result();
    CHECK((found == 2 || found == 8));
    saw_old |= found == 2;
  }
  CHECK(saw_old);
  CHECK(result() == 8);
  CHECK(file.folder.files().size() == 2);
  save(3, false);
  CHECK(result() == 18);
  CHECK(file.folder.files() == Names{"m.onnx"});

  save(1, true);
  std::filesystem::copy_file(file.path, file.folder / "backup");
  save(2, true);
  CHECK(near(load_model(file.folder / "backup").session.run("a:0"), ones({300})));
}

}  // namespace reel::test
