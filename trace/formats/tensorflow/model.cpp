// Whole models: a graph with the values of its variables.
#include <reel/graph_file.hpp>

#include <algorithm>

#include <reel/collection.hpp>
#include <reel/summary.hpp>

#include "io/bundle.hpp"
#include "io/file.hpp"
#include "io/temporary.hpp"
#include "io/text_format.hpp"
#include "state/variable.hpp"
#include "trace/formats/tensorflow/assets.hpp"
#include "trace/formats/tensorflow/export/exporter.hpp"
#include "trace/graph/foreign.hpp"
#include "trace/session/meta_graph.hpp"
#include "trace/session/restoring.hpp"
#include "trace/session/session_state.hpp"

namespace reel {
namespace {

using namespace detail;
namespace fs = std::filesystem;

// The items of the default graph's main op, which has two names.
std::vector<std::any> main_op_items() {
  const std::vector<std::any> items = get_collection<std::any>(main_op_key);
  return items.empty() ? get_collection<std::any>("legacy_init_op") : items;
}

// It sets up local variables and lookup tables. If it needs ops that reel lacks, the other parts of
// its group still run, and a run that needs a table will name those ops.
void run_main_op(const Session& session) {
  std::vector<Operation> parts;
  for (const std::any& item : main_op_items()) {
    if (const auto* operation = std::any_cast<Operation>(&item)) parts.push_back(*operation);
    if (const auto* result = std::any_cast<Tensor>(&item)) parts.emplace_back(*result);
  }
  const GraphState& graph = *Access::state(session)->graph();
  std::vector<Operation> runnable;
  std::unordered_set<int> seen;
  std::string lack;
  while (!parts.empty()) {
    const Operation part = parts.back();
    parts.pop_back();
    if (!seen.insert(graph.find(part).node).second) continue;
    try {
      require_runnable(graph, graph.needed_by({graph.find(part)}));
      runnable.push_back(part);
    } catch (const Unimplemented& error) {
      if (lack.empty()) lack = error.what();
      std::ranges::copy(part.control_inputs(), std::back_inserter(parts));
    }
  }
  if (!runnable.empty()) session.run(runnable);
  if (!lack.empty()) warn(fmt::format("a part of the model's own set-up did not run: {}", lack));
}

// All that the graph has or uses.
std::vector<Variable> variables_in(const GraphState& graph) {
  std::vector<Variable> variables;
  for (int index = 0; index < graph.size(); ++index) {
    const Node& node = graph.node(index);
    if (!node.inputs.empty() || node.outputs.empty()) continue;
    if (const Variable variable = variable_of(node.outputs[0]); variable.defined()) {
      variables.push_back(variable);
    }
  }
  return variables;
}

// The nodes that the signatures need.
std::vector<int> served_nodes(const GraphState& graph, const ModelSignatures& signatures) {
  std::vector<Endpoint> outputs;
  for (const auto& [name, signature] : signatures) {
    for (const auto& [key, tensor] : signature.outputs) outputs.push_back(graph.find(tensor));
  }
  return graph.needed_by(outputs).nodes;
}

bool is_served(const Variable& variable, const std::vector<int>& served) {
  return std::ranges::count(served, endpoint_of(handle_of(variable)).node) != 0;
}

// The variables of the default graph, and the eager ones that it uses. A local one counts only if a
// signature needs it, and the main op is not left to set it.
std::vector<Variable> weights_of(const Session& session, const std::vector<int>& served) {
  const GraphState& graph = *Access::state(session)->graph();
  std::unordered_set<const Slot*> seen;
  std::vector<Variable> weights;
  const auto add = [&](const Variable& whole) {
    for (const Variable& part : whole.parts()) {
      if (seen.insert(&state_of(part)).second) weights.push_back(part);
    }
  };
  std::ranges::for_each(global_variables(), add);
  for (const Variable& whole : local_variables()) {
    for (const Variable& part : whole.parts()) {
      const bool counts =
          graph.owns(body(handle_of(part)).node) && is_served(part, served) &&
          part.dtype() != DType::variant &&
          (main_op_items().empty() || session.uninitialized_variables({part}).empty());
      if (!counts) seen.insert(&state_of(part));
    }
  }
  std::ranges::for_each(variables_in(graph), add);
  return weights;
}

// Keras writes twins of its weights into a model, which nothing restores or uses. So a variable
// with no value is left out, unless a signature needs it.
void drop_uninitialized(std::vector<Variable>& variables, const Session& session,
                        const ExportOptions& options, const std::vector<int>& served) {
  const std::vector<Variable> lacking = session.uninitialized_variables(variables);
  if (lacking.empty() || (lacking.size() == variables.size() && !options.saver)) return;
  std::unordered_set<const Slot*> dropped;
  for (const Variable& variable : lacking) {
    if (is_served(variable, served)) {
      fail<FailedPrecondition>(
          "save_model: a signature needs \"{}\", which is not initialized; run its initializer, or "
          "restore it",
          key_of(variable));
    }
    dropped.insert(&state_of(variable));
  }
  if (!options.saver) {
    warn(fmt::format(
        "save_model: {} variables are not initialized and are not saved, from \"{}\" on",
        lacking.size(), lacking[0].name()));
  }
  std::erase_if(variables, [&](const Variable& each) { return dropped.contains(&state_of(each)); });
}

// It covers every weight, under the keys of the caller's saver where that has one.
std::optional<Saver> saver_of_model(const Session& session, const ExportOptions& options) {
  const GraphState& graph = *Access::state(session)->graph();
  const auto guard = graph.lock();
  SaverOptions all{.variables = std::vector<Variable>()};
  std::unordered_set<const Slot*> covered;
  if (options.saver) {
    std::unordered_set<const Slot*> present;
    for (const Variable& variable : variables_in(graph)) present.insert(&state_of(variable));
    all.renamed = options.saver->variables();
    std::erase_if(all.renamed, [&](const auto& each) {
      return std::ranges::any_of(each.second.parts(), [&](const Variable& part) {
        return !present.contains(&state_of(part));
      });
    });
    all.max_to_keep = options.saver->retention().max_to_keep;
    all.keep_every = options.saver->retention().keep_every;
  }
  for (const auto& [key, whole] : all.renamed) {
    for (const Variable& part : whole.parts()) covered.insert(&state_of(part));
  }
  const std::vector<int> served = served_nodes(graph, options.signatures);
  std::vector<Variable> others = weights_of(session, served);
  std::erase_if(others, [&](const Variable& each) { return covered.contains(&state_of(each)); });
  drop_uninitialized(others, session, options, served);
  std::vector<Variable> parts;
  for (const Variable& variable : others) {
    if (state_of(variable).part_of && graph.owns(body(handle_of(variable)).node)) {
      parts.push_back(variable);
      continue;
    }
    // Eager variables may share a name, with each other or with one of the graph.
    std::string key = key_of(variable);
    for (int number = 1; !all.renamed.emplace(key, variable).second; ++number) {
      key = fmt::format("{}_{}", key_of(variable), number);
    }
  }
  if (all.renamed.empty() && parts.empty()) return std::nullopt;
  all.variables = std::move(parts);
  return Saver(all);
}

void write_model(const fs::path& folder, const Session& session, ExportOptions options) {
  const Scope its_variables = session.graph().as_default();
  options.saver = saver_of_model(session, options);
  schema::SavedModel model;
  model.set_saved_model_schema_version(1);
  schema::MetaGraphDef& meta = *model.add_meta_graphs();
  GraphFile exported = export_graph(session.graph(), options, Checkpoint::beside);
  meta.Swap(&Access::state(exported)->meta);
  meta.mutable_meta_info_def()->add_tags("serve");
  save_assets(folder, meta);
  replace_file(folder / "saved_model.pb", serialized_message(model));
  make_folders(folder / "variables");
  if (!options.saver) return;
  const NamedTensors values = present_values(&session, options.saver->variables());
  require_storable(values);
  write_bundle(folder / "variables/variables", values);
  sync_folder_of(folder / "variables/variables");
}

}  // namespace

Model load_model(const fs::path& path, const LoadOptions& options) {
  return load_model(GraphFile::load(path, options.tags), options);
}

Model load_model(const GraphFile& file, const LoadOptions& options) {
  const fs::path& path = Access::state(file)->path;
  const Graph graph;
  const Scope recording = graph.as_default();
  ImportedGraph imported = reading(path, [&] {
    return import_graph(file, {.prefix = "", .clear_devices = options.clear_devices});
  });
  Model model{graph, Session(graph, options.session), std::move(imported.saver),
              std::move(imported.signatures)};

  for (const auto& entry : Access::state(file)->meta.collection_def()) {
    if (entry.key() != captured_values_key) continue;
    const auto& names = entry.value().node_list().value();
    model.session.run(std::vector<Fetch>(names.begin(), names.end()));
  }
  if (file.is_onnx())
    reading(path, [&] { model.session.uninitialized_variables(); });  // reads them
  const fs::path& folder = Access::state(file)->saved_model;
  if (model.saver && (options.checkpoint || !folder.empty())) {
    model.saver->restore(model.session,
                         options.checkpoint.value_or(folder / "variables/variables"));
  } else if (options.checkpoint) {
    warn(fmt::format("{} has no variables, so nothing is restored from {}",
                     path.empty() ? "the graph" : path.string(),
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
  return export_graph(graph, {.saver = saver}, Checkpoint::beside).bytes();
}

void summary::Writer::add_graph(const Graph& graph) const {
  const GraphFile exported = export_graph(graph);
  add_graph(serialized_message(Access::state(exported)->meta.graph_def()), exported.bytes());
}

}  // namespace reel
