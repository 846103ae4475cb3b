// The graph of Trackable objects.
#pragma once

#include <reel/trackable.hpp>

#include <functional>
#include <string>

#include "base/fork.hpp"

namespace reel::detail {

class ObjectRestore;

struct TrackedObject {
  // It has one of the two.
  struct Child {
    std::string name;
    Variable variable;
    std::shared_ptr<TrackedObject> object;
  };

  struct OptimizerSlot {
    Variable variable;
    std::string name;
    Variable slot;
  };

  // Held while the object makes its state.
  RecursiveMutex mutex;
  std::atomic<bool> is_built = false;  // a layer's first call is over
  std::vector<Child> children;
  std::vector<OptimizerSlot> slots;

  // Set by a restore that reached this object. They are told of what is about to be added.
  std::function<void(const Child&)> on_child;
  std::function<void(const OptimizerSlot&)> on_slot;
  // That restore, and which of its checkpoint's objects this is.
  std::weak_ptr<const ObjectRestore> restore;
  int saved_number = 0;
};

}  // namespace reel::detail
