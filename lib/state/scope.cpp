#include <reel/scope.hpp>

#include <reel/shaping.hpp>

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

template <class Change>
Context changed_context(const Change& change) {
  Context context = derived_context();
  change(context);
  return context;
}

}  // namespace

const Context& current_context() { return innermost != nullptr ? *innermost : root_context(); }

Context derived_context() {
  Context context = current_context();
  context.recorder = listeners.recorder;
  context.runs_on = listeners.device;
  return context;
}

Context lifted_context() {
  Context context = current_context();
  context.recorder = context.registry->is_graph() ? context.graph.get() : nullptr;
  context.control_inputs.clear();
  return context;
}

void enter_name_scope(Context& context, std::string_view name) {
  if (name.empty() || name.ends_with('/')) {
    if (!name.empty()) {
      check_name(name, true);
    }
    context.name_scope = name;
    return;
  }
  // Eager code opens its scopes anew at every step, so only graphs number them.
  check_name(name, context.name_scope.empty());
  const std::string full = context.name_scope + std::string(name);
  context.name_scope =
      (context.registry->is_graph() ? context.registry->reserve_name(full) : full) + '/';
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
  context_->outer_runs_on = std::exchange(listeners.device, context_->runs_on);
}

Scope::~Scope() {
  if (innermost == context_.get()) {
    innermost = context_->outer;
    listeners.recorder = context_->outer_recorder;
    listeners.device = context_->outer_runs_on;
    return;
  }
  // Scopes kept in members or at a prompt may end out of order.
  for (Context* inner = innermost; inner != nullptr; inner = inner->outer) {
    if (inner->outer != context_.get()) {
      continue;
    }
    inner->outer = context_->outer;
    inner->outer_recorder = context_->outer_recorder;
    inner->outer_runs_on = context_->outer_runs_on;
  }
}

NameScope::NameScope(std::string_view name)
    : Scope(changed_context([&](Context& changed) { enter_name_scope(changed, name); })) {}

std::string NameScope::name() const { return context().name_scope; }

ControlDependencies::ControlDependencies(const std::vector<Operation>& operations)
    : Scope(changed_context([&](Context& changed) {
        for (const Operation& operation : operations) {
          if (operation.defined()) {
            changed.control_inputs.push_back(operation);
          }
        }
      })) {}

ControlDependencies::ControlDependencies(std::nullopt_t /*none*/)
    : Scope(changed_context([](Context& changed) { changed.control_inputs.clear(); })) {}

std::vector<Tensor> with_dependencies(const std::vector<Operation>& operations,
                                      const std::vector<Tensor>& tensors) {
  std::vector<Operation> all = operations;
  all.insert(all.end(), tensors.begin(), tensors.end());
  const Operation gate = group(all);
  if (!gate.defined()) {
    return tensors;
  }
  const JoinedGraph joined(Access::node(gate));
  const ControlDependencies after({gate});
  std::vector<Tensor> gated;
  gated.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    gated.push_back(identity(tensor));
  }
  return gated;
}

// What it makes in a graph is still differentiable there.
InitScope::InitScope() : Scope(lifted_context()) { listeners.stops_gradients = false; }

}  // namespace reel
