// The replay loop.
#include "trace/plan/executor.hpp"

#include <algorithm>

#include "base/float_mode.hpp"
#include "core/accelerator.hpp"
#include "core/apply.hpp"
#include "core/interruption.hpp"
#include "core/meter.hpp"
#include "core/nan_check.hpp"
#include "core/op_attributes.hpp"
#include "core/placement.hpp"
#include "ops/named_primitives.hpp"
#include "ops/transaction.hpp"
#include "trace/plan/flow_runner.hpp"
#include "trace/plan/guesser.hpp"
#include "trace/plan/locked_variables.hpp"
#include "trace/plan/weights.hpp"

namespace reel::detail {
namespace {

// A copy that no step stands for, which a profile shows all the same.
[[gnu::noinline]] Tensor metered_copy(const Tensor& source) {
  Metered metered(contiguous_op);
  Tensor copy = dense_copy(source);
  const Array* const arrays[] = {&body(source), &body(copy)};
  metered.finish({{&arrays[0], 1}, {&arrays[1], 1}, {}});
  return copy;
}

bool holds_much_more(const Tensor& result) {
  const Body* view = Access::body(result);
  // Borrowed memory, strings and lists state no true size.
  return view != nullptr && view->buffer && view->buffer->bytes > 2 * view->bytes() + 1024 &&
         view->buffer->bytes != SIZE_MAX && !is_opaque(view->dtype);
}

}  // namespace

void trim(Tensor& result) {
  if (holds_much_more(result)) [[unlikely]]
    result = metered_copy(result);
}

// The state of one run at a time: where each value is, and each kernel's arguments, ready to call.
class Execution {
 public:
  explicit Execution(const Schedule& schedule)
      : schedule_(schedule),
        held_(schedule.values.size()),
        captured_(schedule.segments.size()),
        arenas_(schedule.arenas.size()) {
    for (const Schedule::Value& value : schedule.values) {
      placed_.push_back(value.storage == Storage::constant ? value.layout : alias(value.layout));
      if (value.storage != Storage::constant) {
        body(placed_.back()).has_value = true;
      }
    }
    for (const Schedule::Step& step : schedule.steps) {
      for (const int input : step.instruction.inputs) {
        arrays_.push_back(&body(placed_[input]));
      }
      for (const int output : step.instruction.outputs) {
        arrays_.push_back(&body(placed_[output]));
      }
    }
  }

  void run(std::span<const Tensor> feeds, std::span<Tensor> results,
           const std::span<Tensor>& donated, Guesses* seen) {
    // Taken for each run, so that idle plans hold no memory. It is nearly always the same block.
    SmallVector<Buffer, 2> memory;
    for (const auto& [device, bytes] : schedule_.arenas) {
      const Buffer& arena = memory.emplace_back(
          is_gpu(device) ? backend_for(device).allocate(bytes, device) : host_buffer(bytes));
      if (std::exchange(arenas_[memory.size() - 1], arena->data) != arena->data) {
        move_to(device, static_cast<char*>(arena->data));
      }
    }
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      hold(schedule_.feeds[i], feeds[i]);
    }
    std::ranges::fill(donated, Tensor());
    try {
      run_steps(seen);
    } catch (...) {
      // Rows are put back in place if nothing holds a snapshot.
      if (!listeners.is_irrevocable) std::ranges::fill(held_, Tensor());
      transaction_.abandon();
      throw;
    }

    for (std::size_t i = 0; i < results.size(); ++i) {
      const int fetch = schedule_.fetches[i];
      results[i] = fetch == Program::no_value ? Tensor() : result(fetch);
    }
    for (const int feed : schedule_.feeds) {
      held_[feed] = {};
    }
    for (const int fetch : schedule_.fetches) {
      if (fetch != Program::no_value) {
        held_[schedule_.values[fetch].owner] = {};
      }
    }
  }

  bool met_moved_variable = false;

 private:
  using Storage = Schedule::Storage;
  using StepKind = Schedule::StepKind;

  using Arrays = const Array* const*;

