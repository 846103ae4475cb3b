// State: the cells behind variables and random generators.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "core/body.hpp"

namespace reel::detail {

// One piece of state. Ops reach it through a handle: a tensor with the slot's type and shape and
// no elements. A handle with a value uses the slot's own; one without belongs to a graph, and each
// session swaps in a slot of its own.
struct Slot {
  Slot(std::string slot_name, Spec slot_spec)
      : name(std::move(slot_name)), spec(std::move(slot_spec)) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  virtual ~Slot() = default;

  std::string name;
  Spec spec;
  bool trainable = false;
  std::function<Tensor()> fresh_value;  // if set, sessions start from this with no initializer

  std::mutex mutex;
  Tensor value;                  // undefined until initialized
  std::shared_ptr<void> object;  // the queue or stream that it stands for, made on first use
};

Tensor handle_for(std::shared_ptr<Slot> slot, bool has_value);

}  // namespace reel::detail
