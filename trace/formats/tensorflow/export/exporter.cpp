// A whole MetaGraphDef: the nodes, and then the variables, saver, collections and signatures.
#include "trace/formats/tensorflow/export/exporter.hpp"

#include <reel/collection.hpp>
#include <reel/store.hpp>
#include <reel/strings.hpp>

#include "io/tensor_value.hpp"
#include "state/variable.hpp"
#include "trace/formats/tensorflow/assets.hpp"
#include "trace/formats/tensorflow/export/graph_export.hpp"
#include "trace/formats/words.hpp"

namespace reel {
namespace {

using namespace detail;

// TensorFlow reads the items of these as variables, and those of any other as names.
constexpr std::string_view variable_collections =
    "variables trainable_variables local_variables model_variables moving_average_variables "
    "global_step";

// Late enough that a placeholder can be a scalar, and early enough that few old ops are retired.
constexpr int graph_version = 27;

// "10 4 0,5:-" for rows 0 to 5 of a [10, 4] variable; empty for a whole one.
std::string part_text(const Variable& variable) {
  const PartOf* place = state_of(variable).part_of.get();
  std::string sizes;
  std::string extents;
  for (int axis = 0; place != nullptr && axis < place->shape.rank(); ++axis) {
    sizes += fmt::format("{} ", place->shape[axis]);
    extents +=
        (axis == 0 ? "" : ":") +
        (axis == place->axis ? fmt::format("{},{}", place->first, variable.shape()[axis]) : "-");
  }
  return sizes + extents;
}

class MetaExport {
 public:
  MetaExport(const GraphState& graph, const ExportOptions& options, schema::MetaGraphDef& meta)
      : graph_(graph),
        options_(options),
        state_{meta, options.clear_devices},
        b_(*meta.mutable_graph_def()->mutable_node(), false),
        nodes_(state_, b_) {}

  void run(const std::optional<Saver>& saver, Checkpoint checkpoint) {
    state_.meta.mutable_graph_def()->mutable_versions()->set_producer(graph_version);
    std::unordered_set<const Slot*> restored;
    if (saver) {
      for (const auto& [key, whole] : saver->variables()) {
        for (const Variable& part : whole.parts()) restored.insert(&state_of(part));
      }
    }
    nodes_.write_graph(
        graph_, checkpoint == Checkpoint::beside ? restored : std::unordered_set<const Slot*>());
    auto collections = graph_.registry().collections;
    collections.erase(assets_key);  // only a SavedModel has a place for them
    for (const auto& [handle, initializer] : nodes_.eager_variables) {
      collections[keys::global_variables].emplace_back(variable_of(handle));
      if (body(handle).slot->trainable) {
        collections[keys::trainable_variables].emplace_back(variable_of(handle));
      }
    }
    for (const auto& [key, items] : collections) {
      if (!options_.collections || std::ranges::count(*options_.collections, key) != 0) {
        add_collection(key, items);
      }
    }
    list_captured_values(restored);
    if (saver) add_saver(*saver);
    for (const auto& [name, signature] : options_.signatures) add_signature(name, signature);
  }

 private:
  std::string tensor_name(const Tensor& x) const {
    const Ref& ref = nodes_.ref(x);
    return ref.suffix.empty() ? ref.name() + ":0" : ref.name();
  }

  Ref read_of(const Variable& variable) {
    return b_.op("ReadVariableOp", nodes_.ref(handle_of(variable)), {{"dtype", variable.dtype()}});
  }

  const schema::NodeDef* initializer_of(const Variable& variable) {
    for (const auto& [handle, initializer] : nodes_.eager_variables) {
      if (variable_of(handle).is(variable)) return initializer;
    }
    const Operation own = variable.initializer();
    if (own.defined() && graph_.owns(Access::node(own))) {
      return nodes_.definition(graph_.node(Access::node(own).index));
    }
    b_.add("NoOp", {});
    return b_.last();
  }

