// A whole file: its nodes, and then its variables, collections, saver and signatures.
#include <reel/graph_file.hpp>

#include <chrono>
#include <set>

#include <reel/collection.hpp>

#include "state/variable.hpp"
#include "trace/formats/onnx/import/importer.hpp"
#include "trace/formats/tensorflow/assets.hpp"
#include "trace/formats/tensorflow/import/file_saver.hpp"
#include "trace/formats/tensorflow/import/translator.hpp"
#include "trace/formats/tensorflow/import/update_ops.hpp"
#include "trace/formats/words.hpp"
#include "trace/graph/copying.hpp"
#include "trace/graph/foreign.hpp"

namespace reel {
namespace {

using namespace detail;

// Their items are messages about TensorFlow's own Python objects.
constexpr std::string_view ignored_collections =
    "cond_context while_context savers queue_runners saved_model_assets";

class FileImport {
 public:
  FileImport(std::shared_ptr<const StoredGraph> file, Dataflow& flow, bool clear_devices)
      : state_(std::move(file), clear_devices),
        meta_(state_.file->meta),
        flow_(flow),
        translator_(state_, flow) {}

  ImportedGraph run(std::map<Edge, Value> replaced) {
    const std::vector<RestoredKey> keys = restored_keys(state_, flow_);
    if (!keys.empty()) drop_saver_nodes(meta_.saver_def(), flow_);
    translator_.translate_graph(std::move(replaced));
    find_initializers();
    for (const auto& entry : meta_.collection_def()) add_collection(entry.key(), entry.value());
    freeze_untrainable();
    list_variables();
    list_set_up();
    note_owed_updates(graph_, first_node_);
    return {prefix_, saver_for(keys), signatures()};
  }

 private:
  // Undefined unless the node is a variable of this import.
  Variable variable_at(int vertex) const {
    if (vertex < 0 || !is_among(flow_.vertices[vertex].type(), variable_types) ||
        translator_.values_of(vertex).empty()) {
      return {};
    }
    const Tensor& handle = translator_.values_of(vertex)[0].variable;
    const bool is_own =
        handle.defined() && body(handle).recorded() && endpoint_of(handle).node >= first_node_;
    return is_own ? variable_of(handle) : Variable();
  }

  // The new name for that of a node or tensor; empty if there is none.
  std::string renamed(std::string_view name) const {
    const int vertex = flow_.find(node_in(name));
    if (vertex < 0 || translator_.name_of(vertex).empty()) return {};
    return translator_.name_of(vertex) +
           std::string(name.substr(std::min(name.find(':'), name.size())));
  }

  void set_initializer(const Variable& variable, std::string_view name) const {
    if (const std::string node = renamed(node_in(name)); !node.empty()) {
      state_of(variable).initializer = graph_.operation(graph_.find(node).node);
    }
  }

  void find_initializers() const {
    for (const Vertex& vertex : flow_.vertices) {
      if (!vertex.is_initializer) continue;
      const Variable variable = variable_at(flow_.vertices[vertex.inputs[0].vertex].origin);
      if (variable.defined()) set_initializer(variable, vertex.node->name());
    }
  }

  // reel cuts variables along one axis.
  void set_part(const Variable& variable, const std::string& whole, const Shape& shape,
                const Dims& start) const {
    const Shape own = variable.shape();
    int axis = 0;
    int cut = 0;
    for (int i = 0; i < shape.rank() && own.rank() == shape.rank(); ++i) {
      if (own[i] != shape[i]) std::tie(axis, cut) = std::pair(i, cut + 1);
    }
    if (own.rank() != shape.rank() || shape.rank() < 1 || std::ssize(start) != shape.rank() ||
        cut > 1) {
      fail<Unimplemented>(R"("{}" is a part of "{}" that is not cut along one axis)",
                          key_of(variable), whole);
    }
    state_of(variable).part_of =
        std::make_shared<PartOf>(PartOf{prefix_ + whole, shape, axis, start[axis]});
  }

  bool add_if_variable(const std::string& key, const std::string& bytes) {
    schema::VariableDef stored;
    if (!stored.ParseFromString(bytes) || flow_.find(node_in(stored.variable_name())) < 0) {
      return false;
    }
    const Variable variable = variable_at(flow_.find(node_in(stored.variable_name())));
    if (!variable.defined()) return true;
    set_initializer(variable, stored.initializer_name());
    const auto& part = stored.part();
    if (!part.full_name().empty()) {
      set_part(variable, part.full_name(),
               Shape(std::span(part.full_shape().data(), part.full_shape().size())),
               {part.offset().data(), part.offset().data() + part.offset().size()});
    }
    add_variable(key, variable);
    return true;
  }