  void run_steps(Guesses* seen) {
    const KernelFloatMode mode;
    const RunningOn by_step(std::nullopt);
    const FullPrecision as_recorded;
    const bool timed = Interruption::has_deadline();
    is_last_branch_ = listeners.transaction != nullptr &&
                      std::exchange(listeners.transaction->is_in_last_branch, false);
    Arrays arrays = arrays_.data();
    for (std::size_t i = 0; i < schedule_.steps.size();) {
      const Schedule::Step& step = schedule_.steps[i];
      if (step.segment >= 0 && !listeners.is_watched && run_segment(i, arrays)) [[unlikely]] {
        continue;
      }
      if (step.kind == StepKind::kernel) {
        allocate_results(step.instruction);
      }
      arrays = listeners.is_watched ? run_watched(i, arrays, timed) : run_step(i, arrays, timed);
      ++i;
      if (step.is_guessed && seen != nullptr) {
        (*seen)[step.instruction.node] = guess_from(held_[step.instruction.outputs[0]]);
      }
      for (const int value : step.released) {
        held_[value] = {};
      }
    }
    // The fetches may have needed only the start of one.
    if (transaction_.is_open()) transaction_.commit();
  }

  // Each of these gives the arrays of the next step.
  [[gnu::always_inline]] Arrays run_step(std::size_t i, Arrays arrays, bool timed) {
    const Schedule::Step& step = schedule_.steps[i];
    const Instruction& instruction = step.instruction;
    const std::span inputs(arrays, instruction.inputs.size());
    const std::span outputs(arrays + inputs.size(), instruction.outputs.size());
    try {
      if (timed && !listeners.is_irrevocable) {
        Interruption::check();
      }
      if (step.kind == StepKind::kernel) {
        step.kernel->run({inputs, outputs, instruction.attributes, step.kernel->context,
                          step.prepared.get(),
                          step.weights < 0 ? nullptr : buffer_of(step.weights)});
      } else if (step.kind == StepKind::begin || step.kind == StepKind::commit) {
        mark_transaction(step);
      } else {
        listeners.device = instruction.scope;
        step.kind == StepKind::read && !listeners.checks_nan ? read(instruction)
                                                             : run_eagerly(step);
      }
    } catch (Error& error) {
      // That stands for several nodes, and has named the right one.
      if (instruction.primitive != &weights_op) blame(error, *instruction.node);
      throw;
    } catch (const std::bad_alloc&) {
      fail_without_memory(instruction.node->name);
    }
    return outputs.data() + outputs.size();
  }

  // Null for a value in the arena.
  const BufferHeader* buffer_of(int owner) const {
    return body(held_[owner].defined() ? held_[owner] : placed_[owner]).buffer.get();
  }

  // One that is open already, in this plan or around it, takes a later one in.
  void mark_transaction(const Schedule::Step& step) {
    if (step.kind == StepKind::commit) {
      if (transaction_.is_open() && --transaction_depth_ == 0) transaction_.commit();
      return;
    }
    InputList handles;
    for (const int input : step.instruction.inputs) {
      handles.emplace_back(placed_[input]);
    }
    if (listeners.transaction == nullptr) {
      transaction_depth_ = 1;
      return transaction_.open(handles);
    }
    ++transaction_depth_;
    listeners.transaction->claim(handles);
  }

  // Whether nothing that can fail lies between this step and the open transaction's commit.
  bool ends_transaction(const Schedule::Step& step) const {
    return transaction_.is_open() ? step.ends_transaction : is_last_branch_ && step.ends_plan;
  }

  // Moves `first` and `arrays` past it. False, with nothing done, if a variable is not where it was
  // planned for, or if its updates might have to be undone.
  [[gnu::noinline]] bool run_segment(std::size_t& first, Arrays& arrays) {
    const int number = schedule_.steps[first].segment;
    const Schedule::Segment& segment = schedule_.segments[number];
    const std::span steps(&schedule_.steps[first], segment.steps);
    LockedVariables variables(segment);
    const bool is_in_transaction = variables.are_in_transaction() && !listeners.is_irrevocable;
    if (!variables.are_on(segment.device) ||
        (is_in_transaction && !ends_transaction(steps.back()))) {
      return false;
    }
    variables.make_writable(held_);
    Arrays end = arrays;
    for (const Schedule::Step& step : steps) {
      const Instruction& instruction = step.instruction;
      if (step.kind == StepKind::kernel) {
        allocate_results(instruction);
      } else if (step.kind == StepKind::read) {
        point(instruction.outputs[0], value_behind(placed_[instruction.inputs[0]]).as<char>());
      }
      end += instruction.inputs.size() + instruction.outputs.size();
    }
    all_arrays_.assign(arrays, end);
    variables.list_values(all_arrays_);
    accelerator_for(segment.device)
        .run_segment(segment.device, all_arrays_, captured_[number], [&](bool is_recorded) {
          // A recording runs whole or not at all.
          if (is_in_transaction && segment.can_fail_midway && !is_recorded) variables.keep_copies();
          Arrays next = arrays;
          for (std::size_t i = 0; i < steps.size(); ++i) {
            const Instruction& instruction = steps[i].instruction;
            if (steps[i].kind == StepKind::kernel) {
              run_step(first + i, next, false);
            } else if (steps[i].kind == StepKind::update) {
              launch_update(instruction, placed_);
            }
            next += instruction.inputs.size() + instruction.outputs.size();
          }
        });
    if (is_in_transaction) Transaction::make_irrevocable();
    for (const Schedule::Step& step : steps) {
      for (const int value : step.released) {
        held_[value] = {};
      }
    }
    first += steps.size();
    arrays = end;
    return true;
  }

