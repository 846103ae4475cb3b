// Ops on queues and streams, which live on the host, one in each session.
#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include <reel/dataset.hpp>
#include <reel/init.hpp>

#include "core/slot.hpp"

namespace reel::detail {

// A variable that each session starts at `first()`, and that is in no collection unless it is
// `saved`. Its initializer assigns one such value, unless another is given.
Variable make_resource(const std::string& name, const std::function<Tensor()>& first,
                       bool saved = false, const Initializer& initializer = nullptr);

// Runs `action` on the resource's slot and the values of `inputs`, now or when it is replayed.
// Nothing records what it does.
data::Element apply_on_host(const char* function, const Variable& resource,
                            const data::Element& inputs, std::vector<Spec> outputs,
                            std::function<data::Element(Slot&, const data::Element&)> action);

template <class Object>
Object& object_in(Slot& slot) {
  const std::lock_guard lock(slot.mutex);
  if (!slot.object) slot.object = std::make_shared<Object>();
  return *static_cast<Object*>(slot.object.get());
}

// Each part of the elements, stacked.
data::Element stacked(const std::vector<data::Element>& elements);

// The number of rows, which all the parts must have.
std::int64_t common_rows(const data::Element& parts);

data::Element row_of(const data::Element& parts, std::int64_t row);

}  // namespace reel::detail
