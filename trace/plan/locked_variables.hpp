// The variables that a segment updates in place. It holds all their locks, so other threads see
// either none of its updates or all of them.
#pragma once

#include <span>
#include <vector>

#include "core/slot.hpp"
#include "trace/plan/schedule.hpp"

namespace reel::detail {

class LockedVariables {
 public:
  explicit LockedVariables(const Schedule::Segment& segment);

  // Whether all have values, and there.
  bool are_on(Device device) const;

  // Drops the snapshots in `held` that are in the way. A value that something else still holds is
  // copied.
  void make_writable(std::span<Tensor> held);

  void list_values(std::vector<const Array*>& arrays) const;

  // Whether the thread's transaction has a claim on any.
  bool are_in_transaction() const;
  // Gives it their values, to put back after an error.
  void keep_copies() const;

 private:
  std::span<const Schedule::Segment::Variable> variables_;
  WriteLocks locks_;
  std::vector<Tensor> replaced_;  // which the segment may still read
};

// These two are for a variable that is locked.
const Array& value_behind(const Tensor& handle);

// Runs an update as a kernel. `values` are the plan's, with their addresses.
void launch_update(const Instruction& update, std::span<const Tensor> values);

}  // namespace reel::detail
