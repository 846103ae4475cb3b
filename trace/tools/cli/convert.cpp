// The subcommands that make a file from a file.
#include <fmt/format.h>

#include "commands.hpp"

namespace cli {

using namespace reel;

void convert(const std::string& from, const std::string& to) {
  const std::string ending = std::filesystem::path(to).extension();
  if (ending != ".pb" && ending != ".pbtxt" && ending != ".meta") {
    return convert_tensors(from, to);
  }
  spare_model(from, {to});
  const GraphFile file = GraphFile::load(from);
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
  spare_model(arguments.model.path, {arguments.out});
  const Graph graph;
  const Scope recording = graph.as_default();
  const GraphFile file = GraphFile::load(arguments.model.path, arguments.model.tags);
  blaming(arguments.model.path, [&] { import_graph(file, {.prefix = ""}); });
  save_picture(arguments.out, graph,
               {arguments.depth < 0 ? std::nullopt : std::optional(arguments.depth)});
}

void freeze(const FreezeArguments& arguments) {
  spare_model(arguments.model.path, {arguments.out});
  spare_weights(arguments.model, {arguments.out});
  spare_values(arguments.fixed, {}, {arguments.out});
  FreezeOptions options;
  for (const std::string& typed : arguments.fixed) {
    const auto [name, value] = split_assignment(typed, "--fix");
    options.fixed.push_back({tensor_name(name), typed_value(value, "--fix")});
  }
  const Model model = load(arguments.model);
  blaming(arguments.model.path, [&] {
    const Graph frozen =
        reel::freeze(model.session, {arguments.outputs.begin(), arguments.outputs.end()}, options);
    export_graph(frozen, {.collections = Names(), .clear_devices = true}).save(arguments.out);
  });
}

}  // namespace cli