  const std::string& described(const Variable& variable) {
    std::string& bytes = variables_[&state_of(variable)];
    if (!bytes.empty()) return bytes;
    schema::VariableDef stored;
    stored.set_variable_name(tensor_name(handle_of(variable)));
    b_.scope = std::string(node_in(stored.variable_name())) + "/Read/";
    stored.set_snapshot_name(read_of(variable).name() + ":0");
    stored.set_initializer_name(initializer_of(variable)->name());
    stored.set_is_resource(true);
    stored.set_trainable(variable.trainable());
    if (const PartOf* place = state_of(variable).part_of.get()) {
      schema::VariableDef::Part& part = *stored.mutable_part();
      part.set_full_name(place->name);
      for (int axis = 0; axis < place->shape.rank(); ++axis) {
        part.add_full_shape(place->shape[axis]);
        part.add_offset(axis == place->axis ? place->first : 0);
        part.add_shape(variable.shape()[axis]);
      }
    }
    return bytes = stored.SerializeAsString();
  }

  // A list has one kind of item, which its first decides.
  void add_item(const std::string& key, const std::any& item, schema::CollectionDef& stored) {
    using Kind = schema::CollectionDef;
    const auto takes = [&](Kind::KindCase kind) {
      return stored.kind_case() == Kind::KIND_NOT_SET || stored.kind_case() == kind;
    };
    const auto add_name = [&](std::string name) {
      if (takes(Kind::kNodeList)) stored.mutable_node_list()->add_value(std::move(name));
    };
    const auto add_bytes = [&](std::string bytes) {
      if (takes(Kind::kBytesList)) stored.mutable_bytes_list()->add_value(std::move(bytes));
    };
    const auto add_number = [&]<class T>(const T* number) {
      if (number == nullptr) return;
      if (std::is_integral_v<T> && takes(Kind::kInt64List)) {
        return stored.mutable_int64_list()->add_value(static_cast<std::int64_t>(*number));
      }
      if (takes(Kind::kFloatList)) {
        stored.mutable_float_list()->add_value(static_cast<float>(*number));
      }
    };
    if (const auto* whole = std::any_cast<Variable>(&item)) {
      for (const Variable& part : whole->parts()) {
        if (state_of(part).compute) continue;
        is_among(key, variable_collections) ? add_bytes(described(part))
                                            : add_name(tensor_name(handle_of(part)));
      }
    }
    if (const auto* x = std::any_cast<Tensor>(&item); x != nullptr && x->defined()) {
      add_name(tensor_name(*x));
    }
    if (const auto* operation = std::any_cast<Operation>(&item);
        operation != nullptr && graph_.owns(Access::node(*operation))) {
      if (const schema::NodeDef* written =
              nodes_.definition(graph_.node(Access::node(*operation).index))) {
        add_name(written->name());
      }
    }
    if (const auto* text = std::any_cast<std::string>(&item)) add_bytes(*text);
    if (const auto* text = std::any_cast<const char*>(&item)) add_bytes(*text);
    add_number(std::any_cast<int>(&item));
    add_number(std::any_cast<std::int64_t>(&item));
    add_number(std::any_cast<float>(&item));
    add_number(std::any_cast<double>(&item));
  }

  void add_collection(const std::string& key, const std::vector<std::any>& items) {
    schema::CollectionDef stored;
    for (const std::any& item : items) {
      try {
        add_item(key, item, stored);
      } catch (const LeftOut&) {  // NOLINT(bugprone-empty-catch): it is not in the file
      }
    }
    if (stored.kind_case() == schema::CollectionDef::KIND_NOT_SET) return;
    auto& entry = *state_.meta.add_collection_def();
    entry.set_key(key);
    *entry.mutable_value() = std::move(stored);
  }

  void list_captured_values(const std::unordered_set<const Slot*>& restored) {
    schema::MetaGraphDef::CollectionEntry entry;
    entry.set_key(captured_values_key);
    for (const auto& [handle, initializer] : nodes_.eager_variables) {
      if (restored.contains(body(handle).slot.get())) continue;
      entry.mutable_value()->mutable_node_list()->add_value(initializer->name());
    }
    if (entry.has_value()) *state_.meta.add_collection_def() = std::move(entry);
  }

  // An eager variable can have several handles, and the graph knows it by one of them.
  Variable as_written(const Variable& variable) const {
    for (const auto& [handle, initializer] : nodes_.eager_variables) {
      if (body(handle).slot.get() == &state_of(variable)) return variable_of(handle);
    }
    return variable;
  }

