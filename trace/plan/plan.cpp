// The replay loop.
#include "trace/plan/plan.hpp"

#include <algorithm>

#include "core/apply.hpp"
#include "core/float_mode.hpp"
#include "core/interruption.hpp"
#include "core/nan_check.hpp"
#include "ops/state.hpp"
#include "trace/plan/guesser.hpp"

namespace reel::detail {

// The state of one run at a time: where each value is, and each kernel's arguments, ready to call.
class Execution {
 public:
  explicit Execution(const Schedule& schedule)
      : schedule_(schedule), held_(schedule.values.size()), prepared_(schedule.steps.size()) {
    for (const Schedule::Value& value : schedule.values) {
      placed_.push_back(value.home == Home::constant ? value.layout : alias(value.layout));
      if (value.home != Home::constant) {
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

  void run(std::span<const Tensor> feeds, std::span<Tensor> results, Guesses* seen) {
    // Taken for each run, so that idle plans hold no memory. It is nearly always the same block.
    const Buffer arena = schedule_.arena_bytes == 0 ? Buffer() : host_buffer(schedule_.arena_bytes);
    if (arena && arena->data != arena_) {
      move_to(static_cast<char*>(arena->data));
    }
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      hold(schedule_.feeds[i], feeds[i]);
    }
    run_steps(seen);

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

 private:
  using Home = Schedule::Home;
  using Way = Schedule::Way;

  void run_steps(Guesses* seen) {
    const KernelFloatMode mode;
    const bool timed = Interruption::has_deadline();
    const Array* const* arrays = arrays_.data();
    for (std::size_t i = 0; i < schedule_.steps.size(); ++i) {
      const auto& [instruction, way, kernel, is_guessed, released] = schedule_.steps[i];
      const std::span inputs(arrays, instruction.inputs.size());
      const std::span outputs(arrays + inputs.size(), instruction.outputs.size());
      arrays += inputs.size() + outputs.size();
      try {
        if (timed) {
          Interruption::check();
        }
        if (way == Way::kernel) {
          allocate_results(instruction);
          const KernelCall call{inputs, outputs, instruction.attributes, kernel->context,
                                &prepared_[i]};
          listeners.checks_nan ? run_watched(*instruction.primitive, *kernel, call)
                               : kernel->run(call);
        } else if (way == Way::read && !listeners.checks_nan) {
          hold(instruction.outputs[0], snapshot_of(placed_[instruction.inputs[0]]));
        } else {
          run_eagerly(instruction, way == Way::update && !listeners.checks_nan);
          if (is_guessed && seen != nullptr) {
            (*seen)[instruction.node] = guess_from(held_[instruction.outputs[0]]);
          }
        }
      } catch (Error& error) {
        blame(error, *instruction.node);
        throw;
      }
      for (const int value : released) {
        held_[value] = {};
      }
    }
  }

  static void run_watched(const Primitive& primitive, const Kernel& kernel,
                          const KernelCall& call) {
    const NanWatch watch(primitive, call.inputs);
    kernel.run(call);
    for (const Array* output : call.outputs) {
      watch.check(*output);
    }
  }

  void allocate_results(const Instruction& instruction) {
    for (const int output : instruction.outputs) {
      if (schedule_.values[output].home != Home::held) {
        continue;
      }
      const Body& layout = body(placed_[output]);
      hold(output, allocate({layout.dtype, layout.shape}));
    }
  }

  void run_eagerly(const Instruction& instruction, bool in_place) {
    InputList inputs;
    for (const int input : instruction.inputs) {
      inputs.emplace_back(held_[input].defined() ? held_[input] : placed_[input]);
    }
    if (in_place && instruction.primitive->update_in_place(inputs, instruction.attributes)) {
      return;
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
    // One without a buffer is a view of memory that this run will reuse.
    if (!body(tensor).buffer || (by_address && !body(tensor).contiguous)) {
      tensor = dense_copy(tensor);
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

  void move_to(char* arena) {
    arena_ = arena;
    for (const Schedule::Value& value : schedule_.values) {
      if (value.home == Home::arena) {
        point(value.owner, arena + value.offset);
      }
    }
  }

  Tensor result(int fetch) const {
    const Schedule::Value& value = schedule_.values[fetch];
    if (value.home == Home::view) {
      return share(held_[value.owner], body(placed_[fetch]));
    }
    if (value.home == Home::held) {
      return alias(held_[fetch]);
    }
    // A graph keeps a constant of one repeated number as a view.
    return body(value.layout).contiguous ? alias(value.layout) : dense_copy(value.layout);
  }

  const Schedule& schedule_;
  std::vector<Tensor> placed_;  // each value's layout, with its address in this run
  std::vector<Tensor> held_;
  std::vector<const Array*> arrays_;  // the inputs and outputs of all steps, in order
  std::vector<std::shared_ptr<void>> prepared_;
  char* arena_ = nullptr;
};

namespace {

Schedule compile(const GraphState& graph, const Request& request) {
  const Unobserved unobserved;
  Program program = lower(graph, request);
  if (request.optimize) {
    merge_duplicates(program);
    remove_unused(program);
  }
  if (request.optimize && request.fuse) {
    for (const auto rewrite : {expand, share_transposes, fuse_products, mask_before_unpooling,
                               remove_unused, fuse_elementwise}) {
      rewrite(program);
    }
  }
  return make_schedule(std::move(program));
}

}  // namespace

Plan::Plan(const GraphState& graph, const Request& request)
    : graph_(graph), request_(request), schedule_(compile(graph, request)) {
  if (request.optimize && request.fuse && request.guesses.empty() &&
      std::ranges::any_of(schedule_.steps, &Schedule::Step::is_guessed)) {
    guesser_ = std::make_unique<Guesser>();
  }
}

Plan::~Plan() = default;

const Plan& Plan::unfused() const {
  std::call_once(unfused_once_, [&] {
    Request request = request_;
    request.fuse = false;
    unfused_ = std::make_unique<Plan>(graph_, request);
  });
  return *unfused_;
}

std::vector<Tensor> Plan::run(std::span<const Tensor> feeds) const {
  std::vector<Tensor> results(schedule_.fetches.size());
  run(feeds, results);
  return results;
}

void Plan::run(std::span<const Tensor> feeds, std::span<Tensor> results) const {
  if (listeners.checks_nan && request_.optimize && request_.fuse) [[unlikely]] {
    return unfused().run(feeds, results);
  }
  if (!guesser_) {
    return execute(feeds, results, nullptr);
  }
  if (const auto guessing = guesser_->plan_for(graph_, request_)) {
    try {
      return guessing->execute(feeds, results, nullptr);
    } catch (const WrongGuess& wrong) {
      guesser_->note(wrong);
    }
  }
  Guesses seen;
  execute(feeds, results, guesser_->is_learning() ? &seen : nullptr);
  guesser_->note(std::move(seen));
}

void Plan::execute(std::span<const Tensor> feeds, std::span<Tensor> results, Guesses* seen) const {
  std::unique_ptr<Execution> execution;
  std::unique_lock lock(mutex_);
  if (!idle_.empty()) {
    execution = std::move(idle_.back());
    idle_.pop_back();
  }
  lock.unlock();
  if (!execution) {
    execution = std::make_unique<Execution>(schedule_);
  }

  // After an error the execution is dropped, with all that it holds.
  execution->run(feeds, results, seen);
  lock.lock();
  idle_.push_back(std::move(execution));
}

}  // namespace reel::detail
