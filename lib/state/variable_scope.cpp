#include <reel/variable_scope.hpp>

#include "state/context.hpp"

namespace reel {

using namespace detail;

namespace {

void apply_options(Context& context, const VariableScopeOptions& options) {
  VariableScopeOptions& defaults = context.defaults;
  context.opened = std::make_shared<OpenScope>();
  context.branch = 0;
  context.own_name_scope = context.name_scope;
  if (options.reuse != Reuse::inherit) defaults.reuse = options.reuse;
  if (options.initializer) defaults.initializer = options.initializer;
  if (options.dtype) defaults.dtype = options.dtype;
  if (options.regularizer) defaults.regularizer = options.regularizer;
  if (options.partitioner) defaults.partitioner = options.partitioner;
  if (!options.custom_getter) return;
  defaults.custom_getter = [outer = defaults.custom_getter, inner = options.custom_getter](
                               const Getter& last, const VariableRequest& request) {
    const Getter through_outer = [&](const VariableRequest& passed) { return outer(last, passed); };
    return inner(outer ? through_outer : last, request);
  };
}

std::string without_slash(const std::string& prefix) { return prefix.substr(0, prefix.size() - 1); }

Context named_scope(std::string_view name, const VariableScopeOptions& options) {
  Context context = derived_context();
  enter_variable_scope(context, name, options);
  return context;
}

Context scope_again(const CapturedScope& scope, const VariableScopeOptions& options) {
  Context context = derived_context();
  if (!scope.name.empty()) {
    check_name(scope.name, true);
    if (options.names_ops) enter_name_scope(context, scope.name.substr(scope.name.rfind('/') + 1));
  }
  context.variable_scope = scope.name.empty() ? "" : scope.name + '/';
  context.defaults = scope.options;
  // Code that runs again finds what it made, wherever it made it.
  if (context.repeats != Repeats::no && context.defaults.reuse == Reuse::inherit) {
    context.defaults.reuse = Reuse::automatic;
  }
  apply_options(context, options);
  return context;
}

}  // namespace

void detail::enter_variable_scope(Context& context, std::string_view name,
                                  const VariableScopeOptions& options) {
  check_name(name, context.variable_scope.empty());
  if (options.unique && options.reuse == Reuse::yes) {
    fail(
        "scope \"{}\" would get a new number, so it has nothing to reuse; name it, or set the "
        "reuse on the scope around it",
        name);
  }
  if (name.ends_with('/')) name.remove_suffix(1);
  const std::shared_ptr<OpenScope> outer = context.opened;
  std::string numbered(name);
  {
    const std::lock_guard lock(context.registry->mutex);
    if (options.unique || !outer->children.contains(name)) numbered = outer->children.reserve(name);
    if (outer->reuses) context.defaults.reuse = Reuse::yes;
  }
  try {
    if (options.names_ops) enter_name_scope(context, numbered);
    context.variable_scope += numbered + '/';
    apply_options(context, options);
  } catch (...) {
    const std::lock_guard lock(context.registry->mutex);
    if (options.unique) outer->children.undo(name, numbered);
    throw;
  }
}

VariableScope::VariableScope(std::string_view name, const VariableScopeOptions& options)
    : Scope(named_scope(name, options)) {}

VariableScope::VariableScope(const CapturedScope& scope, const VariableScopeOptions& options)
    : Scope(scope_again(scope, options)) {}

std::string VariableScope::name() const { return without_slash(context().variable_scope); }

CapturedScope current_variable_scope() {
  const Context& context = current_context();
  CapturedScope scope{without_slash(context.variable_scope), context.own_name_scope,
                      context.defaults};
  const std::lock_guard lock(context.registry->mutex);
  if (context.opened->reuses) scope.options.reuse = Reuse::yes;
  return scope;
}

void reuse_variables() {
  const Context& context = current_context();
  const std::lock_guard lock(context.registry->mutex);
  context.opened->reuses = true;
}

}  // namespace reel
