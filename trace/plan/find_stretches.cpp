#include <algorithm>
#include <map>
#include <optional>

#include "core/placement.hpp"
#include "ops/state.hpp"
#include "trace/plan/schedule.hpp"

namespace reel::detail {
namespace {

class StretchFinder {
 public:
  explicit StretchFinder(Schedule& schedule)
      : schedule_(schedule), released_at_(schedule.values.size(), SIZE_MAX) {
    for (std::size_t i = 0; i < schedule.steps.size(); ++i) {
      const Schedule::Step& step = schedule.steps[i];
      for (const int value : step.released) {
        released_at_[value] = i;
      }
      if (step.way == Way::read) {
        reads_[slots_of(step)[0]].push_back(i);
      } else if (step.way == Way::update) {
        for (Slot* slot : slots_of(step)) {
          updates_[slot].push_back(i);
        }
      }
    }
  }

  void run() {
    for (std::size_t first = 0; first < schedule_.steps.size();) {
      const std::optional<Device> device = gpu_of(schedule_.steps[first]);
      if (!device || schedule_.steps[first].way == Way::read) {
        ++first;
        continue;
      }
      const std::size_t end = end_of_stretch(first, *device);
      schedule_.steps[first].stretch = static_cast<int>(schedule_.stretches.size());
      schedule_.stretches.push_back({*device, end - first, variables_of(first, end)});
      first = end;
    }
  }

 private:
  using Way = Schedule::Way;

  SmallVector<Slot*, 3> slots_of(const Schedule::Step& step) const {
    SmallVector<Slot*, 3> slots;
    for (const int input : step.instruction.inputs) {
      if (Slot* slot = body(schedule_.values[input].layout).slot.get()) {
        slots.push_back(slot);
      }
    }
    return slots;
  }

  // Nothing unless the step does the same on a GPU whenever its addresses are the same.
  std::optional<Device> gpu_of(const Schedule::Step& step) const {
    const Instruction& instruction = step.instruction;
    if (step.way == Way::eager || (step.way == Way::kernel && !step.kernel->capturable) ||
        (step.way == Way::update && formula_of(*instruction.primitive) == nullptr)) {
      return std::nullopt;
    }
    const Device device = schedule_.values[instruction.outputs[0]].layout.device();
    const bool repeats = std::ranges::all_of(instruction.inputs, [&](int input) {
      const Schedule::Value& value = schedule_.values[input];
      return value.layout.device() == device || value.home == Schedule::Home::constant;
    });
    return is_gpu(device) && repeats ? std::optional(device) : std::nullopt;
  }

  // The first update of `slot` from step `from` on.
  std::size_t next_update(Slot* slot, std::size_t from) {
    const std::vector<std::size_t>& steps = updates_[slot];
    const auto found = std::ranges::lower_bound(steps, from);
    return found == steps.end() ? SIZE_MAX : *found;
  }

  // A read inside a stretch takes no snapshot. So it must be of a variable that the stretch has
  // locked, and be done with before that changes again or is unlocked.
  std::size_t end_of_stretch(std::size_t first, Device device) {
    const auto last_use = [&](std::size_t read) {
      return released_at_[schedule_.steps[read].instruction.outputs[0]];
    };
    std::size_t end = first;
    for (; end < schedule_.steps.size() && gpu_of(schedule_.steps[end]) == device; ++end) {
      if (schedule_.steps[end].way != Way::read) {
        continue;
      }
      Slot* slot = slots_of(schedule_.steps[end])[0];
      if (next_update(slot, first) > end || last_use(end) >= next_update(slot, end)) {
        break;
      }
    }
    for (std::size_t i = end; i-- > first;) {
      if (schedule_.steps[i].way == Way::read && last_use(i) >= end) {
        end = i;
      }
    }
    return end;
  }

  std::vector<Schedule::Stretch::Variable> variables_of(std::size_t first, std::size_t end) {
    std::map<Slot*, std::size_t> first_updates;
    for (std::size_t i = first; i < end; ++i) {
      for (Slot* slot : slots_of(schedule_.steps[i])) {
        first_updates.try_emplace(slot, i);
      }
    }
    std::vector<Schedule::Stretch::Variable> variables;
    for (const auto& [slot, update] : first_updates) {
      ValueList& snapshots = variables.emplace_back(Schedule::Stretch::Variable{slot}).snapshots;
      for (const std::size_t read : reads_[slot]) {
        const int value = schedule_.steps[read].instruction.outputs[0];
        if (read < first && released_at_[value] >= first && released_at_[value] < update) {
          snapshots.push_back(value);
        }
      }
    }
    return variables;
  }

  Schedule& schedule_;
  std::vector<std::size_t> released_at_;  // by value
  // The steps, by variable.
  std::map<Slot*, std::vector<std::size_t>> reads_;
  std::map<Slot*, std::vector<std::size_t>> updates_;
};

}  // namespace

void find_stretches(Schedule& schedule) { StretchFinder(schedule).run(); }

}  // namespace reel::detail
