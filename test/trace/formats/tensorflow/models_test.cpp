// Whole graphs, in and out.
#include <algorithm>
#include <clocale>
#include <locale>

#include <nlohmann/json.hpp>

#include "trace/formats/tensorflow/fixtures.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

// The same recurrent model with Switch and Merge, and with functions.
void for_each_encoding(const std::function<void(const std::string&, const Case&)>& test) {
  for (const std::string folder : {"ref", "resource"}) {
    DYNAMIC_SECTION(folder) { test(folder, Case::read(folder + "/before")); }
  }
}

Model restored_model(const std::string& folder) {
  return load_model(fixture(folder + "/model.meta"), {.checkpoint = fixture(folder)});
}

void train_as_tensorflow_did(const Model& model, const std::string& folder, const Case& example) {
  Feeds feeds = example.feed_list();
  feeds.push_back({"training:0", tensor(true)});
  for (int step = 0; step < 3; ++step) model.session.run("train", feeds);
  const Folder out;
  const NamedTensors got = load_tensors(present(model.saver).save(model.session, out / "m"));
  const NamedTensors wanted = load_tensors(fixture(folder + "/trained"));
  CHECK(got.size() == wanted.size());
  for (const auto& [key, value] : wanted) {
    INFO(key);
    CHECK(near(got.at(key), value, 1e-4));
  }
}

}  // namespace

TEST_CASE("a model of TensorFlow's runs and keeps training") {
  for_each_encoding([](const std::string& folder, const Case& example) {
    const Model model = restored_model(folder);
    example.check(model.session);
    CHECK(strings_of(model.session.run("summary:0", example.feed_list())) ==
          Names{read_file(fixture(folder + "/summary"))});
    train_as_tensorflow_did(model, folder, example);
  });
}

TEST_CASE("an imported model trains the same after an export, binary or text") {
  for_each_encoding([](const std::string& folder, const Case& example) {
    const Model first = restored_model(folder);
    const GraphFile file = export_graph(first.graph, {.saver = first.saver});
    for (const std::string& contents : {file.bytes(), file.text()}) {
      const Model model = imported(GraphFile::parse(contents));
      present(model.saver).restore(model.session, fixture(folder));
      train_as_tensorflow_did(model, folder, example);
    }
  });
}

TEST_CASE("an imported graph is extended and differentiated, through its loops and branches") {
  for_each_encoding([](const std::string& folder, const Case& example) {
    const Model model = restored_model(folder);
    const Scope recording = model.graph.as_default();
    const Tensor slope =
        gradients(model.graph.tensor("loss:0") * 2, {model.graph.tensor("x:0")})[0];
    CHECK(near(model.session.run(slope, example.feed_list()), example.expected.at("slope") * 2,
               1e-4));
    CHECK(near(model.session.run("loss:0", {{"y:0", ones({1, 1, 2})}, {"x:0", zeros({1, 1, 2})}}),
               2));
    CHECK(names_of(trainable_variables()) ==
          Names{"net/w:0", "net/bias/part_0:0", "net/bias/part_1:0"});
    CHECK(get_collection<std::int64_t>("numbers") == std::vector<std::int64_t>{1, 2});
    CHECK(get_collection<std::string>("notes") == Names{"plain"});
  });
}

TEST_CASE("the order of the nodes in a file does not matter") {
  const GraphFile file = GraphFile::load(fixture("ref/model.meta"));
  const Names names = file.node_names();
  GraphFile shuffled = file;
  for (const std::string& name : names) shuffled.remove_node(name);
  for (const auto at : random::permutation(names.size(), 1).to_vector<std::int64_t>()) {
    shuffled.set_node(file.node(names[at]));
  }
  const Model model = imported(shuffled);
  present(model.saver).restore(model.session, fixture("ref"));
  train_as_tensorflow_did(model, "ref", Case::read("ref/before"));
}

TEST_CASE("a model with an update in a branch freezes to one that loads", "[export]") {
  for_each_encoding([](const std::string& folder, Case example) {
    const Model model = restored_model(folder);
    example.expected.erase("slope");
    for (const Feeds& fixed : {Feeds{}, Feeds{{"training:0", tensor(false)}}}) {
      const Graph frozen = freeze(model.session, {"y:0"}, {.fixed = fixed});
      CHECK(export_graph(frozen).text().find("Assign") == std::string::npos);
      example.check(exported_and_imported(frozen, example).session);
    }
  });
}

