// Whole models: a graph with the values of its variables.
#include <reel/graph_file.hpp>

#include <algorithm>

#include <reel/collection.hpp>
#include <reel/summary.hpp>

#include "io/bundle.hpp"
#include "io/file.hpp"
#include "io/temporary.hpp"
#include "io/text_format.hpp"
#include "trace/session/meta_graph.hpp"
#include "trace/session/restoring.hpp"
#include "trace/tensorflow/stored_graph.hpp"

namespace reel {
namespace {

using namespace detail;
namespace fs = std::filesystem;

// It sets up local variables and lookup tables. A run that needs a table will name its ops.
void run_main_op(const Session& session) {
  for (const char* key : {"saved_model_main_op", "legacy_init_op"}) {
    for (const std::any& item : get_collection<std::any>(key)) {
      try {
        if (const auto* operation = std::any_cast<Operation>(&item)) session.run(*operation);
      } catch (const Unimplemented& error) {
        warn(fmt::format("the model's own set-up did not run: {}", error.what()));
      }
    }
  }
}

// Keras writes twins of its weights into a model, which nothing restores or uses.
Saver saver_of_values(const Session& session) {
  std::vector<Variable> variables = global_variables();
  const std::vector<Variable> empty = session.uninitialized_variables(variables);
  if (empty.empty() || empty.size() == variables.size()) return Saver();
  warn(fmt::format("save_model: {} variables are not initialized and are not saved, from \"{}\" on",
                   empty.size(), empty[0].name()));
  std::erase_if(variables, [&](const Variable& variable) {
    return std::ranges::any_of(empty, [&](const Variable& each) { return each.is(variable); });
  });
  return Saver({.variables = variables});
}

void write_model(const fs::path& folder, const Session& session, ExportOptions options) {
  const Scope its_variables = session.graph().as_default();
  if (!options.saver && !global_variables().empty()) options.saver = saver_of_values(session);
  schema::SavedModel model;
  model.set_saved_model_schema_version(1);
  schema::MetaGraphDef& meta = *model.add_meta_graphs();
  GraphFile exported = export_graph(session.graph(), options);
  meta.Swap(&Access::state(exported)->meta);
  meta.mutable_meta_info_def()->add_tags("serve");
  replace_file(folder / "saved_model.pb", serialized_message(model));
  make_folders(folder / "variables");
  if (!options.saver) return;
  NamedTensors values;
  for (const auto& [key, variable] : options.saver->variables()) {
    values.emplace(key, present_value(&session, variable));
  }
  require_storable(values);
  write_bundle(folder / "variables/variables", values);
  sync_folder_of(folder / "variables/variables");
}

}  // namespace

Model load_model(const fs::path& path, const LoadOptions& options) {
  const GraphFile file = GraphFile::load(path, options.tags);
  const Graph graph;
  const Scope recording = graph.as_default();
  ImportedGraph imported = reading(path, [&] {
    return import_graph(file, {.prefix = "", .clear_devices = options.clear_devices});
  });
  Model model{graph, Session(graph, options.session), std::move(imported.saver),
              std::move(imported.signatures)};

  const fs::path& folder = Access::state(file)->saved_model;
  if (model.saver && (options.checkpoint || !folder.empty())) {
    model.saver->restore(model.session,
                         options.checkpoint.value_or(folder / "variables/variables"));
  } else if (options.checkpoint) {
    warn(fmt::format("{} has no variables, so nothing is restored from {}", path.string(),
                     CheckpointReader(*options.checkpoint).prefix().string()));
  }
  if (!folder.empty()) run_main_op(model.session);
  return model;
}

void save_model(const fs::path& folder, const Session& session, const ExportOptions& options) {
  const fs::path whole = (fs::absolute(folder) / "").lexically_normal().parent_path();
  std::error_code ignored;
  if (path_exists(whole) && !(fs::is_directory(whole, ignored) && fs::is_empty(whole, ignored))) {
    fail<FailedPrecondition>("save_model: {} exists, and is not an empty folder", folder.string());
  }
  const Temporary draft(whole);
  write_model(draft.path(), session, options);
  sync_folder_of(draft.path() / "variables");
  draft.commit();
}

std::string detail::meta_graph_bytes(const Graph& graph, const Saver& saver) {
  return export_graph(graph, {.saver = saver}).bytes();
}

void summary::Writer::add_graph(const Graph& graph) const {
  const GraphFile exported = export_graph(graph);
  add_graph(serialized_message(Access::state(exported)->meta.graph_def()), exported.bytes());
}

}  // namespace reel
