// Where the state of a weight is made, and by one thread at a time.
#pragma once

#include <memory>
#include <mutex>

#include "ops/transaction.hpp"
#include "state/context.hpp"
#include "state/tracked_object.hpp"
#include "state/variable.hpp"

namespace reel::detail {

// Guards what `owner` knows of its state.
inline RecursiveMutex& mutex_of(const Trackable& owner) {
  const std::shared_ptr<TrackedObject>& object = Access::state(owner);
  if (!object) fail("the object was moved from");
  return object->mutex;
}

// While it lives, `owner` can make state for `weight`. With no store or graph open, that goes to
// the weight's store, so that it is saved with it whichever thread takes the step.
class MakingState {
 public:
  MakingState(const Trackable& owner, const Variable& weight)
      : scope_(scope_for(weight)), locks_(current_context().registry->mutex, mutex_of(owner)) {}

 private:
  static std::unique_ptr<const Scope> scope_for(const Variable& weight) {
    const Registry& current = *current_context().registry;
    if (!weight.defined() || current.owner != Registry::Owner::thread) return nullptr;
    std::shared_ptr<Registry> home = state_of(weight).home.lock();
    if (!home || home.get() == &current || home->is_graph()) return nullptr;
    Context context = derived_context();
    context.registry = std::move(home);
    // NOLINTNEXTLINE(modernize-make-unique): a Scope cannot be moved, so it could not be passed
    return std::unique_ptr<const Scope>(new Scope(open_scope(std::move(context))));
  }

  OutsideTransaction lasting_;
  std::unique_ptr<const Scope> scope_;
  std::scoped_lock<RecursiveMutex, RecursiveMutex> locks_;
};

}  // namespace reel::detail
