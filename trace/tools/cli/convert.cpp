// The subcommands that make a file from a file.
#include <fmt/format.h>

#include <algorithm>

#include "commands.hpp"

namespace cli {

using namespace reel;

namespace {

void write_frozen(const std::string& path, const Graph& frozen) {
  export_graph(frozen, {.collections = Names(), .clear_devices = true}).save(path);
}

// A model's signature for serving, or else the nodes of its file that nothing takes.
void convert_to_onnx(const std::string& to, const Loaded& model, OnnxOptions options) {
  NamedOutputs outputs;
  const auto served = model.signatures.size() == 1 ? model.signatures.begin()
                                                   : model.signatures.find("serving_default");
  if (served != model.signatures.end() && !model.is_onnx) {
    outputs.assign(served->second.outputs.begin(), served->second.outputs.end());
    for (const auto& [key, name] : served->second.inputs)
      options.inputs.push_back({.name = key, .tensor = name});
    return write_onnx(to, model, outputs, options);
  }
  if (!model.is_onnx && model.saver) {
    throw InvalidArgument(
        "it has variables and no signature; use `reel freeze` with --checkpoint, --outputs and "
        "this --out");
  }
  for (const std::string& name : model.output_names) {
    // Constants that nothing takes are left over from edits.
    const auto is_result = [](const Operation& node) {
      return !node.outputs().empty() && node.type() != "Const";
    };
    if (model.is_onnx || is_result(model.graph.operation(name)))
      outputs.emplace_back(name, name + ":0");
  }
  write_onnx(to, model, outputs, options);
}

// The graph, with its weights as constants or initial values; or else only those.
void convert_from_onnx(const std::string& to, const Model& model, bool is_graph) {
  if (std::filesystem::path(to).extension() == ".meta") {
    const Scope recording = model.graph.as_default();
    global_variables_initializer();
    return export_graph(model.graph, {.saver = model.saver, .signatures = model.signatures})
        .save(to);
  }
  if (is_graph) {
    std::vector<Fetch> outputs;
    for (const auto& [key, name] : model.signatures.begin()->second.outputs)
      outputs.emplace_back(name);
    return write_frozen(to, freeze(model.session, outputs));
  }
  if (!model.saver) throw InvalidArgument("it has no weights");
  save_tensors(to, model.session.run(model.saver->variables()));
}

}  // namespace

bool is_onnx_output(const std::string& path) {
  std::string ending = std::filesystem::path(path).extension();
  std::ranges::transform(ending, ending.begin(), [](unsigned char c) { return std::tolower(c); });
  return ending == ".onnx";
}

void write_onnx(const std::string& path, const Model& model, const NamedOutputs& outputs,
                OnnxOptions options) {
  std::vector<Fetch> fetches;
  for (const auto& [name, fetch] : outputs) {
    options.output_names.push_back(name);
    fetches.push_back(fetch);
  }
  save_onnx(path, model.session, fetches, options);
}

void convert(const ModelArguments& given, const std::string& to) {
  const std::string& from = given.path;
  const std::string ending = std::filesystem::path(to).extension();
  const bool is_graph = ending == ".pb" || ending == ".pbtxt" || ending == ".meta";
  if (is_onnx_output(to) || is_onnx_file(from)) {
    const Loaded model = load(given, {to});
    return blaming(from, [&] {
      is_onnx_output(to) ? convert_to_onnx(to, model, {.assume_finite = given.assume_finite})
                         : convert_from_onnx(to, model, is_graph);
    });
  }
  if (!is_graph) {
    return convert_tensors(from, to);
  }
  const GraphFile file = read_model(given, {to});
  file.save(to);
  if (file.is_meta_graph() && ending != ".meta") {
    fmt::print(stderr,
               "warning: {} gets only the nodes of {}; a .meta file keeps its saver, collections "
               "and signatures\n",
               to, from);
  }
  if (std::filesystem::is_directory(from) || std::filesystem::path(from).stem() == "saved_model") {
    fmt::print(
        stderr,
        "warning: the values of the variables are not in {}; `reel freeze` puts them in a graph\n",
        to);
  }
}

void view(const ViewArguments& arguments) {
  const Graph graph;
  const Scope recording = graph.as_default();
  const GraphFile file = read_model(arguments.model, {arguments.out});
  blaming(arguments.model.path, [&] { import_graph(file, {.prefix = ""}); });
  save_picture(arguments.out, graph,
               {arguments.depth < 0 ? std::nullopt : std::optional(arguments.depth)});
}

void freeze(const FreezeArguments& arguments) {
  spare_weights(arguments.model, {arguments.out});
  spare_values(arguments.fixed, {}, {arguments.out});
  FreezeOptions options;
  for (const std::string& typed : arguments.fixed) {
    const auto [name, value] = split_assignment(typed, "--fix");
    options.fixed.push_back({tensor_name(name), typed_value(value, "--fix")});
  }
  const Loaded model = load(arguments.model, {arguments.out});
  blaming(arguments.model.path, [&] {
    NamedOutputs outputs;
    for (const std::string& name : arguments.outputs) outputs.emplace_back(name, tensor_name(name));
    if (is_onnx_output(arguments.out)) {
      return write_onnx(arguments.out, model, outputs,
                        {.fixed = options.fixed, .assume_finite = arguments.model.assume_finite});
    }
    write_frozen(
        arguments.out,
        reel::freeze(model.session, {arguments.outputs.begin(), arguments.outputs.end()}, options));
  });
}

}  // namespace cli
