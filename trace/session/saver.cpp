#include <reel/saver.hpp>

#include <algorithm>
#include <mutex>
#include <unordered_set>

#include "core/apply.hpp"
#include "data/pass.hpp"
#include "io/saving_run.hpp"
#include "ops/state.hpp"
#include "state/generator.hpp"
#include "state/variable.hpp"
#include "trace/graph/graph_state.hpp"
#include "trace/session/meta_graph.hpp"
#include "trace/session/object_graph.hpp"
#include "trace/session/optimizer_keys.hpp"
#include "trace/session/pending_values.hpp"
#include "trace/session/restoring.hpp"
#include "trace/session/session_state.hpp"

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

using KeyedVariables = std::map<std::string, Variable>;

KeyedVariables by_key(const KeyedVariables& renamed, const std::vector<Variable>& listed) {
  KeyedVariables variables;
  std::unordered_map<const Slot*, std::string> key_by_slot;
  const auto add = [&](const std::string& key, const Variable& variable) {
    const auto [known, is_new] =
        key_by_slot.emplace(body(handle_of(variable.parts()[0])).slot.get(), key);
    if (known->second != key) {
      fail(R"(Saver: "{}" is listed as both "{}" and "{}")", key_of(variable), known->second, key);
    }
    // Outside a Store, two optimizers give their state the same names.
    std::string free = key;
    for (int number = 1; is_new && !variables.emplace(free, variable).second; ++number) {
      if (!state_of(variable).of_optimizer) {
        fail("Saver: two variables are called \"{}\"; name them, or make them in a Store", key);
      }
      free = fmt::format("{}_{}", key, number);
    }
  };
  for (const auto& [key, variable] : renamed) add(key, variable);
  for (const Variable& variable : with_parts_joined(listed)) {
    const OptimizerState* state = state_of(variable).of_optimizer.get();
    const bool keeps_key = state != nullptr && !state->restored_key.empty();
    add(keeps_key ? state->restored_key : key_of(variable), variable);
  }
  return variables;
}

// In a graph, ops with a seed of their own have generators too.
std::map<std::string, Tensor> generators_in(const Recorder& recorder) {
  const auto& graph = static_cast<const GraphState&>(recorder);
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

void require_distinct(const KeyedVariables& variables,
                      const std::map<std::string, Tensor>& generators) {
  for (const auto& [key, handle] : generators) {
    if (variables.contains(key)) fail("Saver: the key \"{}\" is needed for the random state", key);
  }
}

[[noreturn]] void fail_for_no_variables() {
  fail("Saver: there are no variables; make it in their graph or Store, or list them");
}

}  // namespace

// The graph or store whose state a saver of everything covers.
struct detail::SaverScope {
  // The session that holds the values; null if the variables hold their own.
  const Session* holder(const Session* session) const { return needs_session ? session : nullptr; }

  // Its variables now, with those that the saver started with. Outside a Store names can repeat,
  // which is an error unless the first of each name is to stand for it.
  KeyedVariables variables(const KeyedVariables& first, bool skips_repeats) const {
    const Scope there = open_scope({.registry = registry});
    const std::lock_guard lock(registry->mutex);
    std::vector<Variable> all = variables_to_save();
    std::unordered_set<std::string> seen;
    std::erase_if(all, [&](const Variable& variable) {
      return skips_repeats && !state_of(variable).of_optimizer &&
             !seen.insert(key_of(variable)).second;
    });
    KeyedVariables present = by_key({}, all);
    for (const auto& [key, variable] : first) present.insert_or_assign(key, variable);
    return present;
  }

  // With no variable to restore yet, nothing else would show that the saver was made elsewhere.
  void require_in_use(const Session* session) const {
    const Registry& used = session != nullptr ? Access::state(*session)->graph()->registry()
                                              : *current_context().registry;
    if (&used != registry.get()) fail_for_no_variables();
    if (needs_session && session == nullptr) {
      fail<FailedPrecondition>("Saver: it belongs to a graph, so it needs a session");
    }
  }

