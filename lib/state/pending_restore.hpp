// Restored values that wait for state which is made later.
#pragma once

#include <string>

#include "state/registry.hpp"

namespace reel::detail {

// A registry's mutex guards its own.
class PendingRestores {
 public:
  PendingRestores() = default;
  PendingRestores(const PendingRestores&) = delete;
  PendingRestores& operator=(const PendingRestores&) = delete;
  virtual ~PendingRestores() = default;

  // Gives a new variable or generator the value that waits under its name, if one does.
  virtual void offer(const std::string& name, const Tensor& handle) = 0;

  // The variable was made in vain, so its value waits again.
  virtual void take_back(const Slot& variable) noexcept = 0;
};

inline void offer_to_restores(Registry& registry, const std::string& name, const Tensor& handle) {
  const std::lock_guard lock(registry.mutex);
  if (registry.pending_restores) registry.pending_restores->offer(name, handle);
}

}  // namespace reel::detail
