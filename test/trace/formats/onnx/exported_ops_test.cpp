// The op table and TensorFlow's models, as ONNX files. The hidden tests only leave files in the
// folder that REEL_ONNX_EXPORTS names, for run_exports.py.
#include <cstdlib>

#include "ops/cases.hpp"
#include "ops/checks.hpp"
#include "trace/formats/tensorflow/fixtures.hpp"
#include "trace/formats/words.hpp"
#include "trace/graph/graph_state.hpp"

namespace reel::test {
namespace {

// The rows that ONNX cannot express, with what the error must name.
struct Formless {
  std::string op;
  std::string reason;
};

const std::map<std::string, Formless>& formless_rows() {
  const std::string no_state = "a model has no state to change";
  const std::string no_ranks = "a model runs in one process";
  static const std::map<std::string, Formless> rows{
      {"assign_add", {"AssignAddVariableOp", no_state}},
      {"assign_sub", {"AssignSubVariableOp", no_state}},
      {"SGD", {"AssignVariableOp", no_state}},
      {"Adam", {"AssignVariableOp", no_state}},
      {"Variable::scatter", {"ResourceScatter", no_state}},
      {"a variable's slice, set in a loop", {"ResourceStridedSliceAssign", no_state}},
      {"a queue", {"HostInput", no_state}},
      {"a custom op, and a custom gradient", {"CustomOp", "its kernel is C++"}},
      {"all_reduce", {"AllReduce", no_ranks}},
      {"all_reduce, mean", {"All", no_ranks}},
      {"all_reduce, max", {"AllGather", no_ranks}},
      {"an overlapped all_reduce", {"AllReduce", no_ranks}},
      {"all_gather", {"AllGather", no_ranks}},
      {"all_gather, ragged", {"AllGather", no_ranks}},
      {"broadcast", {"Broadcast", no_ranks}},
      {"reduce_scatter", {"ReduceScatter", no_ranks}},
      {"barrier", {"RankBarrier", no_ranks}},
  };
  return rows;
}

// A model to write, with feeds and the results that reel gives for them.
struct Export {
  std::string label;
  OnnxOptions options{};
  std::vector<Fetch> outputs{};
  Case example{};

  void add_input(const std::string& name, const Fetch& target, const Tensor& value) {
    options.inputs.push_back({.name = name, .tensor = target});
    example.feeds[name] = value;
  }

