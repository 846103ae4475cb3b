// The subcommands that make a file from a file.
#include <charconv>

#include "commands.hpp"

namespace cli {

using namespace reel;

namespace {

Tensor typed_value(const std::string& text) {
  if (text == "true" || text == "false") {
    return tensor(text == "true");
  }
  const auto is_all = [&](auto& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && end == text.data() + text.size();
  };
  if (std::int64_t whole = 0; is_all(whole)) {
    return tensor(whole);
  }
  if (double real = 0; is_all(real)) {
    return tensor(real, float64);
  }
  return only_tensor(text, "--fix");
}

}  // namespace

void convert(const std::string& from, const std::string& to) {
  const std::string ending = std::filesystem::path(to).extension();
  if (ending == ".pb" || ending == ".pbtxt" || ending == ".meta") {
    return GraphFile::load(from).save(to);
  }
  save_tensors(to, load_tensors(from));
}

void view(const ViewArguments& arguments) {
  const Graph graph;
  const Scope recording = graph.as_default();
  const GraphFile file = GraphFile::load(arguments.model.path, arguments.model.tags);
  blaming(arguments.model.path, [&] { import_graph(file, {.prefix = ""}); });
  save_picture(arguments.out, graph,
               {arguments.depth < 0 ? std::nullopt : std::optional(arguments.depth)});
}

void freeze(const FreezeArguments& arguments) {
  FreezeOptions options;
  for (const std::string& typed : arguments.fixed) {
    const auto [name, value] = split_assignment(typed, "--fix");
    options.fixed.push_back({tensor_name(name), typed_value(value)});
  }
  const Model model = load(arguments.model);
  blaming(arguments.model.path, [&] {
    const Graph frozen =
        reel::freeze(model.session, {arguments.outputs.begin(), arguments.outputs.end()}, options);
    export_graph(frozen, {.collections = Names(), .clear_devices = true}).save(arguments.out);
  });
}

}  // namespace cli
