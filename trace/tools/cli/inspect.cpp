// What a file holds is gathered as JSON, and printed as that or as a table.
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <reel/fmt.hpp>
#include <set>

#include "commands.hpp"

namespace cli {
namespace {

using namespace reel;
using Json = nlohmann::ordered_json;

// An unknown rank is null, and an unknown extent -1.
Json entry(const std::string& name, std::string_view dtype, const Shape& shape) {
  return {{"name", name},
          {"dtype", dtype},
          {"shape", shape.has_rank() ? Json(std::vector(shape.begin(), shape.end())) : Json()}};
}

Json entry(const std::string& name, const Tensor& x) {
  return entry(name, to_string(x.dtype()), x.shape());
}

Json tensors_in(const CheckpointReader& reader) {
  Json tensors = Json::array();
  for (const std::string& key : reader.keys()) {
    try {
      tensors.push_back(entry(key, to_string(reader.dtype(key)), reader.shape(key)));
    } catch (const Unimplemented&) {
      tensors.push_back(entry(key, "other", reader.shape(key)));
    }
  }
  return {{"tensors", tensors}};
}

void add_parts(const GraphFile& file, const Graph& graph, Json& found) {
  const Names names = file.node_names();
  const Names ends = file.output_names();
  const std::set<std::string> unused(ends.begin(), ends.end());
  const std::set<std::string> in_file(names.begin(), names.end());
  for (const Operation& operation : graph.operations()) {
    const std::string type = operation.type();
    if (!in_file.contains(operation.name())) continue;
    if (type == "Placeholder" || type == "PlaceholderWithDefault") {
      found["inputs"].push_back(entry(operation.name(), operation.outputs()[0]));
    } else if (type == "VarHandleOp") {
      found["variables"].push_back(entry(operation.name(), operation.outputs()[0]));
    } else if (unused.contains(operation.name()) && type != "Const" &&
               !operation.variable().defined()) {
      found["outputs"].push_back(operation.outputs().empty()
                                     ? Json{{"name", operation.name()}}
                                     : entry(operation.name(), operation.outputs()[0]));
    }
  }
}

// They go by the file's own names.
void add_onnx_parts(const GraphFile& file, const ImportedGraph& imported, const Graph& graph,
                    Json& found) {
  const ModelSignature& signature = imported.signatures.begin()->second;
  for (const auto& [name, tensor] : signature.inputs) {
    found["inputs"].push_back(entry(name, graph.tensor(tensor)));
  }
  for (const std::string& name : file.output_names()) {
    found["outputs"].push_back(entry(name, graph.tensor(signature.outputs.at(name))));
  }
  if (!imported.saver) return;
  for (const auto& [key, variable] : imported.saver->variables()) {
    found["variables"].push_back(entry(key, to_string(variable.dtype()), variable.shape()));
  }
}

Json graph_in(const GraphFile& file, const std::string& path) {
  const Graph graph;
  const Scope recording = graph.as_default();
  ImportedGraph imported;
  blaming(path, [&] { imported = import_graph(file, {.prefix = ""}); });
  Json found{{"nodes", file.node_names().size()},
             {"inputs", Json::array()},
             {"outputs", Json::array()},
             {"variables", Json::array()}};

  file.is_onnx() ? add_onnx_parts(file, imported, graph, found) : add_parts(file, graph, found);
  found["unsupported_ops"] = unsupported_ops(graph);
  if (file.is_onnx()) return found;
  for (const std::string& key : collection_keys()) {
    found["collections"][key] = get_collection<std::any>(key).size();
  }
  for (const auto& [name, signature] : imported.signatures) {
    found["signatures"][name] = {{"inputs", signature.inputs}, {"outputs", signature.outputs}};
  }
  return found;
}

// Names may hold anything, and must not steer the terminal.
std::string shown(const std::string& name) {
  return std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == 0x7F; })
             ? fmt::format("{:?}", name)
             : name;
}

void print_entries(const Json& entries, std::string_view indent) {
  std::size_t width = 0;
  for (const Json& each : entries) width = std::max(width, shown(each["name"]).size());
  for (const Json& each : entries) {
    if (!each.contains("dtype")) {
      fmt::print("{}{}\n", indent, shown(each["name"]));
      continue;
    }
    const Shape shape = each["shape"].is_null()
                            ? Shape::any()
                            : Shape(each["shape"].get<std::vector<std::int64_t>>());
    fmt::print("{}{:<{}}  {}{}\n", indent, shown(each["name"]), width,
               each["dtype"].get<std::string>(), shape);
  }
}

void print_graph(const Json& found) {
  fmt::print("{} nodes\n", found["nodes"].get<std::size_t>());
  for (const char* part : {"inputs", "outputs", "variables"}) {
    if (!found[part].empty()) fmt::print("{}:\n", part);
    print_entries(found[part], "  ");
  }
  const Json collections = found.value("collections", Json::object());
  for (const auto& [key, count] : collections.items()) {
    fmt::print("collection {}: {}\n", shown(key), count.get<std::size_t>());
  }
  const Json signatures = found.value("signatures", Json::object());
  for (const auto& [name, signature] : signatures.items()) {
    fmt::print("signature {}:\n", shown(name));
    for (const auto& [key, tensor] : signature["inputs"].items()) {
      fmt::print("  input {} is {}\n", shown(key), shown(tensor));
    }
    for (const auto& [key, tensor] : signature["outputs"].items()) {
      fmt::print("  output {} is {}\n", shown(key), shown(tensor));
    }
  }
  Names lacking = found["unsupported_ops"];
  std::ranges::transform(lacking, lacking.begin(), shown);
  lacking.empty() ? fmt::print("reel can run every op\n")
                  : fmt::print("unsupported ops: {}\n", fmt::join(lacking, ", "));
}

// A .meta file stands for its checkpoint, if it has one. What no name marks as a graph is tried as
// tensors first.
Json contents_of(const ModelArguments& given) {
  const std::filesystem::path path = given.path;
  const std::string ending = path.extension();
  const bool is_model = std::filesystem::exists(path / "saved_model.pb") ||
                        std::filesystem::exists(path / "saved_model.pbtxt");
  if (is_model || ending == ".pb" || ending == ".pbtxt" || ending == ".onnx" ||
      is_onnx_file(path)) {
    return graph_in(GraphFile::load(path, given.tags), path);
  }
  if (ending == ".meta") {
    const std::filesystem::path prefix = path.parent_path() / path.stem();
    if (!checkpoint_exists(prefix)) return graph_in(GraphFile::load(path), path);
    Json found = tensors_in(CheckpointReader(prefix));
    try {
      found.update(graph_in(GraphFile::load(path), path));
    } catch (const Error& error) {
      fmt::print(stderr, "warning: {}\n", error.what());
    }
    return found;
  }
  try {
    return tensors_in(CheckpointReader(path));
  } catch (const DataLoss& as_tensors) {
    GraphFile file;
    try {
      file = GraphFile::load(path, given.tags);
    } catch (const Error&) {
      throw as_tensors;
    }
    return graph_in(file, path);
  }
}

}  // namespace

void inspect(const ModelArguments& arguments, bool as_json) {
  const Json found = contents_of(arguments);
  if (as_json) {
    return fmt::print("{}\n", found.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  if (found.contains("nodes")) print_graph(found);
  if (found.contains("nodes") && found.contains("tensors")) fmt::print("its checkpoint:\n");
  if (found.contains("tensors")) {
    print_entries(found["tensors"], found.contains("nodes") ? "  " : "");
  }
}

}  // namespace cli