  void add_output(const std::string& name, const Fetch& source, const Tensor& value) {
    options.output_names.push_back(name);
    outputs.push_back(source);
    example.expected[name] = value;
  }
};

std::string next_stem() {
  const char* folder = std::getenv("REEL_ONNX_EXPORTS");
  REQUIRE(folder != nullptr);
  static int count = 0;
  return fmt::format("{}/{}", folder, count++);
}

// `source` is a session or a tracer.
const auto leave_for_python = [](const auto& source, const Export& model) {
  const std::string stem = next_stem();
  const Warnings warnings;
  save_onnx(stem + ".onnx", source, model.outputs, model.options);
  const bool is_narrowed = std::ranges::any_of(
      warnings.all, [](const std::string& text) { return mentions(text, "float32"); });
  NamedTensors arrays{
      {"tolerance", tensor(std::max(model.example.tolerance, is_narrowed ? 2e-5 : 0), float64)}};
  for (const auto& [name, value] : model.example.feeds) arrays["feed " + name] = value;
  for (const auto& [name, value] : model.example.expected) arrays["result " + name] = value;
  save_tensors(stem + ".npz", arrays);
  write_file(stem + ".txt", model.label);
};

// All that has an effect, but for the variables' initializers.
std::vector<Operation> updates_in(const Graph& graph) {
  const detail::GraphState& nodes = *detail::Access::state(graph);
  std::vector<Operation> updates;
  for (const detail::Endpoint effect : nodes.effects())
    updates.push_back(nodes.operation(effect.node));
  for (const Variable& variable : global_variables()) std::erase(updates, variable.initializer());
  return updates;
}

enum class Sizing : bool { fixed, free };

using UseExport = std::function<void(const Session&, const Export&)>;

// Records `functions` and gives them to `use`, which must throw if the row is listed as formless.
// NumPy has no bfloat16, so that goes in and out as float32.
void with_row(const Row& row, const std::vector<Function>& functions, const Tensors& inputs,
              Sizing extents, double tolerance, const UseExport& use) {
  const auto for_numpy = [](const Tensor& x) {
    return x.dtype() == bfloat16 ? cast(x, float32) : x;
  };
  const InGraph original;
  random::seed(1);
  const bool is_free = extents == Sizing::free;
  if (is_free && !row.follows_shapes) return;
  Export model{fmt::format("{}\n{} extents of", row.name, is_free ? "free" : "fixed")};
  model.example.tolerance = std::max(row.tolerance, tolerance);
  Tensors arguments;
  Feeds feeds;
  for (const Tensor& input : inputs) {
    const Tensor value = for_numpy(input);
    const Tensor fed =
        is_free ? placeholder_like(value) : placeholder(value.dtype(), value.shape());
    model.label += fmt::format(" {}{}", to_string(input.dtype()), to_string(input.shape()));
    model.add_input(fmt::format("x{}", feeds.size()), fed, value);
    feeds.push_back({fed, value});
    arguments.push_back(cast(fed, input.dtype()));
  }
  Tensors results;
  for (const Function& function : functions)
    results.push_back(identity(for_numpy(function(arguments))));
  // A session would prune the updates that these rows are about.
  if (!row.follows_shapes)
    results[0] = with_dependencies(updates_in(original.graph), {results[0]})[0];
  original.session.initialize_remaining(feeds);
  const Tensors values = original.session.run(results, feeds);
  for (std::size_t i = 0; i < results.size(); ++i)
    model.add_output(fmt::format("y{}", i), results[i], values[i]);

  const Scope eager = Store().as_default();
  if (const auto listed = formless_rows().find(row.name); listed != formless_rows().end()) {
    INFO(listed->second.reason);
    CHECK(refuses<Unimplemented>([&] { use(original.session, model); }, listed->second.op));
  } else {
    CHECK_NOTHROW(use(original.session, model));
  }
}

void with_derivatives_of_rows(Sizing extents, const UseExport& use) {
  for_each_case(Cases::samples, [&](const Row& row, const Tensors& sample) {
    const Tensors inputs = as_type(sample, float32);
    with_row(row, call_and_derivatives(row, inputs), inputs, extents, Case().tolerance, use);
  });
}

// One result of a fixture of TensorFlow's ops.
void leave_tensorflow_op(const Model& model, const Case& all, const std::string& name) {
  // ONNX takes their axes or ranks as attributes, and the fixtures feed those.
  const bool needs_constants = detail::is_among(
      name,
      "out9_ArgMax out10_ArgMin out34_TopKV2 out35_TopKV2 out40_ConcatV2 out40_Bincount "
      "out5_GatherNd out7_ScatterNd out8_ScatterNd out9_TensorScatterUpdate out10_TensorScatterAdd "
      "out11_TensorScatterSub out12_TensorScatterMax out13_TensorScatterMin "
      "out14_ScatterNdNonAliasingAdd");
  const bool is_update = name == "out4_RefEnter";
  const Scope recording = model.graph.as_default();
  const Tensor result = model.graph.tensor(name + ":0");
  const Tensor& value = all.expected.at(name);
  Export one{fmt::format("TensorFlow's {}\nits fixture", name)};
  one.example.feeds = all.feeds;
  // ONNX's checker wants the ranks of inputs and outputs.
  one.add_output(
      "y", result.rank() == unknown ? detail::with_shape(result, value.shape(), name) : result,
      value);
  const auto run = [&] { return model.session.run(result, all.feed_list()); };
  // What a generator draws is ONNX Runtime's own, so only its type and shape can be compared.
  if (const Tensor first = run(); !same(run(), first)) one.example.tolerance = inf;

  const auto write = [&] { leave_for_python(model.session, one); };
  if (needs_constants || is_update) CHECK(refuses<Unimplemented>(write, "ONNX has no form"));
  if (is_update) return;
  for (const auto& [fed, numbers] : all.feeds) {
    if (needs_constants && is_integer(numbers.dtype())) {
      one.options.fixed.push_back({fed + ":0", numbers});
    } else if (needs_constants || model.graph.tensor(fed + ":0").rank() == unknown) {
      one.options.inputs.push_back({.name = fed, .shape = numbers.shape()});
    }
  }
  CHECK_NOTHROW(write());
}

}  // namespace

TEST_CASE("each row that is listed as formless is in the op table") {
  for (const auto& [name, why] : formless_rows()) {
    INFO(name);
    CHECK(std::ranges::count(all_rows(), name, &Row::name) > 0);
  }
}

TEST_CASE("an op that is exported to ONNX and imported again gives what it did", "[table][onnx]") {
  const Folder folder;
  with_derivatives_of_rows(GENERATE(Sizing::fixed, Sizing::free),
                           [&](const Session& session, const Export& model) {
                             save_onnx(folder / "m.onnx", session, model.outputs, model.options);
                             model.example.check(load_model(folder / "m.onnx").session);
                           });
}

TEST_CASE("layers and their gradients, at other sizes than a tracer saw, for ONNX Runtime",
          "[.onnx-runtime]") {
  const InStore in_store;
  nn::Embedding words(200, 8);
  nn::LSTMCell forward(4);
  nn::GRUCell backward(4);
  nn::TransformerBlock block(2, 12);
  nn::Conv halving(8, 3, {.strides = 2, .padding = Padding::same});
  nn::ConvTranspose doubling(8, 3, {.strides = 2, .padding = Padding::same});
  const Variable gain(noise({8}, 1, 2, float32));
  const auto model = [&](const Tensor& ids) {
    Tape tape;
    const Tensor lengths = sum(cast(ids > 0, int64), 1);
    Tensor x = nn::bidirectional_rnn(forward, backward, words(ids), {.lengths = lengths}).output;
    x = rms_norm(block(x, false, {.mask = expand_dims(ids > 0, 1)}), gain);
    x = doubling(avg_pool(group_norm(halving(x), 2, gain, gain), 2, {.padding = Padding::same}));
    return Tensors{x, tape.gradient(mean(square(x)), words.variables().at(0))};
  };
  const Tensor other = relu(cast(noise({3, 10}, -2, 11), int64));
  const Tensors wanted = model(other);

  const Tracer tracer;
  Export whole{"layers\nfrom a tracer", {.external_data = true}};
  whole.example.feeds["ids"] = other;
  const Tensors results =
      model(tracer.input("ids", ones({7, 13}, int64), {{0, "batch"}, {1, "length"}}));
  for (std::size_t i = 0; i < results.size(); ++i)
    whole.add_output(fmt::format("y{}", i), results[i], wanted[i]);
  leave_for_python(tracer, whole);
}

TEST_CASE("every op and two derivatives, for ONNX Runtime", "[.onnx-runtime]") {
  with_derivatives_of_rows(GENERATE(Sizing::fixed, Sizing::free), leave_for_python);
}

TEST_CASE("every op's edge cases, for ONNX Runtime", "[.onnx-runtime]") {
  const Sizing extents = GENERATE(Sizing::fixed, Sizing::free);
  for (const Row& row : all_rows()) {
    for (const Tensors& sample : row.edge_cases) {
      INFO(row.name);
      with_row(row, {row.call}, as_type(sample, float32), extents, Case().tolerance,
               leave_for_python);
    }
  }
}

TEST_CASE("every op in the other types, for ONNX Runtime", "[.onnx-runtime]") {
  for (const Row& row : all_rows()) {
    Tensors sample = row.samples.back();
    if (floating_positions(sample).empty()) continue;
    INFO(row.name);
    for (const DType dtype : {float64, float16, bfloat16}) {
      const double tolerance = std::max(tolerance_for(row, dtype, sample), 1e-9);
      with_row(row, {row.call}, as_type(sample, dtype), Sizing::fixed, tolerance, leave_for_python);
    }
    if (!row.takes_integers) continue;
    for (const std::size_t position : floating_positions(sample)) sample[position] *= 2.5;
    for (const DType dtype : {int8, int16, int32, int64, uint8, uint16, uint32, uint64}) {
      with_row(row, {row.call}, as_type(sample, dtype), Sizing::fixed, 1e-6, leave_for_python);
    }
  }
}

TEST_CASE("TensorFlow's ops, for ONNX Runtime", "[.onnx-runtime]") {
  for (const std::string family : {"arithmetic", "reductions", "arrays", "indexing", "matrices",
                                   "networks", "images", "draws", "lists", "flow"}) {
    const Model model = imported(GraphFile::load(fixture("ops/" + family + ".pb")));
    const Case all = Case::read("ops/" + family);
    for (const auto& [name, value] : all.expected) {
      INFO(name);
      leave_tensorflow_op(model, all, name);
    }
  }
}

TEST_CASE("TensorFlow's models, for ONNX Runtime", "[.onnx-runtime]") {
  for (const std::string kind : {"ref", "resource"}) {
    const Model model =
        load_model(fixture(kind + "/model.meta"), {.checkpoint = fixture(kind + "/model")});
    const Case before = Case::read(kind + "/before");
    Export whole{"TensorFlow's model\n" + kind};
    whole.example.feeds = before.feeds;
    for (const auto& [name, value] : before.expected) whole.add_output(name, name, value);
    leave_for_python(model.session, whole);
  }
  const Model saved = load_model(fixture("rules"));
  const ModelSignature& served = saved.signatures.at("serving_default");
  const Case given = Case::read("rules");
  Export whole{"TensorFlow's model\nrules"};
  Feeds feeds;
  for (const auto& [key, name] : served.inputs) {
    whole.add_input(key, name, given.feeds.at(key));
    feeds.push_back({name, given.feeds.at(key)});
  }
  for (const auto& [key, name] : served.outputs)
    whole.add_output(key, name, saved.session.run(name, feeds));
  leave_for_python(saved.session, whole);
}

}  // namespace reel::test
