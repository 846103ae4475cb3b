#include <algorithm>

#include <reel/dataset.hpp>
#include <reel/store.hpp>

#include "data/dataset_recipe.hpp"
#include "ops/all.hpp"
#include "state/context.hpp"
#include "state/generator.hpp"
#include "state/variable.hpp"

namespace reel::data {

using namespace detail;

namespace {

struct Position {
  std::uint64_t seed = 0;
  std::int64_t taken = 0;
  bool operator==(const Position&) const = default;

  static Position in(Slot& slot) {
    const std::lock_guard lock(slot.mutex);
    const auto numbers = slot.value.to_vector<std::int64_t>();
    return {static_cast<std::uint64_t>(numbers[0]), numbers[1]};
  }

  Tensor as_tensor() const { return tensor({static_cast<std::int64_t>(seed), taken}); }

  void store(Slot& slot) const {
    const std::lock_guard lock(slot.mutex);
    slot.value = as_tensor();
  }
};

struct Pass {
  std::mutex mutex;
  std::optional<Element> values;
  Stream stream;
  Position at;  // of the stream
};

Element next_element(const DatasetRecipe& recipe, bool initializable, Slot& slot) {
  Pass& pass = object_in<Pass>(slot);
  const std::lock_guard lock(pass.mutex);
  if (!pass.values && initializable) {
    fail<FailedPrecondition>("\"{}\" is not initialized; run its initializer()", slot.name);
  }
  const Position wanted = Position::in(slot);
  // After an error the stream is gone, since it may have lost elements.
  Stream stream = std::exchange(pass.stream, nullptr);
  if (!stream || pass.at != wanted) {
    stream = recipe.open(pass.values.value_or(recipe.inputs), wanted.seed);
    for (std::int64_t i = 0; i < wanted.taken && stream(); ++i) Interruption::check();
  }
  std::optional<Element> element = stream();
  pass.stream = std::move(stream);
  pass.at = {wanted.seed, wanted.taken + (element ? 1 : 0)};
  if (!element) {
    fail<OutOfRange>("\"{}\" is at the end of its dataset, after {} elements", slot.name,
                     wanted.taken);
  }
  pass.at.store(slot);
  return std::move(*element);
}

}  // namespace

Iterator::Iterator(Dataset dataset, const IteratorOptions& options)
    : dataset_(std::move(dataset)), initializable_(options.initializable) {
  if (!initializable_ && !std::ranges::all_of(dataset_.recipe_->inputs, &Tensor::has_value)) {
    fail(
        "Iterator: the values of its dataset's tensors are not known yet, so it must be "
        "initializable");
  }
  const Context& context = current_context();
  const Tensor first = [&] {
    const Unobserved unobserved;
    const std::optional<std::uint64_t>& seed = context.registry->seed;
    return Position{seed ? seed_for_name(*seed, context.name_scope + options.name)
                         : first_state({})(0).item<std::uint64_t>()}
        .as_tensor();
  }();
  position_ = make_resource(options.name, first, options.saved);
}

Element Iterator::get_next() const {
  const auto next = [recipe = dataset_.recipe_, initializable = initializable_](Slot& slot,
                                                                                const Element&) {
    return next_element(*recipe, initializable, slot);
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
                       {{boolean, {}}}, [](Slot& slot, const Element& values) {
                         Pass& pass = object_in<Pass>(slot);
                         const std::lock_guard lock(pass.mutex);
                         pass.values = values;
                         pass.stream = nullptr;
                         Position{Position::in(slot).seed + 1}.store(slot);
                         return Element{tensor(true)};
                       })[0];
}

}  // namespace reel::data