TEST_CASE("an exported loop can be differentiated", "[export]") {
  for_each_encoding([](const std::string& folder, const Case& example) {
    const Graph frozen = freeze(restored_model(folder).session, {"loss:0"});
    const Case slope{example.feeds, {{"slope_of_loss", example.expected.at("slope")}}};
    const Model model = exported_and_imported(frozen, slope);
    identity(gradients(model.graph.tensor("loss:0"), {model.graph.tensor("x:0")})[0],
             "slope_of_loss");
    slope.check(model.session);
  });
}

TEST_CASE("a SavedModel brings its variables, signatures and functions, and can be saved again") {
  const Folder folder;
  const auto call = [](const Model& model, int n) {
    const auto& [inputs, outputs, method] = model.signatures.at("serving_default");
    return model.session.run(outputs, {{inputs.at("x"), ones({2})}, {inputs.at("n"), tensor(n)}});
  };
  const Model model = load_model(fixture("saved_model"));
  CHECK(near(call(model, 1).at("y"), tensor({-2, -3})));
  save_model(folder / "again", model.session, {.signatures = model.signatures});
  const auto results = call(load_model(folder / "again"), 2);
  CHECK(near(results.at("y"), tensor({5, 10})));
  CHECK(near(results.at("calls"), 2));
  CHECK(refuses<FailedPrecondition>([&] { save_model(folder / "again", model.session); },
                                    "not an empty folder"));
  CHECK(refuses<Error>([&] { load_model(folder / "again", {.tags = {"train"}}); }, "only with"));
}

TEST_CASE("a SavedModel's variables are saved with its list of objects") {
  const Folder folder;
  const Model model = load_model(fixture("saved_model"));
  const CheckpointReader saved(present(model.saver).save(model.session, folder / "m"));
  CHECK(saved.keys() == CheckpointReader(fixture("saved_model")).keys());

  const Scope recording = model.graph.as_default();
  get_variable("unused", {});
  const Warnings warnings;
  save_model(folder / "again", model.session);
  CHECK(warnings.all.at(0).find("unused") != std::string::npos);
}

TEST_CASE("a bare GraphDef's own saver tells which variables a checkpoint has") {
  GraphFile file = GraphFile::load(fixture("ref/model.meta")).graph_def();
  file.set_node({"metric", "VariableV2", {}, "", {{"dtype", float_type}, {"shape", "shape {}"}}});
  const Model model = imported(file);
  present(model.saver).restore(model.session, fixture("ref"));
  Case::read("ref/before").check(model.session);
}

TEST_CASE_METHOD(InGraph, "a meta graph brings back collections and a saver, but no values") {
  const Folder folder;
  const Variable w = get_variable("w", {}, {.initializer = init::constant(1)});
  const Tensor loss = identity(2 * w, "loss");
  const Operation train = optim::Adam({0.1}).minimize(loss);
  add_to_collection("tensors", loss);
  add_to_collection("rates", 0.5);
  add_to_collection("objects", std::pair(1, 2));
  session.initialize_remaining();
  session.run(train);
  Saver({.with_graph = true}).save(session, folder / "m", 20);
  CHECK(folder.files() ==
        Names{"checkpoint", "m-20.data-00000-of-00001", "m-20.index", "m-20.meta"});
  const GraphFile file = GraphFile::load(folder / "m-20.meta");
  const GraphFile limited = export_graph(graph, {.collections = {{"rates"}}});

  const InGraph other;
  for (const std::string prefix : {"a", "b"}) {
    const ImportedGraph brought = import_graph(file, {.prefix = prefix});
    const Variable copy = trainable_variables(prefix).at(0);
    CHECK(copy.name() == prefix + "/w:0");
    CHECK(refuses<FailedPrecondition>([&] { other.session.run(copy); }, "not initialized"));
    present(brought.saver).restore(other.session, folder.path());
    CHECK(near(other.session.run(copy), 0.9));
    other.session.run(get_collection<Operation>(keys::train_op, prefix).at(0));
    CHECK(near(other.session.run(get_collection<Tensor>("tensors", prefix).at(0)), 1.6));
  }
  CHECK(get_collection<double>("rates") == std::vector{0.5, 0.5});
  CHECK(get_collection<std::any>("objects").empty());

  const InGraph third;
  import_graph(limited);
  CHECK(get_collection<double>("rates").size() == 1);
  CHECK(get_collection<Tensor>("tensors").empty());
}

