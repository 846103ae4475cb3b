// A saved model holds all that it needs, once.
#include <thread>

#include "trace/formats/tensorflow/fixtures.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

const ModelSignatures from_x_to_y{{"serving_default", {{{"x", "x:0"}}, {{"y", "y:0"}}}}};

}  // namespace

TEST_CASE_METHOD(InStore, "a SavedModel holds eager and graph variables, each once") {
  const Folder folder;
  const Variable eager = get_variable("w", {60, 60});
  const InGraph opened;
  const Variable own =
      get_variable("w", {60, 60}, {.initializer = init::constant(noise({60, 60}, -1, 1, float32))});
  const Variable unlisted(tensor(3.F), {.collections = Names{"mine"}});
  const Tensor y =
      identity(matmul(matmul(placeholder(float32, {1, 60}, "x"), eager), own) * unlisted, "y");
  optim::MovingAverage().apply({{own}});
  opened.session.initialize({unlisted});
  opened.session.initialize_remaining();
  const Feeds feeds{{"x:0", ones({1, 60})}};

  ExportOptions options{.signatures = from_x_to_y};
  if (GENERATE(false, true)) options.saver = Saver({.renamed = {{"only_this", own}}});
  save_model(folder / "m", opened.session, options);
  CHECK(std::filesystem::file_size(folder / "m/saved_model.pb") < 60UL * 60 * 4);
  CHECK(near(load_model(folder / "m").session.run("y:0", feeds), opened.session.run(y, feeds)));
}

TEST_CASE_METHOD(InGraph, "a checkpoint's graph does not hold its weights again", "[export]") {
  const Folder folder;
  const Tensor table = noise({5000}, -1, 1, float32);
  const Variable large(table, {.name = "large"});
  const Variable small(tensor({1.F, 2.F}), {.name = "small"});
  session.initialize_remaining();
  Saver({.with_graph = true}).save(session, folder / "m");
  CHECK(std::filesystem::file_size(folder / "m.meta") < 5000);

  const Model model = load_model(folder / "m.meta");
  model.session.initialize_remaining();
  CHECK(near(model.session.run("small:0"), tensor({1, 2})));
  CHECK(refuses<FailedPrecondition>([&] { model.session.run("large:0"); }, "not initialized"));
  present(model.saver).restore(model.session, folder / "m");
  CHECK(same(model.session.run("large:0"), table));

  const Model alone = imported(export_graph(graph));
  alone.session.initialize_remaining();
  CHECK(same(alone.session.run("large:0"), table));
}

TEST_CASE_METHOD(InStore, "a checkpoint's graph brings the eager variables that the saver lacks") {
  const Folder folder;
  const Variable eager(tensor(4.F));
  const InGraph opened;
  const Variable own(tensor(5.F), {.name = "own"});
  identity(eager * own, "y");
  opened.session.initialize_remaining();
  Saver({.variables = {{own}}, .with_graph = true}).save(opened.session, folder / "m");
  CHECK(near(load_model(folder / "m.meta", {.checkpoint = folder / "m"}).session.run("y:0"), 20));
}

TEST_CASE("a SavedModel's frozen weights stay frozen") {
  const Model model = load_model(fixture("rules"));
  const Scope its_variables = model.graph.as_default();
  CHECK(names_of(trainable_variables()) == Names{"w:0"});
}

TEST_CASE_METHOD(InGraph, "a model is not saved without a weight that it serves with") {
  const Folder folder;
  const Variable ready(tensor(1.F));
  identity(placeholder(float32, {}, "x") * ready * get_variable("forgotten", {}), "y");
  session.initialize({ready});
  CHECK(refuses<FailedPrecondition>(
      [&] { save_model(folder / "m", session, {.signatures = from_x_to_y}); }, "forgotten"));
  CHECK(folder.files().empty());
}

