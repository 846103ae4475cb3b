#include <reel/saver.hpp>

#include <algorithm>
#include <mutex>

#include "core/apply.hpp"
#include "ops/state.hpp"
#include "state/generator.hpp"
#include "state/variable.hpp"
#include "trace/graph/graph_state.hpp"
#include "trace/session/meta_graph.hpp"
#include "trace/session/object_graph.hpp"
#include "trace/session/restoring.hpp"

namespace reel {
namespace {

using namespace detail;

// A checkpoint holds a partitioned variable as one tensor.
std::vector<Variable> with_parts_joined(const std::vector<Variable>& listed) {
  std::vector<Variable> variables;
  std::map<std::string, std::vector<Variable>> parts;
  for (const Variable& whole : listed) {
    for (const Variable& variable : whole.parts()) {
      handle_of(variable);
      const PartOf* place = state_of(variable).part_of.get();
      std::vector<Variable>& group = place != nullptr ? parts[place->name] : variables;
      if (place == nullptr ||
          std::ranges::none_of(group, [&](const Variable& other) { return other.is(variable); })) {
        group.push_back(variable);
      }
    }
  }
  for (auto& [name, group] : parts) variables.push_back(join_parts(std::move(group)));
  return variables;
}

// In a graph, ops with a seed of their own have generators too.
std::map<std::string, Tensor> all_generators() {
  const Tensor shared = current_generator();
  const Context& context = current_context();
  if (!context.registry->is_graph()) return {{body(shared).slot->name, shared}};
  const auto& graph = static_cast<const GraphState&>(*context.graph);
  const auto guard = graph.lock();
  std::map<std::string, Tensor> generators;
  for (int index = 0; index < graph.size(); ++index) {
    const Node& node = graph.node(index);
    if (node.primitive == &variable_handle_op && !variable_of(node.outputs[0]).defined()) {
      generators.emplace(node.name, node.outputs[0]);
    }
  }
  return generators;
}

}  // namespace

// The list of objects in the checkpoint that was last restored. Without it, TensorFlow 2 would
// quietly match nothing.
struct detail::CarriedOver {
  std::mutex mutex;
  Tensor object_graph;
};

Saver::Saver(const SaverOptions& options)
    : retention_{options.max_to_keep, options.keep_every, options.state_file},
      with_graph_(options.with_graph),
      carried_over_(std::make_shared<CarriedOver>()) {
  if (retention_.max_to_keep < 0) fail("Saver: max_to_keep cannot be {}", retention_.max_to_keep);
  std::unordered_map<const Slot*, std::string> key_by_slot;
  const auto add = [&](const std::string& key, const Variable& variable) {
    const auto [known, is_new] =
        key_by_slot.emplace(body(handle_of(variable.parts()[0])).slot.get(), key);
    if (known->second != key) {
      fail(R"(Saver: "{}" is listed as both "{}" and "{}")", key_of(variable), known->second, key);
    }
    if (is_new && !variables_.emplace(key, variable).second) {
      fail("Saver: two variables are called \"{}\"; name them, or make them in a Store", key);
    }
  };
  for (const auto& [key, variable] : options.renamed) add(key, variable);
  if (options.variables || options.renamed.empty()) {
    for (const Variable& variable :
         with_parts_joined(options.variables ? *options.variables : variables_to_save())) {
      add(key_of(variable), variable);
    }
  }
  if (variables_.empty()) {
    fail(
        "Saver: there are no variables; make it after them, in their graph or Store, or list them");
  }
  if (options.with_random_state) generators_ = all_generators();
  for (const auto& [key, handle] : generators_) {
    if (variables_.contains(key)) fail("Saver: the key \"{}\" is needed for the random state", key);
  }
}

std::filesystem::path Saver::save_from(const Session* session, const std::filesystem::path& prefix,
                                       std::optional<std::int64_t> step) const {
  const Unobserved unobserved;
  std::map<std::string, Tensor> values;
  for (const auto& [key, variable] : variables_) {
    values.emplace(key, present_value(session, variable));
  }
  for (const auto& [key, handle] : generators_) {
    values.emplace(key, apply(read_variable_op, {live_handle(session, handle)}));
  }
  if (const std::lock_guard lock(carried_over_->mutex); carried_over_->object_graph.defined()) {
    values.emplace(object_graph_key, carried_over_->object_graph);
  }
  CheckpointOptions options{step, retention_};
  if (with_graph_ && session != nullptr) {
    options.meta_graph = meta_graph_bytes(session->graph(), *this);
  }
  return save_checkpoint(prefix, values, options);
}

RestoreReport Saver::restore_into(const Session* session, const std::filesystem::path& path,
                                  bool skips) const {
  const CheckpointReader reader(path);
  KeyCheck check(reader);
  for (const auto& [key, variable] : variables_) {
    check.fits(key, {variable.dtype(), variable.shape()});
  }
  for (const auto& [key, handle] : generators_) check.fits(key, body(handle).slot->spec);
  if (!skips) check.require_all<NotFound>();

  Restoration restoration(session, reader);
  for (const std::string& key : check.report.restored) {
    variables_.contains(key) ? restoration.add(key, variables_.at(key))
                             : restoration.add(key, generators_.at(key));
  }
  const Tensor objects =
      reader.contains(object_graph_key) ? reader.read(object_graph_key) : Tensor();
  restoration.commit();
  {
    const std::lock_guard lock(carried_over_->mutex);
    carried_over_->object_graph = objects;
  }

  RestoreReport& report = check.report;
  report.unused = reader.keys();
  std::erase_if(report.unused, [&](const std::string& key) {
    return variables_.contains(key) || generators_.contains(key);
  });
  for (auto* keys : {&report.restored, &report.missing, &report.mismatched}) {
    std::ranges::sort(*keys);
  }
  return report;
}

std::filesystem::path Saver::save(const Session& session, const std::filesystem::path& prefix,
                                  std::optional<std::int64_t> step) const {
  return save_from(&session, prefix, step);
}

std::filesystem::path Saver::save(const std::filesystem::path& prefix,
                                  std::optional<std::int64_t> step) const {
  return save_from(nullptr, prefix, step);
}

void Saver::restore(const Session& session, const std::filesystem::path& path) const {
  restore_into(&session, path, false);
}

void Saver::restore(const std::filesystem::path& path) const { restore_into(nullptr, path, false); }

RestoreReport Saver::restore_matching(const Session& session,
                                      const std::filesystem::path& path) const {
  return restore_into(&session, path, true);
}

RestoreReport Saver::restore_matching(const std::filesystem::path& path) const {
  return restore_into(nullptr, path, true);
}

}  // namespace reel
