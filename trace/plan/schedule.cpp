#include "trace/plan/schedule.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include <reel/creation.hpp>

#include "core/placement.hpp"
#include "core/weight_cache.hpp"
#include "ops/rules.hpp"
#include "ops/transaction.hpp"
#include "trace/plan/arena.hpp"
#include "trace/plan/guesser.hpp"

namespace reel::detail {
namespace {

using Storage = Schedule::Storage;
using StepKind = Schedule::StepKind;

class Scheduler {
 public:
  explicit Scheduler(Program program) : uses_(program.use_counts()) {
    schedule_.feeds = std::move(program.feeds);
    schedule_.fetches = std::move(program.fetches);
    schedule_.rewrites = std::move(program.rewrites);
    schedule_.values.reserve(program.values.size());
    schedule_.steps.reserve(program.instructions.size());
    for (Tensor& value : program.values) {
      const Storage storage = value.has_value() ? Storage::constant : Storage::owned;
      schedule_.values.push_back(
          {std::move(value), storage, static_cast<int>(schedule_.values.size())});
    }
    for (Instruction& instruction : program.instructions) {
      add(std::move(instruction));
    }
  }

  Schedule finish() && {
    find_lifetimes();
    for (std::size_t step = 0; step < schedule_.steps.size(); ++step) {
      place_memory(step);
      prepare(schedule_.steps[step]);
    }
    for (const auto& [key, arena] : arenas_) {
      schedule_.arenas.push_back({arena.first, arena.second.size()});
    }
    return std::move(schedule_);
  }

 private:
  static constexpr std::size_t forever = SIZE_MAX;

  Schedule::Value& value(int index) { return schedule_.values[index]; }
  const Body& layout(int index) { return body(value(index).layout); }

  ArenaLayout& arena_of(int index) {
    const Device device = layout(index).device;
    return arenas_.try_emplace(key_of(device), device, ArenaLayout()).first->second.second;
  }

  void add(Instruction instruction) {
    const Primitive& primitive = *instruction.primitive;
    const auto is_fixed = [&](int index) {
      return has_fixed_shape(value(index).layout) && !is_opaque(layout(index).dtype);
    };
    const bool fixed = std::ranges::all_of(instruction.inputs, is_fixed) &&
                       std::ranges::all_of(instruction.outputs, is_fixed);
    StepKind kind = StepKind::eager;
    const Kernel* kernel = nullptr;
    if (&primitive == &begin_transaction_op || &primitive == &commit_transaction_op) {
      kind = &primitive == &begin_transaction_op ? StepKind::begin : StepKind::commit;
      value(instruction.outputs[0]).layout = tensor(true);
      value(instruction.outputs[0]).storage = Storage::constant;
    } else if (fixed && primitive.run == nullptr) {
      if (becomes_view(instruction)) {
        return;
      }
      kernel = kernel_for(primitive, layout(instruction.outputs[0]).device);
    } else if (fixed && &primitive == &read_variable_op) {
      kind = StepKind::read;
      snapshots_.insert(instruction.outputs[0]);
    } else if (fixed && primitive.update_in_place != nullptr &&
               uses_[instruction.outputs[0]] == 0 && layout(instruction.outputs[0]).size > 0) {
      kind = StepKind::update;
      // A segment runs it as a kernel.
      for (const int input : instruction.inputs) {
        value(input).used_by_address |= is_gpu(layout(input).device);
      }
    }
    if (kernel != nullptr) {
      kind = StepKind::kernel;
      if (std::ranges::all_of(instruction.outputs,
                              [&](int output) { return layout(output).size == 0; })) {
        kernel = &no_kernel;
      }
      for (const int input : instruction.inputs) {
        value(input).used_by_address = true;
      }
      for (const int output : instruction.outputs) {
        value(output).storage = Storage::arena;
      }
    }
    changes_state_ = changes_state_ || primitive.effect == Effect::writes;
    const bool is_guessed = kind == StepKind::eager && !changes_state_ &&
                            !instruction.outputs.empty() &&
                            is_worth_guessing(instruction, layout(instruction.inputs[0]),
                                              layout(instruction.outputs[0]));
    schedule_.steps.push_back({std::move(instruction), kind, kernel, is_guessed});
  }