TEST_CASE_METHOD(InGraph, "an import can replace inputs and forget devices") {
  const GraphFile file = file_of({float_input("x"), {"y", "Neg", {"x"}, "/gpu:3"}});
  import_graph(file, {.inputs = {{"x:0", tensor(2.F)}}, .clear_devices = true});
  CHECK(near(session.run("import/y:0"), -2));
  CHECK(import_graph(file).prefix == "import_1/");
  CHECK(graph.operation("import_1/y").device() == "/device:GPU:3");
}

TEST_CASE("a frozen file that still updates a moving mean can be mended node by node") {
  GraphFile file = file_of({
      float_input("x"),
      {"training", "Placeholder", {}, "", {{"dtype", "type: DT_BOOL"}}},
      float_constant("mean", "1"),
      {"mean/read", "Identity", {"mean"}},
      {"gate", "Switch", {"x", "training"}},
      {"mean_gate", "RefSwitch", {"mean", "training"}},
      {"update", "AssignSub", {"mean_gate:1", "gate:1"}, "", {{"use_locking", "b: false"}}},
      {"read_gate", "Switch", {"mean/read", "training"}},
      {"centred", "Sub", {"gate", "read_gate"}},
      {"y", "Merge", {"centred", "update"}},
  });
  file.set_node({"mean_gate", "Switch", {"mean/read", "training"}});
  NodeDefinition update = file.node("update");
  update.type = "Sub";
  CHECK(update.attributes.erase("use_locking") == 1);
  file.set_node(update);
  CHECK(file.output_names() == Names{"y"});
  CHECK(near(
      imported(file).session.run("y:0", {{"x:0", tensor(5.F)}, {"training:0", tensor(false)}}), 4));
  CHECK(refuses<NotFound>([&] { file.node("z"); }, "no node \"z\""));
}

TEST_CASE("a read of an old variable is ordered as its consumers are") {
  const Model model = imported(file_of({
      {"v", "VariableV2", {}, "", {{"dtype", float_type}, {"shape", "shape {}"}}},
      float_constant("one", "1"),
      {"init", "Assign", {"v", "one"}},
      {"v/read", "Identity", {"v"}},
      {"after", "Neg", {"v/read", "^step"}},
      {"step", "AssignAdd", {"v", "one", "^before"}},
      {"before", "Identity", {"v/read"}},
  }));
  model.session.run("init");
  const Tensors values = model.session.run({"before:0", "after:0"});
  CHECK(near(values[0], 1));
  CHECK(near(values[1], -2));
}

TEST_CASE("ops that reel lacks load, and fail only the runs that need them, all named") {
  const Model model = imported(file_of(
      {float_input("x"), {"a", "Strange", {"x"}}, {"b", "Odd", {"a:1"}}, {"y", "Neg", {"x"}}}));
  CHECK(unsupported_ops(model.graph) == Names{"Odd", "Strange"});
  CHECK(near(model.session.run("y:0", {{"x:0", ones({})}}), -1));
  for (const char* type : {"Odd", "Strange"}) {
    CHECK(refuses<Unimplemented>([&] { model.session.run("b", {{"x:0", ones({})}}); }, type));
  }
  CHECK(export_graph(model.graph).node("b").inputs == Names{"a:1"});
}

TEST_CASE_METHOD(InGraph, "a graph that makes no sense is refused by its node") {
  const auto refused = [](const std::vector<NodeDefinition>& nodes, std::string_view text) {
    return refuses<Error>([&] { import_graph(file_of(nodes)); }, text);
  };
  CHECK(refused({{"a", "Neg", {"b"}}, {"b", "Neg", {"a"}}}, "cycle"));
  CHECK(refused({{"a", "Neg", {"absent"}}}, "absent"));
  CHECK(refused({float_input("x"), {"sum", "Add", {"x"}}}, "sum"));
  CHECK(refused({float_input("x"), {"a", "Neg", {"x:4"}}}, "no output 4"));
  const std::string prefix = import_graph(file_of({float_constant("x", "3")})).prefix;
  CHECK(near(session.run(prefix + "x:0"), 3));
}