TEST_CASE("a model's assets are found, and go with it when it is saved again") {
  const Folder folder;
  const auto path_of_words = [](const Model& model) {
    const ModelSignature& served = model.signatures.at("serving_default");
    return strings_of(
        model.session.run(served.outputs.at("words"), {{served.inputs.at("x"), ones({1})}}))[0];
  };
  const Model first = load_model(fixture("rules"));
  CHECK(read_file(path_of_words(first)) == "ant\nbee\n");
  save_model(folder / "a", first.session, {.signatures = first.signatures});
  std::filesystem::rename(folder / "a", folder / "moved");
  const std::string path = path_of_words(load_model(folder / "moved"));
  CHECK(path == folder / "moved/assets/words.txt");
  CHECK(read_file(path) == "ant\nbee\n");
}

TEST_CASE("an old model's assets and init op are found, though a part of that cannot run") {
  const Folder folder;
  const auto write_model = [&](const std::string& asset) {
    const GraphFile nodes =
        file_of({listed_constant("file", "DT_STRING", {}, "string_val: 'a.txt'"),
                 typed_node("v", "VariableV2", "DT_STRING", {}),
                 {"set", "Assign", {"v", "file"}},
                 {"table", "InitializeTableFromTextFile", {"file"}},
                 {"init", "NoOp", {"^set", "^table"}}});
    write_file(folder / "saved_model.pbtxt", "meta_graphs { graph_def { " + nodes.text() + R"( }
        collection_def { key: 'local_variables' value { node_list { value: 'v:0' } } }
        signature_def { key: '__saved_model_init_op' value { outputs { key: 'k' value { name: 'init' } } } }
        collection_def { key: 'saved_model_assets' value { any_list { value {
          [type.googleapis.com/tensorflow.AssetFileDef] {
            tensor_info { name: 'file:0' } filename: ')" +
                                                 asset + "' } } } } } }");
  };
  const Warnings warnings;
  write_model("a.txt");
  CHECK(strings_of(load_model(folder.path()).session.run("v:0"))[0] == folder / "assets/a.txt");
  CHECK(warnings.all.at(0).find("InitializeTableFromTextFile") != std::string::npos);
  write_model("../../a.txt");
  CHECK(refuses<DataLoss>([&] { load_model(folder.path()); }, "outside its folder"));
}

TEST_CASE_METHOD(InGraph, "a saver's retention travels with its graph") {
  get_variable("w", {});
  const auto brought = [&](const SaverOptions& options) {
    return present(imported(export_graph(graph, {.saver = Saver(options)})).saver).retention();
  };
  const Retention kept = brought({.max_to_keep = 3, .keep_every = std::chrono::minutes(20)});
  CHECK(kept.max_to_keep == 3);
  CHECK((kept.keep_every == std::chrono::minutes(20)));
  CHECK(!brought({}).keep_every);
}

TEST_CASE("a file's nodes are found by name through edits, which copies do not share") {
  GraphFile file = file_of({float_input("a"), float_input("b"), float_input("c")});
  const GraphFile copy = file;
  file.remove_node("a");
  file.set_node({"c", "Neg", {"b"}});
  file.set_node({"a", "Abs", {"c"}});
  CHECK(file.node_names() == Names{"b", "c", "a"});
  CHECK(file.node("a").type == "Abs");
  CHECK(file.node("c").type == "Neg");
  CHECK(copy.node("c").type == "Placeholder");
  file.remove_node("b");
  CHECK(refuses<NotFound>([&] { file.node("b"); }, "no node"));
}

TEST_CASE_METHOD(InGraph, "consumers follow new nodes and edits") {
  const Tensor a = placeholder(float32, {}, "a");
  const Tensor b = placeholder(float32, {}, "b");
  const Operation first = a * a;
  CHECK(consumers(a) == std::vector{first});
  const Operation second = a + b;
  CHECK(consumers(a) == std::vector{first, second});
  first.replace_input(0, b);
  second.replace_input(0, b);
  CHECK(consumers(a) == std::vector{first});
  CHECK(consumers(b) == std::vector{first, second});
}

TEST_CASE_METHOD(InGraph, "a SavedModel holds the local variables that it serves with") {
  const Folder folder;
  const Variable scale(tensor(2.F), {.name = "scale", .collections = {{keys::local_variables}}});
  const Variable count(tensor(0.F), {.name = "count", .collections = {{keys::local_variables}}});
  identity(placeholder(float32, {}, "x") * scale * Variable(tensor(5.F), {.name = "w"}), "y");
  const auto save = [&] { save_model(folder / "m", session, {.signatures = from_x_to_y}); };
  session.initialize(global_variables());
  CHECK(refuses<FailedPrecondition>(save, "scale"));
  session.initialize({count});
  session.assign(scale, tensor(7.F));
  save();
  CHECK(CheckpointReader(folder / "m").keys() == Names{"scale", "w"});
  CHECK(near(load_model(folder / "m").session.run("y:0", {{"x:0", tensor(3.F)}}), 105));
}

TEST_CASE("a SavedModel's saver may have variables that the graph lacks") {
  const Folder folder;
  const bool renames = GENERATE(false, true);
  // A new thread has variables of its own, outside any Store.
  std::jthread([&] {
    const Variable w(tensor(6.F), {.name = "w"});
    const Variable spare(ones({}), {.name = "spare"});
    const Saver saver = renames ? Saver({.renamed = {{"weight", w}, {"spare", spare}}}) : Saver();
    const InGraph opened;
    identity(placeholder(float32, {}, "x") * w, "y");
    save_model(folder / "m", opened.session, {.saver = saver, .signatures = from_x_to_y});
  }).join();
  CHECK(CheckpointReader(folder / "m").keys() == Names{renames ? "weight" : "w"});
  CHECK(near(load_model(folder / "m").session.run("y:0", {{"x:0", tensor(3.F)}}), 18));
}

TEST_CASE_METHOD(InStore, "a model that is saved or frozen during training holds whole steps") {
  const Folder folder;
  std::vector<optim::Gradient> slopes(24);
  std::vector<Variable> weights;
  for (optim::Gradient& each : slopes) {
    each = {ones({}), weights.emplace_back(zeros({}))};
  }
  // It is zero between steps.
  const auto spread = [&](const Tensor& x) {
    const Tensor all = stack(Tensors(weights.begin(), weights.end()));
    return identity(x * (max(all) - min(all)), "y");
  };
  const auto traced = trace(spread);
  const Graph graph;
  const Session session(graph);
  {
    const Scope recording = graph.as_default();
    spread(placeholder(float32, {}, "x"));
  }
  optim::SGD optimizer({1});
  optimizer.apply_gradients(slopes);
  const std::jthread trainer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) optimizer.apply_gradients(slopes);
  });
  const Feeds feeds{{"x:0", ones({})}};
  for (int i = 0; i < 4; ++i) {
    save_model(folder / std::to_string(i), session);
    CHECK(near(load_model(folder / std::to_string(i)).session.run("y:0", feeds), 0));
    CHECK(near(Session(freeze(session, {"y"})).run("y:0", feeds), 0));
    const Session alone(traced.graph(ones({})));
    alone.initialize_remaining();
    CHECK(near(alone.run("y:0", {{"input_0:0", ones({})}}), 0));
  }
}

TEST_CASE_METHOD(InGraph, "an import takes the values that a restore left waiting") {
  const Folder folder;
  const Variable w(tensor(1.F), {.name = "w"});
  identity(w + sum(get_variable("table", {4}, {.partitioner = Partitioner{.parts = 2}})), "y");
  save_tensors(folder / "m", {{"w", tensor(8.F)}, {"table", full({4}, 10.F)}});
  const GraphFile file = export_graph(graph);

  const InGraph later;
  Saver().restore(later.session, folder / "m");
  if (GENERATE(false, true)) {
    import_graph(file, {.prefix = ""});
  } else {
    import_graph(graph, {.prefix = ""});
  }
  later.session.initialize_remaining();
  CHECK(near(later.session.run("y:0"), 48));
}

}  // namespace reel::test