  void read(const Instruction& instruction) {
    Tensor snapshot = snapshot_of(placed_[instruction.inputs[0]]);
    const Device device = body(snapshot).device;
    if (is_gpu(device) && device != body(placed_[instruction.outputs[0]]).device) [[unlikely]] {
      met_moved_variable = true;
    }
    hold(instruction.outputs[0], std::move(snapshot));
  }

  [[gnu::noinline]] Arrays run_watched(std::size_t i, Arrays arrays, bool timed) {
    heed_interrupt();
    const Schedule::Step& step = schedule_.steps[i];
    const Instruction& instruction = step.instruction;
    const std::span inputs(arrays, instruction.inputs.size());
    // The other kinds look for NaN themselves.
    std::optional<NanWatch> watch;
    if (step.kind == StepKind::kernel) {
      watch.emplace(*instruction.primitive, inputs);
    }
    Metered metered(*instruction.primitive, instruction.node->name);
    const Arrays next = run_step(i, arrays, timed);
    SmallVector<const Array*, 8> actual;
    for (const ValueList* values : {&instruction.inputs, &instruction.outputs}) {
      for (const int value : *values) {
        actual.push_back(&body(held_[value].defined() ? held_[value] : placed_[value]));
      }
    }
    const std::span<const Array* const> all = actual;
    // An update that was deferred is metered when it runs.
    if (step.kind != StepKind::update || !is_deferred(instruction)) {
      metered.finish(
          {all.first(inputs.size()), all.subspan(inputs.size()), instruction.attributes});
    }
    try {
      for (Arrays output = arrays + inputs.size(); watch && output != next; ++output) {
        watch->check(**output);
      }
    } catch (Error& error) {
      blame(error, *instruction.node);
      throw;
    }
    return next;
  }

  bool is_deferred(const Instruction& update) const {
    return listeners.transaction != nullptr &&
           listeners.transaction->defers(*body(placed_[update.inputs[0]]).slot);
  }

  [[gnu::always_inline]] void allocate_results(const Instruction& instruction) {
    for (const int output : instruction.outputs) {
      if (schedule_.values[output].storage == Storage::owned) allocate_result(instruction, output);
    }
  }

  void allocate_result(const Instruction& instruction, int output) {
    if (const int donor = schedule_.values[output].donor;
        donor >= 0 && claim_buffer(body(held_[donor]))) {
      return hold(output, std::move(held_[donor]));
    }
    const Body& layout = body(placed_[output]);
    try {
      // Where it cannot fail for its size, there is nothing to check or work out.
      constexpr std::int64_t small = 1 << 15;
      hold(output, layout.size <= small && layout.device == cpu()
                       ? allocate_like(layout)
                       : allocate({layout.dtype, layout.shape}, layout.device));
    } catch (Error& error) {
      blame(error, *instruction.node);
      throw;
    }
  }

  // False if it has to be run like any other op.
  bool update(const Schedule::Step& step, Inputs inputs) {
    const Instruction& instruction = step.instruction;
    Transaction* transaction = listeners.transaction;
    return (transaction != nullptr &&
            transaction->defer(*formula_of(*instruction.primitive), inputs, instruction.attributes,
                               step.inputs_last && transaction == &transaction_,
                               instruction.node->name)) ||
           instruction.primitive->update_in_place(inputs, instruction.attributes);
  }

