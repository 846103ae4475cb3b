// Making variables, and their twins in other graphs and stores.
#include <algorithm>

#include <reel/collection.hpp>

#include "core/apply.hpp"
#include "ops/state.hpp"
#include "state/generator.hpp"
#include "state/pending_restore.hpp"
#include "state/variable.hpp"

namespace reel::detail {
namespace {

thread_local const VariableListener* innermost_listener = nullptr;

Tensor new_handle(const std::shared_ptr<VariableSlot>& slot) {
  Recorder* graph = listeners.recorder;
  Tensor handle = handle_for(slot, graph == nullptr || graph->is_live());
  if (graph != nullptr) {
    graph->record({variable_handle_op, InputList(), {}, slot->name + '/'}, {&handle, 1});
  }
  return handle;
}

// Computes the initial value, and assigns it or records the nodes that will.
void initialize_slot(const std::shared_ptr<VariableSlot>& slot, const Initializer& initializer,
                     Tensor& handle) try {
  Recorder* graph = listeners.recorder;
  Tensor first;
  {
    const NameScope names(slot->name + "/Initializer/");
    first = seeded_for(slot->name, initializer)(slot->spec.shape, slot->spec.dtype);
    if (graph == nullptr && !first.has_value()) {
      fail(
          "the value is not known while tracing; use get_variable with an initializer, or make the "
          "variable outside the traced function");
    }
    Specs checked;
    assign_op.infer({handle_for(slot, false), first}, {}, checked);
    if (graph != nullptr && graph->made(first) && !graph->is_live()) {
      first = dynamic_cast<GraphRecorder&>(*graph).with_reads_guarded(first);
    }
  }
  handle = new_handle(slot);
  const NameScope names(slot->name + '/');
  slot->initializer = apply(assign_op, {handle, first}, {}, "Assign");
} catch (Error& error) {
  error.surround(fmt::format("initializing \"{}\": ", slot->name));
  throw;
}

Context placed_context(const VariableRecipe& recipe) {
  Context context = derived_context();
  if (recipe.beside.defined() && body(handle_of(recipe.beside)).recorded()) {
    context.device = {};
    const NodeRef& node = body(handle_of(recipe.beside)).node;
    context.device.merge(recorder_of(node)->node_device(node.index));
  } else if (context.parameter_devices) {
    context.device = context.parameter_devices->next();
  }
  context.parameter_devices.reset();
  return context;
}

bool is_global(const VariableRecipe& recipe) {
  return !recipe.collections ||
         std::ranges::count(*recipe.collections, keys::global_variables) != 0;
}

void join_collections(const Variable& variable, const VariableRecipe& recipe) {
  auto joined = recipe.collections.value_or(std::vector<std::string>{keys::global_variables});
  if (variable.trainable() && std::ranges::count(joined, keys::trainable_variables) == 0) {
    joined.emplace_back(keys::trainable_variables);
  }
  for (const std::string& key : joined) {
    add_to_collection(key, variable);
  }
}

// In a thread's own store, a variable that was constructed directly is not kept alive.
void note_unlisted(Registry& registry, const std::shared_ptr<VariableSlot>& slot,
                   const VariableRecipe& recipe) {
  if (!is_global(recipe)) {
    return;
  }
  auto& unlisted = registry.unlisted;
  if (unlisted.size() == unlisted.capacity()) {
    std::erase_if(unlisted, [](const auto& weak) { return weak.expired(); });
  }
  unlisted.emplace_back(slot);
}

// A partitioned variable is copied through its parts, and a computed one not at all.
Variable copy_of(const Variable& original, const ItemCopier& copier) {
  const VariableSlot& slot = state_of(original);
  if (!slot.compute) {
    return copier.variable(original);
  }
  std::vector<Variable> parts(slot.parts.size());
  std::ranges::transform(slot.parts, parts.begin(), copier.variable);
  return !parts.empty() && std::ranges::all_of(parts, &Variable::defined) ? join_parts(parts)
                                                                          : Variable();
}

}  // namespace

VariableListener::VariableListener(std::function<void(const Variable&)> hear)
    : hear_(std::move(hear)), outer_(std::exchange(innermost_listener, this)) {}

VariableListener::~VariableListener() { innermost_listener = outer_; }

void VariableListener::tell_all(const Variable& variable) {
  for (const auto* each = innermost_listener; each != nullptr; each = each->outer_) {
    each->hear_(variable);
  }
}

Initializer seeded_for(std::string_view name, const Initializer& initializer) {
  const std::optional<std::uint64_t>& seed = current_context().registry->seed;
  return seed ? init::seeded(initializer, seed_for_name(*seed, name)) : initializer;
}

Variable make_variable(const VariableRecipe& recipe) {
  const InitScope lifted;
  const Scope placed = open_scope(placed_context(recipe));
  Registry& registry = *current_context().registry;
  if (recipe.shared && !recipe.spec.shape.is_known()) {
    fail("variable \"{}\" needs a fully known shape, got {}", recipe.name, recipe.spec.shape);
  }
  const std::lock_guard lock(registry.mutex);
  registry.require_open();
  const bool listed = registry.owner != Registry::Owner::thread;
  const std::string name = listed ? registry.reserve_name(recipe.name) : recipe.name;
  Variable variable;
  try {
    const auto slot = std::make_shared<VariableSlot>(name, recipe.spec);
    slot->asked_length = recipe.name.size();
    slot->trainable = recipe.trainable && is_floating(recipe.spec.dtype);
    slot->constraint = recipe.constraint;
    slot->home = current_context().registry;
    slot->of_optimizer = recipe.of_optimizer;
    slot->if_unsaved = recipe.if_unsaved;
    initialize_slot(slot, recipe.initializer, Access::handle(variable));
    if (listed || recipe.shared) {
      join_collections(variable, recipe);
    } else {
      note_unlisted(registry, slot, recipe);
    }
    if (is_global(recipe)) {
      offer_to_restores(registry, name, Access::handle(variable));
    }
  } catch (...) {
    if (variable.defined()) {
      withdraw(variable);
    } else if (listed) {
      registry.names.undo(recipe.name, name);
    }
    throw;
  }
  return variable;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the variable is defined, and nothing is allocated
void withdraw(const Variable& variable) noexcept {
  Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  const auto is_it = [&](const Variable* other) {
    return other != nullptr && other->defined() && other->is(variable);
  };
  for (auto& [key, items] : registry.collections) {
    std::erase_if(items,
                  [&](const std::any& item) { return is_it(std::any_cast<Variable>(&item)); });
  }
  std::erase_if(registry.shared_variables,
                [&](const auto& entry) { return is_it(&entry.second.variable); });
  const VariableSlot& slot = state_of(variable);
  if (registry.pending_restores) {
    registry.pending_restores->take_back(slot);
  }
  std::ranges::for_each(slot.parts.rbegin(), slot.parts.rend(), withdraw);
  if (registry.owner != Registry::Owner::thread && !slot.compute &&
      !body(Access::handle(variable)).recorded()) {
    registry.names.undo(std::string_view(slot.name).substr(0, slot.asked_length), slot.name);
  }
}

void finish_making(const Variable& variable, FunctionRef<void()> finish) try {
  finish();
} catch (...) {
  withdraw(variable);
  throw;
}

std::vector<Variable> variables_to_save() {
  std::vector<Variable> variables = global_variables();
  const Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  for (const std::weak_ptr<Slot>& weak : registry.unlisted) {
    if (auto slot = weak.lock()) {
      Access::handle(variables.emplace_back()) = handle_for(std::move(slot), true);
    }
  }
  return variables;
}

Variable blank_twin(const Variable& original, const std::string& name) {
  const InitScope lifted;
  const VariableSlot& from = state_of(original);
  const auto slot =
      std::make_shared<VariableSlot>(current_context().registry->reserve_name(name), from.spec);
  slot->trainable = from.trainable;
  slot->constraint = from.constraint;
  slot->home = current_context().registry;
  slot->if_unsaved = from.if_unsaved;
  if (const PartOf* place = from.part_of.get()) {
    slot->part_of = std::make_shared<PartOf>(
        PartOf{name.substr(0, name.rfind('/')), place->shape, place->axis, place->first});
  }
  return variable_of(new_handle(slot));
}

void copy_collections(const Registry& source, const std::string& prefix, const ItemCopier& copier) {
  Registry& registry = *current_context().registry;
  const auto add = [](std::string_view key, const auto& copy) {
    if (copy.defined()) {
      add_to_collection(key, copy);
    }
  };
  for (const auto& [key, items] : source.collections) {
    for (const std::any& item : items) {
      if (const auto* variable = std::any_cast<Variable>(&item)) {
        add(key, copy_of(*variable, copier));
      } else if (const auto* tensor = std::any_cast<Tensor>(&item)) {
        add(key, tensor->defined() ? copier.tensor(*tensor) : *tensor);
      } else if (const auto* operation = std::any_cast<Operation>(&item)) {
        add(key, copier.operation(*operation));
      } else {
        add_item(key, item);
      }
    }
  }
  const std::lock_guard lock(registry.mutex);
  for (const auto& [name, shared] : source.shared_variables) {
    const Variable copy = copy_of(shared.variable, copier);
    if (copy.defined()) {
      registry.shared_variables.emplace(prefix + name, Registry::Shared{copy, shared.made_at});
    }
  }
  for (const auto& [output, update] : source.owed_updates) {
    const std::pair copy(copier.tensor(output), copier.operation(update));
    if (copy.first.defined() && copy.second.defined()) {
      registry.owed_updates.push_back(copy);
    }
  }
}

}  // namespace reel::detail
