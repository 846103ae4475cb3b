// The op table and TensorFlow's models, as ONNX files. The hidden tests only leave files in the
// folder that REEL_ONNX_EXPORTS names, for run_exports.py.
#include <cstdlib>

#include "ops/cases.hpp"
#include "trace/formats/tensorflow/fixtures.hpp"

namespace reel::test {
namespace {

// The rows that ONNX cannot express, with what the error must name.
struct Formless {
  std::string op;
  std::string reason;
};

const std::map<std::string, Formless>& formless_rows() {
  static const std::map<std::string, Formless> rows{};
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

void leave_for_python(const Session& session, const Export& model) {
  const char* folder = std::getenv("REEL_ONNX_EXPORTS");
  REQUIRE(folder != nullptr);
  static int count = 0;
  const std::string stem = fmt::format("{}/{}", folder, count++);
  const Warnings warnings;
  save_onnx(stem + ".onnx", session, model.outputs, model.options);
  const bool is_narrowed = std::ranges::any_of(
      warnings.all, [](const std::string& text) { return mentions(text, "float32"); });
  NamedTensors arrays{
      {"tolerance", tensor(std::max(model.example.tolerance, is_narrowed ? 2e-5 : 0), float64)}};
  for (const auto& [name, value] : model.example.feeds) arrays["feed " + name] = value;
  for (const auto& [name, value] : model.example.expected) arrays["result " + name] = value;
  save_tensors(stem + ".npz", arrays);
  write_file(stem + ".txt", model.label);
}

enum class Extents : bool { fixed, free };

using UseExport = std::function<void(const Session&, const Export&)>;

// Records `functions` and gives them to `use`, which must throw if the row is listed as formless.
// NumPy has no bfloat16, so that goes in and out as float32.
void with_row(const Row& row, const std::vector<Function>& functions, const Tensors& inputs,
              Extents extents, double tolerance, const UseExport& use) {
  const auto for_numpy = [](const Tensor& x) {
    return x.dtype() == bfloat16 ? cast(x, float32) : x;
  };
  const InGraph original;
  random::seed(1);
  const bool is_free = extents == Extents::free;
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

void with_derivatives_of_rows(Extents extents, const UseExport& use) {
  for_each_case(Cases::samples, [&](const Row& row, const Tensors& sample) {
    const Tensors inputs = as_type(sample, float32);
    with_row(row, call_and_derivatives(row, inputs), inputs, extents, Case().tolerance, use);
  });
}

}  // namespace

TEST_CASE("each row that is listed as formless is in the op table") {
  for (const auto& [name, why] : formless_rows()) {
    INFO(name);
    CHECK(std::ranges::count(all_rows(), name, &Row::name) > 0);
  }
}

TEST_CASE("every op and two derivatives, for ONNX Runtime", "[.onnx-runtime]") {
  with_derivatives_of_rows(GENERATE(Extents::fixed, Extents::free), leave_for_python);
}

TEST_CASE("every op's edge cases, for ONNX Runtime", "[.onnx-runtime]") {
  const Extents extents = GENERATE(Extents::fixed, Extents::free);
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
      with_row(row, {row.call}, as_type(sample, dtype), Extents::fixed, tolerance,
               leave_for_python);
    }
    if (!row.takes_integers) continue;
    for (const std::size_t position : floating_positions(sample)) sample[position] *= 2.5;
    for (const DType dtype : {int8, int16, int32, int64, uint8, uint16, uint32, uint64}) {
      with_row(row, {row.call}, as_type(sample, dtype), Extents::fixed, 1e-6, leave_for_python);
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
      Export one{"TensorFlow's " + name + "\n" + family};
      one.add_output(name, name, value);
      one.example.feeds = all.feeds;
      CHECK_NOTHROW(leave_for_python(model.session, one));
    }
  }
}

}  // namespace reel::test
