// A graph means the same in reel as in TensorFlow, whichever way it travels.
#include <fcntl.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <random>
#include <set>

#include "trace/formats/tensorflow/fixtures.hpp"
#include "trace/in_graph.hpp"

namespace reel::test {
namespace {

// With itself.
std::set<std::string> nodes_before(const GraphFile& file, const std::string& start) {
  std::set<std::string> found;
  for (Names pending{start}; !pending.empty();) {
    std::string name = pending.back().substr(pending.back().starts_with('^') ? 1 : 0);
    pending.pop_back();
    name = name.substr(0, name.find(':'));
    if (found.insert(name).second)
      std::ranges::copy(file.node(name).inputs, std::back_inserter(pending));
  }
  return found;
}

// Whether edges order each update that `fetch` needs with every other use of its variable.
bool has_no_race(const GraphFile& file, const std::string& fetch) {
  std::vector<NodeDefinition> uses;
  for (const std::string& name : nodes_before(file, fetch)) {
    const NodeDefinition node = file.node(name);
    if (node.type.ends_with("VariableOp")) uses.push_back(node);
  }
  for (const NodeDefinition& update : uses) {
    for (const NodeDefinition& other : uses) {
      if (update.type != "ReadVariableOp" && update.inputs[0] == other.inputs[0] &&
          !nodes_before(file, update.name).contains(other.name) &&
          !nodes_before(file, other.name).contains(update.name)) {
        return false;
      }
    }
  }
  return true;
}

Tensor cast_in_file(const Tensor& x, const std::string& from, const std::string& to) {
  const Model model = imported(
      file_of({typed_node("x", "Placeholder", from, {unknown}),
               {"y", "Cast", {"x"}, "", {{"DstT", "type: " + to}, {"Truncate", "b: true"}}}}));
  return model.session.run("y:0", {{"x:0", x}});
}

std::string errors_printed_by(const std::function<void()>& action) {
  const Folder folder;
  const int before = dup(STDERR_FILENO);
  const int file = creat((folder / "printed").c_str(), S_IRUSR | S_IWUSR);
  dup2(file, STDERR_FILENO);
  close(file);
  CHECK_NOTHROW(action());
  dup2(before, STDERR_FILENO);
  close(before);
  return read_file(folder / "printed");
}

}  // namespace

TEST_CASE("each exported node reads and updates in reel's order", "[export]") {
  const int seed = GENERATE(range(0, 25));
  INFO(seed);
  std::mt19937 draws(seed);
  const InGraph original;
  const std::vector variables{Variable(tensor(1.F)), Variable(tensor(2.F))};
  Tensors made{constant(tensor(0.5F))};
  const auto any = [&] { return made[draws() % made.size()]; };
  Names names;
  for (int i = 0; i < 12; ++i) {
    const Variable& v = variables[draws() % 3 / 2];
    const auto kind = draws() % 6;
    const Tensor first = any();
    const Tensor second = any();
    const Tensor result = kind == 0   ? v.assign_add(first)
                          : kind == 1 ? v.assign(first + 1)
                          : kind == 2 ? v.read()
                                      : first * 0.5 + second;
    made.push_back(identity(result, names.emplace_back(fmt::format("node{}", i))));
  }
  const GraphFile file = export_graph(original.graph);
  const Model model = imported(file);
  for (const std::string& name : names) {
    INFO(name);
    const auto outcome = [&](const Session& session) {
      const Scope its_variables = session.graph().as_default();
      session.initialize(global_variables());
      const Tensor result = session.run(name + ":0");
      return stack(
          {result, session.run(global_variables()[0]), session.run(global_variables()[1])});
    };
    CHECK(has_no_race(file, name));
    CHECK(near(outcome(model.session), outcome(original.session)));
  }
  original.session.initialize(variables);
  exported_and_imported(original.graph, {{}, {{names.back(), original.session.run(made.back())}}});
}

TEST_CASE_METHOD(InGraph, "an update that is listed and also grouped is exported once") {
  const Variable v(tensor(1.F));
  const Operation first = v.assign(v * 2);
  const Operation second = v.assign_sub(v * 0.25);
  group({first, second}, "both");
  const Model model = imported(export_graph(graph));
  model.session.initialize_remaining();
  model.session.run({"both", second.name()});
  CHECK(near(model.session.run(v.name()), 1.5));
}

TEST_CASE_METHOD(InGraph, "an imported loss brings the updates of its own layers") {
  const Tensor x = placeholder(float32, GENERATE(Shape{unknown, 1}, Shape{unknown, 1, 1, 1}), "x");
  const bool by_flag = GENERATE(false, true);
  const Tensor training = by_flag ? placeholder_with_default(tensor(true), {}) : tensor(true);
  for (const std::string name : {"used", "other"}) {
    const VariableScope scope(name);
    identity(sum(square(nn::batch_norm(x, training, {.momentum = 0.75}) - 1)), "loss");
  }
  const Model model = imported(export_graph(graph));
  const Scope extending = model.graph.as_default();
  const Operation train = optim::SGD().minimize(model.graph.tensor("used/loss:0"));
  model.session.initialize_remaining();
  const Tensor batch = reshape(tensor({7.F, 9.F}), x.rank() == 2 ? Shape{2, 1} : Shape{2, 1, 1, 1});
  model.session.run(train, {{"x:0", batch}});
  for (const Variable& variable : global_variables()) {
    if (!variable.name().ends_with("moving_mean:0")) continue;
    CHECK(near(sum(model.session.run(variable)), variable.name().starts_with("used") ? 2 : 0));
  }
}

TEST_CASE("an imported cast truncates if it says so, and wraps narrow integers") {
  restart_noise();
  const Tensor x = concat({cast(exp(noise({500}, -8, 8)) * sign(noise({500})), float32),
                           tensor({1.F, -2.F, 0.F, 65535.F, inf, -inf, nan})});
  for (const auto& [type, low_bits] : {std::pair("DT_BFLOAT16", 16), std::pair("DT_HALF", 13)}) {
    std::vector<float> wanted = x.to_vector<float>();
    for (float& each : wanted) {
      each = std::bit_cast<float>(std::bit_cast<std::uint32_t>(each) >> low_bits << low_bits);
    }
    CHECK(near(cast(cast_in_file(x, "DT_FLOAT", type), float32), tensor(wanted), 0));
  }
  CHECK(same(cast_in_file(tensor({1.9999999999}, float64), "DT_DOUBLE", "DT_FLOAT"),
             tensor({std::nextafter(2.F, 0.F)})));
  const Tensor outside = tensor({-1.7F, 70000.F});
  CHECK(same(cast_in_file(outside, "DT_FLOAT", "DT_INT8"), tensor({-1, 112}, int8)));
  CHECK(same(cast_in_file(outside, "DT_FLOAT", "DT_UINT16"), tensor({65535, 4464}, uint16)));
}

TEST_CASE_METHOD(InGraph, "an exported cast saturates as reel's does", "[export]") {
  const Tensor x = placeholder(float32, {unknown}, "x");
  Case example{{{"x", tensor({-2.5F, 300.F, 5e9F, -5e9F, 3e19F, -inf, nan})}}, {}, 0};
  for (const DType dtype : {int8, uint8, int16, int32, uint32, int64, uint64}) {
    const Tensor y = identity(cast(x, dtype));
    example.expected[Operation(y).name()] = session.run(y, example.feed_list());
  }
  example.check(exported_and_imported(graph, example).session);
}

TEST_CASE("a sparse optimizer op applies each mention of a row in turn") {
  const auto [type, inputs] = GENERATE(
      std::pair<std::string, Names>("SparseApplyMomentum", {"w", "a", "k", "g", "rows", "k"}),
      std::pair<std::string, Names>("SparseApplyAdagrad", {"w", "a", "k", "g", "rows"}),
      std::pair<std::string, Names>("SparseApplyRMSProp",
                                    {"w", "a", "b", "k", "k", "k", "k", "g", "rows"}));
  GraphFile file = file_of({float_constant("k", "0.25"),
                            typed_node("g", "Placeholder", "DT_FLOAT", {unknown, 2}),
                            typed_node("rows", "Placeholder", "DT_INT32", {unknown}),
                            {"step", type, inputs}});
  for (const char* name : {"w", "a", "b"})
    file.set_node(typed_node(name, "VariableV2", "DT_FLOAT", {4, 2}));
  restart_noise();
  const Tensor g = noise({7, 2}, -1, 1, float32);
  const Tensor rows = tensor({3, 0, 3, 2, 0, 3, 3});
  const auto after_steps_of = [&](std::int64_t size) {
    const Model model = imported(file);
    const Scope its_variables = model.graph.as_default();
    for (const Variable& each : global_variables()) model.session.assign(each, ones({4, 2}));
    for (std::int64_t i = 0; i <= 7; i += size) {  // the last has no rows
      model.session.run("step",
                        {{"g:0", g(Slice{i, i + size})}, {"rows:0", rows(Slice{i, i + size})}});
    }
    return stack(model.session.run({"w:0", "a:0", "b:0"}));
  };
  CHECK(near(after_steps_of(7), after_steps_of(1)));
}

TEST_CASE("ops that are told to forgive bad indices or shapes do") {
  const std::map<std::string, std::string> ignoring{{"bad_indices_policy", "s: 'IGNORE'"}};
  const Model model = imported(file_of({
      listed_constant("x", "DT_FLOAT", {2}, "float_val: [4, 6]"),
      listed_constant("at", "DT_INT32", {3, 1}, "int_val: [1, 2, -1]"),
      listed_constant("more", "DT_FLOAT", {3}, "float_val: [10, 20, 30]"),
      {"gathered", "GatherNd", {"x", "at"}, "", ignoring},
      {"scattered", "TensorScatterAdd", {"x", "at", "more"}, "", ignoring},
      {"differ", "NotEqual", {"x", "more"}, "", {{"incompatible_shape_error", "b: false"}}},
  }));
  CHECK(near(model.session.run("gathered:0"), tensor({6, 0, 0})));
  CHECK(near(model.session.run("scattered:0"), tensor({4, 16})));
  CHECK(same(model.session.run("differ:0"), tensor(true)));
}

TEST_CASE("printing ops print when they run, after an export too") {
  const Model first =
      imported(file_of({float_constant("x", "2"),
                        listed_constant("shown", "DT_INT32", {4}, "int_val: [9, 8, 7, 6]"),
                        {"y",
                         "Print",
                         {"x", "shown"},
                         "",
                         {{"message", "s: 'seen '"}, {"first_n", "i: 2"}, {"T", float_type}}}}));
  for (const Model& model : {first, imported(export_graph(first.graph))}) {
    const auto run_thrice = [&] {
      for (int i = 0; i < 3; ++i) model.session.run("y:0");
    };
    CHECK(errors_printed_by(run_thrice) == "seen [9 8 7...]\nseen [9 8 7...]\n");
    CHECK(gradients(model.graph.tensor("y:0"), {model.graph.tensor("x:0")})[0].defined());
  }
  const Model loaded = load_model(fixture("rules"));
  const ModelSignature& show = loaded.signatures.at("show");
  CHECK(errors_printed_by([&] {
          loaded.session.run(show.outputs, {{show.inputs.at("x"), reshape(arange(6), {2, 3})}});
        }) == "x is [[0 ... 2]\n [3 ... 5]]!\n");
}

TEST_CASE_METHOD(InGraph, "a long list of cases is exported flat enough to be imported") {
  Tensor level = placeholder(int32, {}, "level");
  std::vector<reel::Case<Tensor>> choices;
  choices.reserve(150);
  for (int i = 0; i < 150; ++i) choices.push_back({level <= i, [=] { return tensor(i * 2); }});
  identity(cases(choices, [] { return tensor(-1); }), "y");
  const Model model = imported(export_graph(graph));
  for (const int at : {-4, 0, 1, 74, 75, 76, 148, 149, 150}) {
    CHECK(near(model.session.run("y:0", {{"level:0", tensor(at)}}),
               at == 150 ? -1 : std::max(at, 0) * 2));
  }

  std::function<Tensor(int)> nested = [&](int depth) {
    return depth == 0 ? level
                      : cond(level > 0, [&] { return nested(depth - 1); }, [&] { return level; });
  };
  nested(110);
  CHECK(refuses([&] { export_graph(graph); }, "limit"));
}

TEST_CASE_METHOD(InGraph, "a plan keeps the rank that an import took for granted") {
  import_graph(file_of({float_input("x"),
                        typed_node("kept", "Placeholder", "DT_BOOL", {unknown}),
                        listed_constant("one", "DT_FLOAT", {4}, "float_val: 1"),
                        {"places", "Where", {"kept"}},
                        {"sizes", "Squeeze", {"places"}, "", {{"squeeze_dims", "list { i: 1 }"}}},
                        {"images", "Reshape", {"x", "sizes"}},
                        {"y", "FusedBatchNorm", {"images", "one", "one", "one", "one"}}}),
               {.prefix = ""});
  CHECK(near(session.run("y:0", {{"x:0", zeros({24})}, {"kept:0", arange(5) > 0}}),
             ones({1, 2, 3, 4})));
}

}  // namespace reel::test
