#include "state/repeats.hpp"

#include <algorithm>

#include <reel/template.hpp>

namespace reel::detail {

std::shared_ptr<Registry> FirstRuns::home() {
  const std::shared_ptr<Registry>& current = current_context().registry;
  if (current->is_graph()) return current;
  const std::lock_guard lock(mutex_);
  if (!store_) store_ = current;
  return store_;
}

Scope FirstRuns::scope_of_run() {
  Context context = derived_context();
  const std::shared_ptr<Registry> callers = std::exchange(context.registry, home());
  if (!context.drawing_store && callers != context.registry) context.drawing_store = callers;
  const std::lock_guard registry_lock(context.registry->mutex);
  const std::lock_guard lock(mutex_);
  std::erase_if(firsts_, [](const First& run) { return run.registry.expired(); });
  const auto first = std::ranges::find(firsts_, context.registry,
                                       [](const First& run) { return run.registry.lock(); });
  if (first == firsts_.end()) {
    if (!scope_.empty()) enter_variable_scope(context, scope_, {.unique = true});
    firsts_.push_back({context.registry, context.variable_scope, context.defaults, *context.opened,
                       context.branch, std::make_shared<std::atomic<bool>>()});
    context.first_run.arm(firsts_.back().failed);
    return open_scope(std::move(context));
  }
  if (!scope_.empty()) enter_name_scope(context, scope_);
  context.variable_scope = first->variable_scope;
  context.defaults = first->defaults;
  context.defaults.reuse = Reuse::automatic;
  context.opened = std::make_shared<OpenScope>(first->opened);
  context.branch = first->branch;
  Repeats why = scope_.empty() ? Repeats::trace_or_loop : Repeats::template_call;
  if (first->failed->exchange(false)) {
    why = Repeats::retry;
    context.first_run.arm(first->failed);
  }
  context.repeats = std::max(context.repeats, why);
  return open_scope(std::move(context));
}

std::shared_ptr<FirstRuns> runs_of_template(std::string_view name) {
  check_name(name, true);
  return std::make_shared<FirstRuns>(std::string(name));
}

Scope scope_of_call(FirstRuns& runs) { return runs.scope_of_run(); }

}  // namespace reel::detail
