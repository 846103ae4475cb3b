#include <reel/store.hpp>

#include <algorithm>
#include <unordered_map>

#include <reel/collection.hpp>
#include <reel/random.hpp>

#include "state/context.hpp"
#include "state/variable.hpp"

namespace reel {

using namespace detail;

Store::Store() : registry_(std::make_shared<Registry>(Registry::Owner::store)) {}

Scope Store::as_default() const {
  const Context& outer = current_context();
  Context context{.registry = registry_, .session = outer.session};
  // A traced function goes on being recorded, whichever store it opens.
  if (!outer.registry->is_graph()) {
    context.recorder = listeners.recorder;
    context.graph = outer.graph;
  }
  return open_scope(std::move(context));
}

std::vector<Variable> Store::variables() const {
  const Scope scope = as_default();
  std::vector<Variable> all = global_variables();
  std::ranges::sort(all, {}, key_of);
  return all;
}

std::vector<Variable> Store::trainable_variables() const {
  std::vector<Variable> chosen = variables();
  std::erase_if(chosen, [](const Variable& variable) { return !variable.trainable(); });
  return chosen;
}

std::vector<Variable> Store::non_trainable_variables() const {
  std::vector<Variable> chosen = variables();
  std::erase_if(chosen, [](const Variable& variable) { return variable.trainable(); });
  return chosen;
}

Store Store::clone() const {
  const Unobserved unobserved;
  Store twin;
  const std::lock_guard lock(registry_->mutex);
  const Tensor random_state = [&] {
    const Scope here = as_default();
    return random::state();
  }();
  const Scope there = twin.as_default();
  std::unordered_map<const Slot*, Variable> twins;
  copy_collections(*registry_, "", {.variable = [&](const Variable& original) {
    Variable& copy = twins[&state_of(original)];
    if (!copy.defined()) {
      copy = blank_twin(original, key_of(original));
      copy.assign(original.read());
    }
    return copy;
  }});
  twin.registry_->seed = registry_->seed;
  random::set_state(random_state);
  return twin;
}

bool executing_eagerly() { return listeners.recorder == nullptr; }

}  // namespace reel
