#include <algorithm>
#include <map>
#include <optional>
#include <unordered_set>

#include "core/placement.hpp"
#include "ops/state.hpp"
#include "trace/plan/schedule.hpp"

namespace reel::detail {
namespace {

class SegmentFinder {
 public:
  explicit SegmentFinder(Schedule& schedule)
      : schedule_(schedule),
        released_at_(schedule.values.size(), SIZE_MAX),
        is_claimed_(schedule.steps.size()),
        runs_alone_(schedule.steps.size()) {
    for (std::size_t i = 0; i < schedule.steps.size(); ++i) {
      const Schedule::Step& step = schedule.steps[i];
      for (const int value : step.released) {
        released_at_[value] = i;
      }
      if (step.kind == StepKind::read) {
        reads_[slots_of(step)[0]].push_back(i);
      } else if (step.kind == StepKind::update) {
        for (Slot* slot : slots_of(step)) {
          updates_[slot].push_back(i);
        }
      }
    }
  }

  void run() {
    mark_transactions();
    for (std::size_t first = 0; first < schedule_.steps.size();) {
      const std::optional<Device> device = gpu_of(first);
      if (!device || schedule_.steps[first].kind == StepKind::read) {
        ++first;
        continue;
      }
      const std::size_t end = end_of_segment(first, *device);
      std::size_t update = first;
      while (update < end && !is_claimed_[update]) ++update;
      if (update < end && !schedule_.steps[end - 1].ends_transaction) {
        for (; update < end; ++update) runs_alone_[update] = is_claimed_[update];
        continue;
      }
      const bool can_fail_midway = std::any_of(
          schedule_.steps.data() + update, schedule_.steps.data() + end,
          [&](const auto& step) { return step.kind == StepKind::kernel && !is_trivial(step); });
      schedule_.steps[first].segment = static_cast<int>(schedule_.segments.size());
      schedule_.segments.push_back(
          {*device, end - first, variables_of(first, end), can_fail_midway});
      first = end;
    }
  }

 private:
  using StepKind = Schedule::StepKind;

  SmallVector<Slot*, 3> slots_of(const Schedule::Step& step) const {
    SmallVector<Slot*, 3> slots;
    for (const int input : step.instruction.inputs) {
      if (Slot* slot = body(schedule_.values[input].layout).slot.get()) {
        slots.push_back(slot);
      }
    }
    return slots;
  }

  // Work on scalars, such as a step count, neither checks values nor takes memory to speak of.
  bool is_trivial(const Schedule::Step& step) const {
    const auto is_scalar = [&](int value) { return schedule_.values[value].layout.size() <= 1; };
    return step.kind == StepKind::begin || step.kind == StepKind::commit ||
           (step.kind != StepKind::eager &&
            std::ranges::all_of(step.instruction.inputs, is_scalar) &&
            std::ranges::all_of(step.instruction.outputs, is_scalar));
  }

  void mark_transactions() {
    std::vector<bool> commits(schedule_.steps.size());
    std::unordered_set<const Slot*> claimed;
    int depth = 0;
    for (std::size_t i = 0; i < schedule_.steps.size(); ++i) {
      const Schedule::Step& step = schedule_.steps[i];
      if (step.kind == StepKind::begin) {
        ++depth;
        for (const Slot* slot : slots_of(step)) claimed.insert(slot);
      } else if (step.kind == StepKind::commit && depth > 0) {
        commits[i] = --depth == 0;
        if (commits[i]) claimed.clear();
      } else if (step.kind == StepKind::update && claimed.contains(slots_of(step)[0])) {
        is_claimed_[i] = true;
        // It may take memory, and only the transaction can keep just the rows that it replaces.
        const UpdateFormula* formula = formula_of(*step.instruction.primitive);
        runs_alone_[i] = formula != nullptr && formula->takes_rows;
      }
    }
    bool ends_transaction = true;
    bool ends_plan = true;
    for (std::size_t i = schedule_.steps.size(); i-- > 0;) {
      Schedule::Step& step = schedule_.steps[i];
      step.ends_transaction = ends_transaction;
      step.ends_plan = ends_plan;
      ends_transaction = commits[i] || (ends_transaction && is_trivial(step));
      ends_plan = ends_plan && is_trivial(step);
    }
  }

  // Nothing unless the step does the same on a GPU whenever its addresses are the same.
  std::optional<Device> gpu_of(std::size_t index) const {
    const Schedule::Step& step = schedule_.steps[index];
    const Instruction& instruction = step.instruction;
    if (runs_alone_[index] || step.kind == StepKind::eager ||
        (step.kind == StepKind::kernel && !step.kernel->capturable) ||
        (step.kind == StepKind::update && formula_of(*instruction.primitive) == nullptr)) {
      return std::nullopt;
    }
    const Device device = schedule_.values[instruction.outputs[0]].layout.device();
    const bool repeats = std::ranges::all_of(instruction.inputs, [&](int input) {
      const Schedule::Value& value = schedule_.values[input];
      return value.layout.device() == device || value.storage == Schedule::Storage::constant;
    });
    return is_gpu(device) && repeats ? std::optional(device) : std::nullopt;
  }

  // The first update of `slot` from step `from` on.
  std::size_t next_update(Slot* slot, std::size_t from) {
    const std::vector<std::size_t>& steps = updates_[slot];
    const auto found = std::ranges::lower_bound(steps, from);
    return found == steps.end() ? SIZE_MAX : *found;
  }

  // A read inside a segment takes no snapshot. So it must be of a variable that the segment has
  // locked, and be done with before that changes again or is unlocked.
  std::size_t end_of_segment(std::size_t first, Device device) {
    const auto last_use = [&](std::size_t read) {
      return released_at_[schedule_.steps[read].instruction.outputs[0]];
    };
    std::size_t end = first;
    for (; end < schedule_.steps.size() && gpu_of(end) == device; ++end) {
      if (schedule_.steps[end].kind != StepKind::read) {
        continue;
      }
      Slot* slot = slots_of(schedule_.steps[end])[0];
      if (next_update(slot, first) > end || last_use(end) >= next_update(slot, end)) {
        break;
      }
    }
    for (std::size_t i = end; i-- > first;) {
      if (schedule_.steps[i].kind == StepKind::read && last_use(i) >= end) {
        end = i;
      }
    }
    return end;
  }

  std::vector<Schedule::Segment::Variable> variables_of(std::size_t first, std::size_t end) {
    std::map<Slot*, std::size_t> first_updates;
    for (std::size_t i = first; i < end; ++i) {
      for (Slot* slot : slots_of(schedule_.steps[i])) {
        first_updates.try_emplace(slot, i);
      }
    }
    std::vector<Schedule::Segment::Variable> variables;
    for (const auto& [slot, update] : first_updates) {
      ValueList& snapshots = variables.emplace_back(Schedule::Segment::Variable{slot}).snapshots;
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
  // By step: an update of what a transaction has claimed, and one that the transaction must run.
  std::vector<bool> is_claimed_;
  std::vector<bool> runs_alone_;
  // The steps, by variable.
  std::map<Slot*, std::vector<std::size_t>> reads_;
  std::map<Slot*, std::vector<std::size_t>> updates_;
};

}  // namespace

void find_segments(Schedule& schedule) { SegmentFinder(schedule).run(); }

}  // namespace reel::detail
