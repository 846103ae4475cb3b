// A custom gradient travels with its graph, or is refused.
#include "trace/formats/tensorflow/fixtures.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

Tensor slope_by_name(const Model& model, const Tensor& at, int order = 1) {
  const Scope recording = model.graph.as_default();
  Tensor y = model.graph.tensor("loss:0");
  for (int i = 0; i < order; ++i) y = gradients(y, {model.graph.tensor("x:0")})[0];
  model.session.initialize_remaining();
  return model.session.run(y, {{"x:0", at}});
}

// The slope of "loss" by "x" is the same after one export, and after two.
void check_slope_travels(const Graph& graph, const Tensor& at, const Tensor& slope) {
  const Case example{{{"x", at}}, {{"slope_of_loss", slope}}};
  const Model once = exported_and_imported(graph, example);
  const Model twice = exported_and_imported(once.graph, example);
  CHECK(near(slope_by_name(once, at), slope));
  CHECK(near(slope_by_name(twice, at), slope));
}

Model with_override(const std::string& type, const Names& inputs, const std::string& gradient) {
  return imported(
      file_of({typed_node("x", "Placeholder", "DT_FLOAT", {2}),
               float_constant("three", "3"),
               {"loss", type, inputs, "", {{"_gradient_op_type", "s: '" + gradient + "'"}}}}));
}

}  // namespace

TEST_CASE("a SavedModel's gradient rules are followed, with what they capture", "[export]") {
  const Folder folder;
  const Case example = Case::read("rules");
  const Model loaded = load_model(fixture("rules"));
  save_model(folder / "again", loaded.session, {.signatures = loaded.signatures});
  for (const Model& model : {load_model(folder / "again"), loaded}) {
    const ModelSignature& served = model.signatures.at("serving_default");
    const Tensor x = model.graph.tensor(served.inputs.at("x"));
    const Tensor y = model.graph.tensor(served.outputs.at("y"));
    const Tensors slopes = gradients(y, {x, model.graph.tensor("w:0")});
    const Tensors got = model.session.run({y, slopes[0], slopes[1]}, {{x, example.feeds.at("x")}});
    CHECK(near(got[0], example.expected.at("y")));
    CHECK(near(got[1], example.expected.at("by_x")));
    CHECK(near(got[2], example.expected.at("by_w")));
  }
}

TEST_CASE("an op that borrows another's gradient has it", "[export]") {
  const Tensor at = tensor({-1.5F, 0.25F});
  const Model through = with_override("Floor", {"x"}, "Identity");
  CHECK(near(through.session.run("loss:0", {{"x:0", at}}), tensor({-2, 0})));
  check_slope_travels(through.graph, at, ones({2}));
  check_slope_travels(with_override("Mul", {"three", "x"}, "Sub").graph, at, -ones({2}));
  // TensorFlow's rule for tanh reads the op's result.
  check_slope_travels(with_override("Neg", {"x"}, "Tanh").graph, at, 1 - square(at));
}

TEST_CASE("a rule that the file lacks is refused, even after an export, but the op runs") {
  const Tensor at = tensor({-1.5F, 0.25F});
  const Model guided = with_override("Relu", {"x"}, "GuidedRelu");
  const Model barred = imported(file_of({float_input("x"), {"loss", "PreventGradient", {"x"}}}));
  CHECK(near(guided.session.run("loss:0", {{"x:0", at}}), relu(at)));
  CHECK(refuses<Unimplemented>([&] { slope_by_name(guided, at); }, "GuidedRelu"));
  for (const Model& model : {guided, barred}) {
    CHECK(refuses<Unimplemented>([&] { slope_by_name(model, at); }, "loss"));
    CHECK(refuses<Unimplemented>([&] { slope_by_name(imported(export_graph(model.graph)), at); },
                                 "loss"));
  }
}