  bool becomes_view(const Instruction& instruction) {
    InputList inputs;
    for (const int input : instruction.inputs) {
      inputs.emplace_back(value(input).layout);
    }
    const int output = instruction.outputs[0];
    const Shape shape = layout(output).shape;
    std::optional<Placement> placement = placement_of(instruction, inputs, shape);
    if (!placement) {
      return false;
    }

    const Schedule::Value& source = value(instruction.inputs[0]);
    const Body& elements = body(source.layout);
    if (source.storage == Storage::constant) {
      value(output).layout = share(source.layout, view_of(elements, shape, *std::move(placement)));
      value(output).storage = Storage::constant;
      return true;
    }
    const std::int64_t skipped =
        shape.size() == 0
            ? 0
            : placement->offset * static_cast<std::int64_t>(item_size(elements.dtype));
    value(output) = {
        .layout = share(source.layout, view_of(elements, shape, *std::move(placement))),
        .storage = Storage::view,
        .owner = source.owner,
        .offset = source.offset + skipped};
    value(source.owner).views.push_back(output);
    value(source.owner).used_by_address = true;
    return true;
  }

  void prepare(Schedule::Step& step) try {
    if (step.kind != StepKind::kernel) return;
    const Instruction& instruction = step.instruction;
    if (step.kernel->packed_input >= 0) {
      step.weights = value(instruction.inputs[step.kernel->packed_input]).owner;
      if (value(step.weights).storage == Storage::constant &&
          layout(step.weights).size >= smallest_cached_variable) {
        mark_as_weights(layout(step.weights).buffer.get());
      }
    }
    if (step.kernel->prepare == nullptr) return;
    // Buffers are aligned, so a view's offset tells its alignment.
    alignas(256) static char aligned[256];
    std::vector<Array> arrays;
    for (const ValueList* values : {&instruction.inputs, &instruction.outputs}) {
      for (const int index : *values) {
        Array& array = arrays.emplace_back(layout(index));
        if (value(index).storage == Storage::view) {
          array.data = &aligned[static_cast<std::size_t>(value(index).offset) % sizeof aligned];
        }
      }
    }
    ArrayList site;
    for (const Array& array : arrays) site.push_back(&array);
    const std::span<const Array* const> all = site;
    const std::size_t inputs = instruction.inputs.size();
    step.prepared = step.kernel->prepare({all.first(inputs), all.subspan(inputs),
                                          instruction.attributes, step.kernel->context, nullptr});
  } catch (Error& error) {
    blame(error, *step.instruction.node);
    throw;
  }

  void find_lifetimes() {
    last_use_.resize(schedule_.values.size());
    for (std::size_t step = 0; step < schedule_.steps.size(); ++step) {
      const Instruction& instruction = schedule_.steps[step].instruction;
      for (const int input : instruction.inputs) {
        last_use_[value(input).owner] = step;
      }
      for (const int output : instruction.outputs) {
        last_use_[output] = step;
      }
    }
    keep_inputs_until_commits();
    for (const int fetch : schedule_.fetches) {
      if (fetch == Program::no_value) {
        continue;
      }
      const int owner = value(fetch).owner;
      last_use_[owner] = forever;
      // A result outlives the run, so it cannot lie in the arena.
      if (value(owner).storage == Storage::arena) {
        value(owner).storage = Storage::owned;
      }
    }
  }

  // On the host, a transaction runs its updates as it is committed.
  void keep_inputs_until_commits() {
    std::size_t commit = 0;
    int depth = 0;
    for (std::size_t i = schedule_.steps.size(); i-- > 0;) {
      Schedule::Step& step = schedule_.steps[i];
      if (step.kind == StepKind::commit && depth++ == 0) {
        commit = i;
      } else if (step.kind == StepKind::begin && depth > 0) {
        --depth;
      } else if (step.kind == StepKind::update && depth > 0 &&
                 !is_gpu(layout(step.instruction.outputs[0]).device)) {
        step.inputs_last = true;
        for (const int input : step.instruction.inputs) {
          std::size_t& last = last_use_[value(input).owner];
          last = std::max(last, commit);
          lasting_[commit].push_back(value(input).owner);
        }
      }
    }
  }