  void run_eagerly(const Schedule::Step& step) {
    const Instruction& instruction = step.instruction;
    InputList inputs;
    for (const int input : instruction.inputs) {
      inputs.emplace_back(held_[input].defined() ? held_[input] : placed_[input]);
    }
    // A rewrite may leave a gradient that only a segment takes.
    Tensor widened;
    if (instruction.primitive == &apply_adam_op && inputs[3].tensor->dtype() == bfloat16 &&
        inputs[0].tensor->dtype() == float32) {
      widened = evaluate(cast_op, InputList{inputs[3]}, TypeAttributes{float32})[0];
      inputs[3] = widened;
    }
    if (step.kind == StepKind::update && !listeners.checks_nan && update(step, inputs)) {
      return;
    }
    if (listeners.transaction != nullptr) [[unlikely]] {
      listeners.transaction->is_in_last_branch =
          is_branch(*instruction.primitive) && ends_transaction(step);
    }
    Tensors outputs = evaluate(*instruction.primitive, inputs, instruction.attributes);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Shape& planned = body(placed_[instruction.outputs[i]]).shape;
      if (body(outputs[i]).shape != planned && !outputs[i].shape().compatible_with(planned)) {
        fail("the result has shape {}, but the graph expects {}", outputs[i].shape(), planned);
      }
      hold(instruction.outputs[i], std::move(outputs[i]));
    }
  }

  void hold(int value, Tensor tensor) {
    const bool by_address = schedule_.values[value].used_by_address;
    if (const Device planned = body(placed_[value]).device;
        by_address && body(tensor).device != planned) [[unlikely]] {
      tensor = moved_to(tensor, planned);
    }
    // One without a buffer is a view of memory that this run will reuse.
    if (!body(tensor).buffer || (by_address && !body(tensor).contiguous)) {
      tensor = metered_copy(tensor);
    }
    point(value, body(tensor).as<char>());
    held_[value] = std::move(tensor);
  }

  void point(int owner, char* data) {
    body(placed_[owner]).data = data;
    for (const int view : schedule_.values[owner].views) {
      body(placed_[view]).data = data + schedule_.values[view].offset;
    }
  }

  void move_to(Device device, char* arena) {
    for (const Schedule::Value& value : schedule_.values) {
      if (value.storage == Storage::arena && body(value.layout).device == device) {
        point(value.owner, arena + value.offset);
      }
    }
  }

  Tensor result(int fetch) const {
    const Schedule::Value& value = schedule_.values[fetch];
    if (value.storage == Storage::view) {
      return share(held_[value.owner], body(placed_[fetch]));
    }
    if (value.storage == Storage::owned) {
      return alias(held_[fetch]);
    }
    // A graph keeps a constant of one repeated number as a view.
    return body(value.layout).contiguous ? alias(value.layout) : metered_copy(value.layout);
  }

  const Schedule& schedule_;
  Transaction transaction_;
  int transaction_depth_ = 0;
  bool is_last_branch_ = false;  // of the transaction around this run
  std::vector<Tensor> placed_;   // each value's layout, with its address in this run
  std::vector<Tensor> held_;
  std::vector<const Array*> arrays_;             // the inputs and outputs of all steps, in order
  std::vector<std::shared_ptr<void>> captured_;  // what the GPU keeps, by segment
  std::vector<const Array*> all_arrays_;         // of the latest segment
  std::vector<void*> arenas_;                    // where they were in the last run
};

Executor::Executor(const Schedule& schedule) : schedule_(schedule) {}

Executor::~Executor() = default;

bool Executor::run(std::span<const Tensor> feeds, std::span<Tensor> results,
                   const std::span<Tensor>& donated, Guesses* seen) const {
  std::unique_ptr<Execution> execution;
  auto lock = mutex_.lock_caches(idle_);
  if (!idle_.empty()) {
    execution = std::move(idle_.back());
    idle_.pop_back();
  }
  lock.unlock();
  if (!execution) {
    execution = std::make_unique<Execution>(schedule_);
  }

  // After an error the execution is dropped, with all that it holds.
  execution->run(feeds, results, donated, seen);
  lock.lock();
  return idle_.emplace_back(std::move(execution))->met_moved_variable;
}

}  // namespace reel::detail