TEST_CASE("a graph with a changed byte is imported or refused, and never crashes") {
  const std::string whole = GraphFile::load(fixture("ops/indexing.pb")).bytes();
  const Warnings quiet;
  restart_noise();
  int refusals = 0;
  for (const double at : noise({200}, 0, static_cast<double>(whole.size())).to_vector<double>()) {
    std::string changed = whole;
    changed[static_cast<std::size_t>(at)] ^= 1;
    try {
      imported(GraphFile::parse(changed));
    } catch (const Error&) {
      ++refusals;
    }
  }
  CHECK(refusals > 50);
}

TEST_CASE_METHOD(InStore, "a traced function is exported with its variables", "[export]") {
  nn::Dense dense(3);
  const auto function = trace([&](const Tensor& x) { return tanh(dense(x)); });
  const Tensor x = noise({2, 4}, -1, 1, float32);
  const Case example{{{"input_0", x}}, {{"output_0", function(x)}}};
  const Model model = exported_and_imported(function.graph(x), example);
  model.session.initialize_remaining();
  example.check(model.session);
}

TEST_CASE("files are read and written the same in any locale, and floats keep their bits") {
  struct Continental : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const Folder folder;
  const Tensor odd = tensor({0.1F, -0.F, inf, -inf, nan, 1e-39F, 1234.5F});
  const auto write_and_read = [&] {
    const InGraph opened;
    constant(odd, "odd");
    identity(leaky_relu(placeholder(float32, {}, "x"), 0.25), "y");
    const std::string text = export_graph(opened.graph).text();
    const Model model = imported(GraphFile::parse(text));
    CHECK(same(model.session.run("odd:0"), odd));
    CHECK(near(model.session.run("y:0", {{"x:0", tensor(-4.F)}}), -1));
    Names contents{text, save_checkpoint(folder / "m", {{"x", odd}}, {.step = 1000})};
    for (const char* name : {"x.npy", "x.safetensors"}) {
      save_tensors(folder / name, {{"x", zeros({1234})}});
      CHECK(CheckpointReader(folder / name).shape("x") == Shape{1234});
      contents.push_back(read_file(folder / name));
    }
    for (const char* name : {"g.svg", "g.html"}) {
      save_picture(folder / name, opened.graph);
      contents.push_back(read_file(folder / name));
    }
    profile([&] {
      model.session.run("y:0", {{"x:0", tensor(1.F)}});
    }).save_trace(folder / "trace.json");
    CHECK(nlohmann::json::accept(read_file(folder / "trace.json")));
    return contents;
  };
  const Names plain = write_and_read();
  std::locale::global(std::locale(std::locale::classic(), new Continental));
  // The build makes this locale, where the system has its definition.
  const bool has_c_locale = std::setlocale(LC_ALL, "de_DE.UTF-8") != nullptr;
  CHECK((has_c_locale || std::getenv("LOCPATH") == nullptr));
  const Names continental = write_and_read();
  std::locale::global(std::locale::classic());
  CHECK((continental == plain));
}

TEST_CASE("a file's chain of 200,000 nodes, last first, is run and differentiated", "[.slow]") {
  std::string text;
  for (int i = 200'000; i > 0; --i) {
    text += "node { name: 'n" + std::to_string(i) + "' op: 'Neg' input: 'n" +
            std::to_string(i - 1) + "' }";
  }
  const Model model = imported(GraphFile::parse(text + file_of({float_input("n0")}).text()));
  const Tensor x = model.graph.tensor("n0:0");
  const Tensor y = model.graph.tensor("n200000:0");
  const Tensors values = model.session.run({y, gradients(y, {x})[0]}, {{x, tensor(3.F)}});
  CHECK(near(values[0], 3));
  CHECK(near(values[1], 1));
}