  std::shared_ptr<Registry> registry;
  std::weak_ptr<Recorder> graph;
  bool needs_session;
};

// What the copies of a saver share.
struct detail::SaverHistory {
  explicit SaverHistory(const std::shared_ptr<Registry>& home) : run(home), registry(home) {}

  SavingRun run;
  std::weak_ptr<Registry> registry;
  Mutex mutex;
  // The list of objects in the checkpoint that was last restored. Without it, TensorFlow 2 would
  // quietly match nothing.
  std::optional<std::string> object_graph;
};

namespace {

// With a `scope`, the keys that nothing took wait for later state. Either way, what earlier
// restores left waiting for these weights is dropped.
void leave_the_rest(LateRestore rest, const SaverScope* scope, const KeyedVariables& present,
                    const RestoreReport& report) {
  std::shared_ptr<Registry> home;
  for (const std::string& key : report.restored) {
    if (!present.contains(key)) continue;
    const VariableSlot& slot = state_of(present.at(key).parts()[0]);
    rest.has_set_any |= slot.trainable;
    rest.replaced.insert(key_of(present.at(key)));
    if (!home) home = slot.home.lock();
  }
  if (scope != nullptr) {
    home = scope->registry;
    rest.session = scope->holder(rest.session);
    for (const std::string& key : report.unused) {
      if (key != object_graph_key) rest.keys.emplace(key, key);
    }
    rest.is_for_other_model = std::ranges::any_of(present, [&](const auto& each) {
      return each.second.trainable() && !rest.reader.contains(each.first);
    });
  }
  if (home) wait_for_state(*home, rest);
}

}  // namespace

Saver::Saver(const SaverOptions& options)
    : retention_{options.max_to_keep, options.keep_every, options.state_file},
      with_graph_(options.with_graph),
      history_(std::make_shared<SaverHistory>(current_context().registry)) {
  if (retention_.max_to_keep < 0) fail("Saver: max_to_keep cannot be {}", retention_.max_to_keep);
  const Context& context = current_context();
  const std::shared_ptr<Recorder> graph = context.registry->is_graph() ? context.graph : nullptr;
  if (options.variables || !options.renamed.empty()) {
    variables_ = by_key(options.renamed, options.variables.value_or(std::vector<Variable>()));
    if (variables_.empty()) fail_for_no_variables();
  } else {
    variables_ = by_key({}, variables_to_save());
    scope_ = std::make_shared<SaverScope>(
        SaverScope{context.registry, graph, graph && !graph->is_live()});
  }
  if (!options.with_random_state) return;
  const Tensor shared = current_generator();
  generators_ =
      graph ? generators_in(*graph) : decltype(generators_){{body(shared).slot->name, shared}};
  require_distinct(variables_, generators_);
}

std::map<std::string, Variable> Saver::variables() const {
  return scope_ ? scope_->variables(variables_, false) : variables_;
}

std::map<std::string, Tensor> Saver::generators() const {
  const auto graph = scope_ && !generators_.empty() ? scope_->graph.lock() : nullptr;
  return graph ? generators_in(*graph) : generators_;
}