  void add_variable(const std::string& key, const Variable& variable) {
    add_to_collection(key, variable);
    listed_[key].insert(&state_of(variable));
  }

  void add_node(const std::string& key, const std::string& name) {
    const std::string own = renamed(name);
    if (const Variable variable = variable_at(flow_.find(node_in(name))); variable.defined()) {
      return add_variable(key, variable);
    }
    if (own.empty()) return;
    const Endpoint at = graph_.find(node_in(own));
    const bool has_output = name.find(':') != std::string::npos &&
                            flow_.edge_for(name).output < std::ssize(graph_.node(at.node).outputs);
    has_output ? add_to_collection(key, graph_.tensor(graph_.find(own)))
               : add_to_collection(key, graph_.operation(at.node));
  }

  void add_collection(const std::string& key, const schema::CollectionDef& stored) {
    if (is_among(key, ignored_collections) || key == captured_values_key) return;
    for (const std::string& name : stored.node_list().value()) add_node(key, name);
    for (const std::string& bytes : stored.bytes_list().value()) {
      if (!add_if_variable(key, bytes)) add_to_collection(key, bytes);
    }
    for (const std::int64_t number : stored.int64_list().value()) add_to_collection(key, number);
    for (const float number : stored.float_list().value()) add_to_collection(key, double{number});
  }

  // What a SavedModel needs before it serves. Its main op may be named in two ways.
  void list_set_up() {
    for (const auto& [node, path] : assets_of(*state_.file)) add_node(assets_key, node + ":0");
    if (std::ranges::count(meta_.collection_def(), main_op_key,
                           &schema::MetaGraphDef::CollectionEntry::key) != 0) {
      return;
    }
    for (const auto& entry : meta_.signature_def()) {
      if (entry.key() != "__saved_model_init_op") continue;
      for (const auto& output : entry.value().outputs())
        add_node(main_op_key, output.value().name());
    }
  }

  // TensorFlow 2 tells that among its objects, which a signature takes as its last arguments.
  void freeze_untrainable() const {
    const auto& objects = meta_.object_graph_def().nodes();
    for (const Vertex& vertex : flow_.vertices) {
      const schema::AttrValue* called = Attrs(*vertex.node).find("f");
      const auto* traced = called != nullptr ? state_.traced(called->func().name()) : nullptr;
      if (traced == nullptr || traced->bound_inputs_size() > std::ssize(vertex.inputs)) continue;
      auto input = vertex.inputs.end() - traced->bound_inputs_size();
      for (const int object : traced->bound_inputs()) {
        const Variable variable = variable_at((input++)->vertex);
        if (variable.defined() && object >= 0 && object < objects.size() &&
            objects[object].has_variable()) {
          state_of(variable).trainable &= objects[object].variable().trainable();
        }
      }
    }
  }

  // A file with no lists of variables leaves them all global, and trainable if they can be.
  void list_variables() {
    const bool has_lists = listed_.contains(keys::global_variables);
    for (const Variable& variable : state_.variables) {
      VariableSlot& slot = state_of(variable);
      if (has_lists) slot.trainable &= listed_[keys::trainable_variables].contains(&slot);
      graph_.registry().shared_variables.emplace(slot.name, Registry::Shared{variable, {}});
      if (has_lists || listed_[keys::local_variables].contains(&slot)) continue;
      add_variable(keys::global_variables, variable);
      if (slot.trainable && !listed_[keys::trainable_variables].contains(&slot)) {
        add_variable(keys::trainable_variables, variable);
      }
    }
  }

  std::optional<Saver> saver_for(const std::vector<RestoredKey>& keys) {
    std::map<std::string, std::vector<Variable>> by_key;
    std::set<std::string> partitioned;
    for (const auto& [vertex, key, part] : keys) {
      const Variable variable = variable_at(vertex);
      if (!variable.defined()) continue;
      by_key[key].push_back(variable);
      if (part.empty()) continue;
      const auto [shape, start] = parse_part(part);
      if (!state_of(variable).part_of) set_part(variable, key, shape, start);
      partitioned.insert(key);
    }
    for (const Variable& variable : keys.empty() ? state_.variables : std::vector<Variable>()) {
      const VariableSlot& slot = state_of(variable);
      if (listed_[keys::local_variables].contains(&slot)) continue;
      const std::string key =
          (slot.part_of ? slot.part_of->name : slot.name).substr(prefix_.size());
      by_key[key].push_back(variable);
      if (slot.part_of) partitioned.insert(key);
    }
    SaverOptions options;
    for (const auto& [key, variables] : by_key) {
      options.renamed.emplace(key,
                              partitioned.contains(key) ? join_parts(variables) : variables[0]);
    }
    if (meta_.has_saver_def()) options.max_to_keep = std::max(meta_.saver_def().max_to_keep(), 0);
    if (const std::chrono::duration<double, std::ratio<3600>> hours(
            meta_.saver_def().keep_checkpoint_every_n_hours());
        hours.count() > 0 && hours.count() < never_hours) {
      options.keep_every =
          std::max(std::chrono::round<std::chrono::seconds>(hours), std::chrono::seconds(1));
    }
    return by_key.empty() ? std::nullopt : std::optional<Saver>(options);
  }