TEST_CASE("a function's gradient function is followed") {
  const Model model = imported(GraphFile::parse(R"(
      node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
      node { name: 'loss' op: 'f' input: 'x' }
      library {
        function { signature { name: 'f' input_arg { name: 'a' } output_arg { name: 'r' type: DT_FLOAT } }
                   node_def { name: 'n' op: 'Neg' input: 'a' } ret { key: 'r' value: 'n:y:0' } }
        function { signature { name: 'g' input_arg { name: 'a' } input_arg { name: 'dy' }
                               output_arg { name: 'r' type: DT_FLOAT } }
                   node_def { name: 'n' op: 'Mul' input: ['a', 'dy'] } ret { key: 'r' value: 'n:z:0' } }
        gradient { function_name: 'f' gradient_func: 'g' } })"));
  CHECK(near(slope_by_name(model, tensor(7.F)), 7));
}

TEST_CASE_METHOD(InGraph, "an export keeps a custom gradient", "[export]") {
  const Tensor x = placeholder(float32, {unknown}, "x");
  const Tensor at = tensor({0.5F, 100.F});
  SECTION("that is there to avoid a NaN") {
    const Tensor power = exp(x);
    const auto rule = [=](auto&, auto&, const Tensor& g) { return Tensors{g - g / (1 + power)}; };
    identity(custom_gradient(log(1 + power), {x}, rule), "loss");
    check_slope_travels(graph, at, sigmoid(at));
    const Tensor near_zero = tensor({0.5F});
    CHECK(near(slope_by_name(imported(export_graph(graph)), near_zero, 2),
               sigmoid(near_zero) * sigmoid(-near_zero)));
  }
  SECTION("that reads a variable and its own output") {
    const Variable strength(tensor(-3.F));
    const auto rule = [=](auto&, const Tensor& y, const Tensor& g) {
      return Tensors{g * y * strength};
    };
    identity(custom_gradient(x * 2, {x}, rule), "loss");
    check_slope_travels(graph, at, at * -6);
    CHECK(near(slope_by_name(imported(export_graph(graph)), at, 2), at * 18));
  }
  SECTION("in a loop") {
    const auto rule = [](auto&, auto&, const Tensor& g) { return Tensors{g * 3}; };
    const auto pass = [&](const Tensor& i, const Tensor& y) {
      return std::pair(i + 1, custom_gradient(round(y), {y}, rule));
    };
    const auto goes_on = [](const Tensor& i, const Tensor&) { return i < 2; };
    identity(while_loop(goes_on, pass, std::pair(tensor(0), x)).second, "loss");
    CHECK(near(slope_by_name(imported(export_graph(graph)), at), tensor({9, 9})));
  }
}

TEST_CASE_METHOD(InGraph, "a rule that cannot be exported costs only the gradient") {
  const Tensor x = placeholder(float32, {}, "x");
  const Tensor strength = placeholder(float32, {}, "strength");
  const CustomOp opaque{.name = "opaque", .kernel = [](const Tensors& in) { return in[0]; }};
  const int kind = GENERATE(0, 1, 2);
  const auto rule = [=](auto&, auto&, const Tensor& g) {
    return Tensors{kind == 0 ? g * strength : kind == 1 ? opaque({g}) : g * random::normal({})};
  };
  identity(custom_gradient(x + 1, {x}, rule), "loss");
  const Model model = imported(export_graph(graph));
  CHECK(near(model.session.run("loss:0", {{"x:0", tensor(4.F)}}), 5));
  CHECK(refuses<Unimplemented>([&] { slope_by_name(model, tensor(4.F)); }, "lacks its rule"));
}

TEST_CASE_METHOD(InGraph, "a copy of a graph follows what a rule captures") {
  const Tensor x = placeholder(float32, {}, "x");
  const Variable w(tensor(2.F));
  const Tensor cube = pow(x, 3);
  const auto rule = [=](auto&, auto&, const Tensor& g) { return Tensors{g * cube * w}; };
  const Tensor loss = identity(custom_gradient(cube * w, {x}, rule), "loss");
  session.initialize_remaining();

  const Graph frozen = freeze(session, {loss});
  CHECK(near(slope_by_name({frozen, Session(frozen), {}, {}}, tensor(2.F)), 16));
  const Tensor other = placeholder(float32, {}, "other");
  const Tensor slope = gradients(copy_with_swaps({loss}, {{x, other}})[0], {other})[0];
  CHECK(near(session.run(slope, {{x, tensor(2.F)}, {other, tensor(3.F)}}), 54));
}

TEST_CASE_METHOD(InGraph, "an export keeps the gradient of a recomputed block", "[export]") {
  const Tensor x = placeholder(float32, {2}, "x");
  const Variable w(tensor(5.F));
  identity(recompute([&] { return sin(x) * w + 0 * random::uniform({2}); }) - x, "loss");
  const Tensor at = tensor({0.5F, 2.F});
  check_slope_travels(graph, at, cos(at) * 5 - 1);
}

TEST_CASE("a custom op without a rule has no slope of zero") {
  const CustomOp half{.name = "half", .kernel = [](const Tensors& in) { return in[0] / 2; }};
  CHECK(refuses<Unimplemented>(
      [&] { grad([&](const Tensor& x) { return half({x}) * x; })(tensor(6.F)); }, "half"));
  CHECK(near(grad([&](const Tensor& x) { return stop_gradient(half({x})) * x; })(tensor(6.F)), 3));
}

}  // namespace reel::test