  void add_saver(const Saver& saver) {
    std::vector<Variable> variables;
    std::vector<std::string> names;
    std::vector<std::string> parts;
    for (const auto& [key, whole] : saver.variables()) {
      for (const Variable& listed : whole.parts()) {
        const Variable part = nodes_.has(handle_of(listed)) ? listed : as_written(listed);
        if (!nodes_.has(handle_of(part))) {
          fail("export_graph: the saver's variable \"{}\" is not in the graph", key_of(part));
        }
        variables.push_back(part);
        names.push_back(key);
        parts.push_back(state_of(whole).parts.empty() ? "" : part_text(part));
      }
    }
    b_.scope = b_.reserve("save") + '/';
    const auto named = [&](std::string_view name) {
      b_.last()->set_name(b_.reserve(b_.scope + std::string(name)));
      return b_.last()->name();
    };
    schema::SaverDef& stored = *state_.meta.mutable_saver_def();
    const Refs where{b_.constant(string_tensor("model")),
                     b_.constant(string_tensor(names, {unknown})),
                     b_.constant(string_tensor(parts, {unknown}))};
    stored.set_filename_tensor_name(where[0].name() + ":0");
    stored.set_version(schema::SaverDef::V2);
    stored.set_max_to_keep(saver.retention().max_to_keep);
    using Hours = std::chrono::duration<float, std::ratio<3600>>;
    const std::optional<std::chrono::seconds> every = saver.retention().keep_every;
    stored.set_keep_checkpoint_every_n_hours(every ? Hours(*every).count() : never_hours);

    Refs values;
    for (const Variable& variable : variables) values.push_back(read_of(variable));
    const NamedValue types = NamedValue::types_of("dtypes", values);
    values.insert(values.begin(), where.begin(), where.end());
    b_.add("SaveV2", values, {types});
    b_.wait_for_last();
    b_.identity(where[0]);
    stored.set_save_tensor_name(named("control_dependency") + ":0");

    b_.after.clear();
    const Refs restored = b_.add("RestoreV2", where, {types});
    std::vector<const schema::NodeDef*> assignments;
    for (std::size_t i = 0; i < variables.size(); ++i) {
      b_.add("AssignVariableOp _ dtype", {nodes_.ref(handle_of(variables[i])), restored[i]});
      assignments.push_back(b_.last());
    }
    b_.after = assignments;
    b_.add("NoOp", {});
    stored.set_restore_op_name(named("restore_all"));
    b_.after.clear();
  }

  void add_signature(const std::string& name, const ModelSignature& signature) {
    auto& entry = *state_.meta.add_signature_def();
    entry.set_key(name);
    schema::SignatureDef& stored = *entry.mutable_value();
    stored.set_method_name(signature.method);
    const auto describe_all = [&](const std::map<std::string, std::string>& tensors,
                                  auto& entries) {
      for (const auto& [key, typed] : tensors) {
        const Endpoint at =
            graph_.find(typed.find(':') == std::string::npos ? typed + ":0" : typed);
        if (!nodes_.has(graph_.tensor(at))) {
          fail(R"(export_graph: "{}" of the signature "{}" cannot be exported)", typed, name);
        }
        auto& added = *entries.Add();
        added.set_key(key);
        added.mutable_value()->set_name(tensor_name(graph_.tensor(at)));
        added.mutable_value()->set_dtype(type_code(graph_.tensor(at).dtype()));
        store_shape(lasting_shape(graph_.tensor(at)),
                    *added.mutable_value()->mutable_tensor_shape());
      }
    };
    describe_all(signature.inputs, *stored.mutable_inputs());
    describe_all(signature.outputs, *stored.mutable_outputs());
  }

  const GraphState& graph_;
  const ExportOptions& options_;
  ExportState state_;
  Builder b_;
  GraphExport nodes_;
  std::unordered_map<const Slot*, std::string> variables_;
};

}  // namespace

GraphFile export_graph(const Graph& graph, const ExportOptions& options) {
  return export_graph(graph, options, Checkpoint::none);
}

GraphFile detail::export_graph(const Graph& graph, const ExportOptions& options,
                               Checkpoint checkpoint) {
  const GraphState& source = *Access::state(graph);
  const auto guard = source.lock();
  std::optional<Saver> saver = options.saver;
  if (const Scope its_variables = graph.as_default(); !saver && !global_variables().empty()) {
    saver = Saver();
  }

  // Rules compute constants and record scratch graphs, which no graph of the caller's must see.
  const Scope eager = Store().as_default();
  const Unobserved unobserved;
  const auto stored = std::make_shared<StoredGraph>();
  stored->is_meta = true;
  MetaExport(source, options, stored->meta).run(saver, checkpoint);
  return Access::make<GraphFile>(stored);
}

}  // namespace reel