  // The owner of an input in `storage` whose memory output `index` can take over.
  std::optional<int> overwritable(std::size_t step, std::size_t index, Storage storage) {
    const Instruction& instruction = schedule_.steps[step].instruction;
    const Body& output = layout(instruction.outputs[index]);
    for (std::size_t i = 0; i < instruction.inputs.size(); ++i) {
      const int input = instruction.inputs[i];
      const int owner = value(input).owner;
      const auto is_alone = [&] {
        return std::ranges::count(instruction.inputs, owner,
                                  [&](int other) { return value(other).owner; }) == 1;
      };
      if (may_overwrite(instruction.primitive->overwrites, index, i) &&
          value(owner).storage == storage && last_use_[owner] == step && layout(input).contiguous &&
          layout(input).dtype == output.dtype && layout(input).shape == output.shape &&
          layout(input).device == output.device && layout(owner).size == output.size &&
          is_alone()) {
        return owner;
      }
    }
    return std::nullopt;
  }

  // A scatter into a loop's buffer would copy all of it in each pass, unless it takes that over.
  std::optional<int> donor_for(std::size_t step, std::size_t index) {
    const Schedule::Step& own = schedule_.steps[step];
    if (own.kind != StepKind::kernel ||
        own.instruction.primitive->overwrites != Overwrites::matching_input) {
      return std::nullopt;
    }
    const std::optional<int> owner = overwritable(step, index, Storage::owned);
    const bool fits = owner && layout(*owner).shape == layout(own.instruction.outputs[index]).shape;
    return fits && !snapshots_.contains(*owner) ? owner : std::nullopt;
  }

  void place_memory(std::size_t step) {
    const Instruction& instruction = schedule_.steps[step].instruction;
    for (std::size_t index = 0; index < instruction.outputs.size(); ++index) {
      Schedule::Value& output = value(instruction.outputs[index]);
      if (const std::optional<int> donor = donor_for(step, index)) {
        output.storage = Storage::owned;
        output.donor = *donor;
      }
      if (output.storage != Storage::arena) {
        continue;
      }
      if (const std::optional<int> dying = overwritable(step, index, Storage::arena)) {
        output.offset = value(*dying).offset;
        last_use_[*dying] = forever;
      } else {
        output.offset = static_cast<std::int64_t>(
            arena_of(instruction.outputs[index]).take(checked_bytes(body(output.layout))));
      }
    }
    for (const int input : instruction.inputs) {
      release_if_dead(value(input).owner, step);
    }
    for (const int output : instruction.outputs) {
      release_if_dead(output, step);
    }
    if (const auto kept = lasting_.find(step); kept != lasting_.end()) {
      for (const int owner : kept->second) release_if_dead(owner, step);
    }
  }

  void release_if_dead(int owner, std::size_t step) {
    if (last_use_[owner] != step) {
      return;
    }
    last_use_[owner] = forever;
    if (value(owner).storage == Storage::arena) {
      ArenaLayout& arena = arena_of(owner);
      is_gpu(layout(owner).device)
          ? arena.give_back_later(value(owner).offset, layout(owner).bytes())
          : arena.give_back(value(owner).offset, layout(owner).bytes());
    }
    if (value(owner).storage == Storage::owned) {
      schedule_.steps[step].released.push_back(owner);
    }
  }

  static constexpr Kernel no_kernel{Opcode::none, [](const KernelCall&) {}};

  std::vector<int> uses_;
  std::unordered_set<int> snapshots_;  // the values that variables share
  bool changes_state_ = false;         // in the steps so far
  Schedule schedule_;
  std::vector<std::size_t> last_use_;  // by owner; `forever` once its memory is dealt with
  std::map<std::size_t, std::vector<int>> lasting_;  // by commit, the owners that it needs
  std::map<std::int64_t, std::pair<Device, ArenaLayout>> arenas_;
};

}  // namespace

Schedule make_schedule(Program program) { return Scheduler(std::move(program)).finish(); }

}  // namespace reel::detail
