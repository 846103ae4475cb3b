#include <algorithm>

#include <reel/dataset.hpp>
#include <reel/store.hpp>

#include "data/monitor.hpp"
#include "data/pass.hpp"
#include "ops/all.hpp"
#include "state/context.hpp"
#include "state/generator.hpp"
#include "state/variable.hpp"

namespace reel::data {

using namespace detail;

namespace {

Position position_in(Slot& slot) {
  const std::lock_guard lock(slot.mutex);
  const auto numbers = slot.value.to_vector<std::int64_t>();
  return {static_cast<std::uint64_t>(numbers[0]), numbers[1]};
}

Tensor position_tensor(Position position) {
  return tensor({static_cast<std::int64_t>(position.seed), position.taken});
}

void store_position(Slot& slot, Position position) {
  const std::lock_guard lock(slot.mutex);
  slot.value = position_tensor(position);
}

struct IteratorState {
  Monitor monitor;
  std::optional<int> taken_in;  // the fork generation of the thread whose turn it is
  std::unique_ptr<PassReader> reader;
};

// One thread's use of an iterator. Unlike a lock, a wait for it can be stopped, and a forked child
// does not wait for a thread of its parent.
class Turn {
 public:
  explicit Turn(Slot& slot) : state_(object_in<IteratorState>(slot)) {
    Monitor::Lock lock = state_.monitor.lock();
    state_.monitor.wait(lock, [&] { return state_.taken_in != fork_generation.load(); });
    state_.taken_in = fork_generation.load();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    const Monitor::Lock lock = state_.monitor.lock();
    state_.taken_in.reset();
    state_.monitor.notify();
  }

  std::unique_ptr<PassReader>& reader() const { return state_.reader; }

 private:
  IteratorState& state_;
};

Element next_element(const std::shared_ptr<const DatasetRecipe>& recipe, bool initializable,
                     Slot& slot) {
  const Turn turn(slot);
  const Position wanted = position_in(slot);
  if (wanted.taken < 0) {
    fail("\"{}\" cannot be at element {}", slot.name, wanted.taken);
  }
  if (!turn.reader()) {
    const bool is_restored = wanted.taken > 0;
    if (initializable &&
        !(is_restored && std::ranges::all_of(recipe->inputs, &Tensor::has_value))) {
      fail<FailedPrecondition>(
          "\"{}\" is not initialized; run its initializer(){}", slot.name,
          is_restored ? ", which starts a new pass, and then restore its position again" : "");
    }
    turn.reader() = std::make_unique<PassReader>(recipe, recipe->inputs);
  }
  std::optional<Item> item = turn.reader()->item_at(wanted);
  if (!item) {
    fail<OutOfRange>("\"{}\" is at the end of its dataset, after {} elements", slot.name,
                     wanted.taken);
  }
  store_position(slot, {wanted.seed, wanted.taken + 1});
  return std::move(*item).take();
}

}  // namespace

Iterator::Iterator(Dataset dataset, const IteratorOptions& options)
    : dataset_(std::move(dataset)), initializable_(options.initializable) {
  if (!initializable_ && !std::ranges::all_of(dataset_.recipe_->inputs, &Tensor::has_value)) {
    fail(
        "Iterator: the values of its dataset's tensors are not known yet, so it must be "
        "initializable");
  }
  const std::optional<std::uint64_t> seed =
      seed_for_pass(*dataset_.recipe_, current_context().name_scope + options.name, options.saved);
  const auto first = [seed] {
    const Unobserved unobserved;
    return position_tensor({seed ? *seed : first_state({})(0).item<std::uint64_t>()});
  };
  // A saved one is among the variables that a session's initializer assigns.
  const Initializer drawn = [](const Shape&, DType) {
    return random::integers({2}, 0, INT64_MAX) * tensor({1, 0}, int64);
  };
  position_ =
      make_resource(options.name, first, options.saved, options.saved && !seed ? drawn : nullptr);
}

Element Iterator::get_next() const {
  const auto next = [recipe = dataset_.recipe_, initializable = initializable_](Slot& slot,
                                                                                const Element&) {
    return next_element(recipe, initializable, slot);
  };
  // Eager code needs no specs, which a `map` may be unable to tell.
  if (executing_eagerly() && handle_of(position_).has_value()) {
    const Unobserved unobserved;
    return with_errors_named("get_next",
                             [&] { return next(*body(handle_of(position_)).slot, {}); });
  }
  return apply_on_host("get_next", position_, {}, dataset_.recipe_->specs(), next);
}

Operation Iterator::initializer() const {
  return apply_on_host("Iterator::initializer", position_, dataset_.recipe_->inputs,
                       {{boolean, {}}},
                       [recipe = dataset_.recipe_](Slot& slot, const Element& values) {
                         const Turn turn(slot);
                         turn.reader() = std::make_unique<PassReader>(recipe, values);
                         store_position(slot, {position_in(slot).seed + 1});
                         return Element{tensor(true)};
                       })[0];
}

}  // namespace reel::data