  ModelSignatures signatures() const {
    const auto tensors = [&](const auto& entries) {
      std::map<std::string, std::string> names;
      for (const auto& entry : entries) {
        if (std::string name = renamed(entry.value().name()); !name.empty()) {
          names.emplace(entry.key(), std::move(name));
        }
      }
      return names;
    };
    ModelSignatures found;
    for (const auto& entry : meta_.signature_def()) {
      if (entry.key().starts_with("__")) continue;
      found[entry.key()] = {tensors(entry.value().inputs()), tensors(entry.value().outputs()),
                            entry.value().method_name()};
    }
    return found;
  }

  ImportState state_;
  const schema::MetaGraphDef& meta_;
  Dataflow& flow_;
  GraphState& graph_ = recording_graph();
  int first_node_ = graph_.size();
  std::string prefix_ = current_context().name_scope;
  Translator translator_;
  std::map<std::string, std::unordered_set<const Slot*>, std::less<>> listed_;
};

std::map<Edge, Value> replacements_for(Dataflow& flow, const std::vector<Swap>& swaps) {
  std::map<Edge, Value> replaced;
  for (const auto& [original, replacement] : swaps) {
    const auto* name = std::get_if<std::string>(&Access::value(original));
    if (name == nullptr) fail("import_graph: what is replaced in a file is given by its name");
    const Edge edge = flow.edge_for(*name);
    if (flow.vertices[edge.vertex].region != 0) {
      fail("import_graph: \"{}\" is inside a branch or a loop, and cannot be replaced", *name);
    }
    Value& value = replaced[edge];
    if (const auto* variable = std::get_if<Variable>(&Access::value(replacement))) {
      (state_of(*variable).compute ? value.tensor : value.variable) =
          state_of(*variable).compute ? variable->read() : handle_of(*variable);
    } else if (const auto* tensor = std::get_if<Tensor>(&Access::value(replacement))) {
      value = *tensor;
    } else {
      fail("the replacement for \"{}\" must be a tensor or a variable", *name);
    }
    listeners.recorder->made(value.tensor.defined() ? value.tensor : value.variable);
  }
  return replaced;
}

void add_unsupported(const GraphState& graph, std::set<std::string>& types) {
  for (int index = 0; index < graph.size(); ++index) {
    const Attributes attributes = graph.node(index).attributes;
    if (const auto* foreign = attributes.get_if<ForeignAttributes>()) types.insert(foreign->type);
    if (const Flow* flow = flow_in(attributes)) {
      for (const Flow::Block& block : flow->blocks) add_unsupported(graph_of(block), types);
    }
  }
}

}  // namespace

ImportedGraph import_graph(const GraphFile& file, const ImportOptions& options) {
  const Context& context = current_context();
  if (!context.registry->is_graph() || context.graph->is_live() ||
      listeners.recorder != context.graph.get()) {
    fail<FailedPrecondition>(
        "import_graph: a Graph must be the default, outside any branch or loop; see "
        "Graph::as_default()");
  }
  const std::lock_guard lock(context.registry->mutex);
  context.registry->require_open();
  const HiddenFromTapes hidden;
  ImportedGraph imported;
  import_whole(recording_graph(), [&] {
    const NameScope names(options.prefix.empty() ? context.name_scope : options.prefix);
    if (file.is_onnx()) {
      imported = onnx::import_model(Access::state(file)->onnx, options);
      return;
    }
    Dataflow flow(Access::state(file)->meta.graph_def());
    std::map<Edge, Value> replaced = replacements_for(flow, options.inputs);
    imported =
        FileImport(Access::state(file), flow, options.clear_devices).run(std::move(replaced));
  });
  return imported;
}

std::vector<std::string> unsupported_ops(const Graph& graph) {
  const auto guard = Access::state(graph)->lock();
  std::set<std::string> types;
  add_unsupported(*Access::state(graph), types);
  return {types.begin(), types.end()};
}

}  // namespace reel