TEST_CASE_METHOD(InGraph, "3 GB are saved and restored, but not frozen into a graph", "[.slow]") {
  const Folder folder;
  constexpr std::int64_t count = 750'000'000;
  const Variable large = get_variable("large", {count}, {.initializer = init::zeros()});
  const Tensor last = large.read()(-1);
  {
    const Session first(graph);
    first.assign(large, with_slice(broadcast_to(zeros({}), {count}), {-1}, 5));
    Saver().save(first, folder / "run/m");
  }
  Saver().restore(session, folder / "run");
  CHECK(near(session.run(last), 5));
  CHECK(refuses<ResourceExhausted>(
      [&] { export_graph(freeze(session, {last})).save(folder / "frozen.pb"); },
      "keep it in a variable"));
  CHECK(folder.files() == Names{"run"});
}

TEST_CASE("an update in an imported loop runs only if the loop needs it") {
  const auto entering = [](const std::string& name, const char* type, bool is_constant) {
    return NodeDefinition{
        name + "_in",
        type,
        {name},
        "",
        {{"frame_name", "s: \"loop\""}, {"is_constant", is_constant ? "b: true" : "b: false"}}};
  };
  for (const bool needed : {false, true}) {
    const Model model = imported(file_of({
        {"v", "VariableV2", {}, "", {{"dtype", float_type}, {"shape", "shape {}"}}},
        {"v/read", "Identity", {"v"}},
        float_constant("zero", "0"),
        float_constant("one", "1"),
        float_constant("five", "5"),
        {"init", "Assign", {"v", "zero"}},
        entering("zero", "Enter", false),
        entering("one", "Enter", true),
        entering("five", "Enter", true),
        entering("v", "RefEnter", true),
        {"merge", "Merge", {"zero_in", "next"}},
        {"less", "Less", {"merge", "five_in"}},
        {"goes_on", "LoopCond", {"less"}},
        {"gate", "Switch", {"merge", "goes_on"}},
        {"i", "Identity", {"gate:1"}},
        {"update", "AssignAdd", {"v_in", "one_in", "^i"}},
        {"add", "Add", needed ? Names{"i", "one_in", "^update"} : Names{"i", "one_in"}},
        {"next", "NextIteration", {"add"}},
        {"out", "Exit", {"gate"}},
    }));
    model.session.run("init");
    CHECK(near(model.session.run("out:0"), 5));
    CHECK(near(model.session.run("v/read:0"), needed ? 5 : 0));
  }
}

TEST_CASE("the old global normalization uses gamma only if its flag says so") {
  const auto normalized = [](const char* scales) {
    const Model model = imported(file_of({
        float_input("x"),
        float_constant("mean", "3"),
        float_constant("variance", "3.5"),
        float_constant("beta", "1"),
        float_constant("gamma", "2"),
        {"y",
         "BatchNormWithGlobalNormalization",
         {"x", "mean", "variance", "beta", "gamma"},
         "",
         {{"variance_epsilon", "f: 0.001"}, {"scale_after_normalization", scales}}},
    }));
    const Tensor batch = reshape(tensor({1.F, 2.F, 3.F, 6.F}), {4, 1, 1, 1});
    return squeeze(model.session.run("y:0", {{"x:0", batch}}));
  };
  CHECK(near(normalized("b: true"), tensor({-1.137785, -0.068892, 1., 4.206677})));
  CHECK(near(normalized("b: false"), tensor({-0.068892, 0.465554, 1., 2.603338})));
}

TEST_CASE("an imported norm that is spelled out keeps TensorFlow's gradient at zero") {
  const Model model = imported(file_of({
      {"x", "Placeholder", {}, "", {{"dtype", float_type}, {"shape", "shape { dim { size: 2 } }"}}},
      {"axis",
       "Const",
       {},
       "",
       {{"dtype", "type: DT_INT32"}, {"value", "tensor { dtype: DT_INT32 int_val: 0 }"}}},
      {"squares", "Square", {"x"}},
      {"total", "Sum", {"squares", "axis"}, "", {{"keep_dims", "b: false"}}},
      {"length", "Sqrt", {"total"}},
  }));
  const Tensor x = model.graph.tensor("x:0");
  const Tensor slope = gradients(model.graph.tensor("length:0"), {x})[0];
  CHECK(near(model.session.run(slope, {{x, zeros({2})}}), full({2}, nan)));
  CHECK(near(model.session.run(slope, {{x, tensor({3.F, 4.F})}}), tensor({0.6F, 0.8F})));
}

}  // namespace reel::test
