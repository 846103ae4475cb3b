#include <reel/scope.hpp>

#include <reel/collection.hpp>
#include <reel/store.hpp>

#include "state/context.hpp"

namespace reel {
namespace detail {
namespace {

constinit thread_local Context* innermost = nullptr;
constinit thread_local Context* root = nullptr;

// A root that is asked for after the thread began to exit is made again, and left.
const Context& root_context() {
  struct Owner {
    Owner() = default;
    Owner(const Owner&) = delete;
    Owner& operator=(const Owner&) = delete;
    ~Owner() { delete std::exchange(root, nullptr); }
  };
  if (root == nullptr) {
    root = new Context{std::make_shared<Registry>(Registry::Owner::thread)};
    thread_local const Owner owner;
  }
  return *root;
}

void enter_name_scope(Context& context, std::string_view name) {
  if (name.empty() || name.ends_with('/')) {
    if (!name.empty()) check_name(name, true);
    context.name_scope = name;
    return;
  }
  // Eager code opens its scopes anew at every step, so only graphs number them.
  const std::string full = scoped_name(name);
  context.name_scope =
      (context.registry->is_graph() ? context.registry->reserve_name(full) : full) + '/';
}

Context name_scope(std::string_view name) {
  Context context = derived_context();
  enter_name_scope(context, name);
  return context;
}

Context variable_scope(std::string_view asked, const VariableScopeOptions& options) {
  Context context = derived_context();
  check_name(asked, context.variable_scope.empty());
  if (asked.ends_with('/')) asked.remove_suffix(1);
  std::string name(asked);
  {
    const std::lock_guard lock(context.registry->mutex);
    if (options.unique || !context.opened->contains(asked)) name = context.opened->reserve(asked);
  }
  enter_name_scope(context, name);
  context.variable_scope += name + '/';
  context.opened = std::make_shared<NameTable>();
  if (options.reuse != Reuse::inherit) context.defaults.reuse = options.reuse;
  if (options.initializer) context.defaults.initializer = options.initializer;
  if (options.dtype) context.defaults.dtype = options.dtype;
  return context;
}

}  // namespace

const Context& current_context() { return innermost != nullptr ? *innermost : root_context(); }

Context derived_context() {
  Context context = current_context();
  context.recorder = listeners.recorder;
  return context;
}

Scope open_scope(Context context) { return Access::make<Scope>(std::move(context)); }

std::string scoped_name(std::string_view name) {
  const std::string& scope = current_context().name_scope;
  check_name(name, scope.empty());
  return scope + std::string(name);
}

}  // namespace detail

using namespace detail;

Scope::Scope(Context context) : context_(std::make_unique<Context>(std::move(context))) {
  context_->outer = std::exchange(innermost, context_.get());
  context_->outer_recorder = std::exchange(listeners.recorder, context_->recorder);
}

Scope::~Scope() {
  if (innermost == context_.get()) {
    innermost = context_->outer;
    listeners.recorder = context_->outer_recorder;
    return;
  }
  // Scopes kept in members or at a prompt may end out of order.
  for (Context* inner = innermost; inner != nullptr; inner = inner->outer) {
    if (inner->outer != context_.get()) continue;
    inner->outer = context_->outer;
    inner->outer_recorder = context_->outer_recorder;
  }
}

NameScope::NameScope(std::string_view name) : Scope(name_scope(name)) {}

std::string NameScope::name() const { return context().name_scope; }

VariableScope::VariableScope(std::string_view name, const VariableScopeOptions& options)
    : Scope(variable_scope(name, options)) {}

std::string VariableScope::name() const {
  const std::string& prefix = context().variable_scope;
  return prefix.substr(0, prefix.size() - 1);
}

Store::Store() : registry_(std::make_shared<Registry>(Registry::Owner::store)) {}

Scope Store::as_default() const {
  Context context;
  context.registry = registry_;
  context.opened = registry_->root_scopes;
  // A traced function goes on being recorded, whichever store it opens.
  if (const Context& outer = current_context(); !outer.registry->is_graph()) {
    context.recorder = listeners.recorder;
    context.graph = outer.graph;
  }
  return open_scope(std::move(context));
}

std::vector<Variable> Store::variables() const {
  const Scope scope = as_default();
  return global_variables();
}

bool executing_eagerly() { return listeners.recorder == nullptr; }

}  // namespace reel