std::filesystem::path Saver::save_from(const Session* session, const std::filesystem::path& prefix,
                                       std::optional<std::int64_t> step) const {
  Saver now = *this;
  now.variables_ = variables();
  now.generators_ = generators();
  now.scope_ = nullptr;
  require_distinct(now.variables_, now.generators_);
  // A later variable that has no value in this session is not part of what it holds.
  if (session != nullptr && !variables_.empty()) {
    std::erase_if(now.variables_, [&](const auto& each) {
      return !variables_.contains(each.first) &&
             !session->uninitialized_variables({each.second}).empty();
    });
  }

  const Unobserved unobserved;
  std::map<std::string, Tensor> values = present_values(session, now.variables_);
  if (scope_) {
    const Tensor table = OptimizerKeys::table_for(now.variables_);
    if (table.defined()) values.emplace(OptimizerKeys::key, table);
    values.merge(unclaimed_values(*scope_->registry, scope_->holder(session), prefix));
  }
  if (values.empty()) fail_for_no_variables();
  for (const auto& [key, handle] : now.generators_) {
    values.insert_or_assign(key, apply(read_variable_op, {live_handle(session, handle)}));
  }
  if (const auto home = generators_.empty() ? nullptr : history_->registry.lock()) {
    const Tensor passes = shard_passes_in(*home);
    if (passes.defined()) values.insert_or_assign(shard_passes_key, passes);
  }
  {
    const std::lock_guard lock(history_->mutex);
    if (const std::optional<std::string>& objects = history_->object_graph) {
      values.emplace(object_graph_key, object_graph_entry(*objects, prefix));
    }
  }
  CheckpointOptions options{step, retention_};
  if (with_graph_ && session != nullptr) {
    options.meta_graph = meta_graph_bytes(session->graph(), now);
  }
  return history_->run.save(prefix, values, options);
}

RestoreReport Saver::restore_into(const Session* session, const std::filesystem::path& path,
                                  bool skips) const {
  const CheckpointReader reader(path);
  const KeyedVariables present =
      scope_ ? OptimizerKeys(reader).rekeyed(scope_->variables(variables_, !variables_.empty()))
             : variables_;
  const std::map<std::string, Tensor> random = generators();
  if (present.empty()) scope_->require_in_use(session);
  require_distinct(present, random);

  // A saver that was made early may be meant for only the first part of a model.
  KeyCheck check(reader);
  KeyCheck later(reader);
  const auto check_of = [&](const std::string& key) -> KeyCheck& {
    const bool is_first = variables_.contains(key) || generators_.contains(key);
    return skips || is_first || variables_.empty() ? check : later;
  };
  std::vector<Variable> unsaved;
  std::vector<Variable> lacking;
  for (const auto& [key, variable] : present) {
    const VariableSlot& slot = state_of(variable);
    const bool is_there = reader.contains(key);
    if (!is_there && slot.if_unsaved) {
      unsaved.push_back(variable);
      continue;
    }
    if (!is_there && slot.of_optimizer && scope_) lacking.push_back(variable);
    check_of(key).fits(key, variable);
  }
  for (const auto& [key, handle] : random) check_of(key).fits(key, body(handle).slot->spec);
  if (!skips) check.require_all<NotFound>();
  later.warn_of_mismatches();
  RestoreReport& report = check.report;
  std::ranges::copy(later.report.restored, std::back_inserter(report.restored));

  Restoration restoration(session, reader);
  for (const std::string& key : report.restored) {
    present.contains(key) ? restoration.add(key, present.at(key))
                          : restoration.add(key, random.at(key));
  }
  for (const Variable& variable : unsaved) restoration.add_unsaved(variable);
  restoration.add_lacking(lacking);
  std::optional<std::string> objects = object_graph_in(reader);
  const auto home = random.empty() ? nullptr : history_->registry.lock();
  const Tensor passes =
      home && reader.contains(shard_passes_key) ? reader.read(shard_passes_key) : Tensor();
  restoration.commit();
  if (home) set_shard_passes(*home, passes);
  history_->run.note_restored(reader.prefix());
  {
    const std::lock_guard lock(history_->mutex);
    history_->object_graph = std::move(objects);
  }

  report.unused = reader.keys();
  std::erase_if(report.unused, [&](const std::string& key) {
    return present.contains(key) || random.contains(key) || (home && key == shard_passes_key);
  });
  leave_the_rest({reader, {}, session, skips, !random.empty()}, scope_.get(), present, report);
  std::erase(report.unused, OptimizerKeys::key);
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
