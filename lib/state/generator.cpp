#include "state/generator.hpp"

#include <random>

#include "ops/all.hpp"
#include "ops/draws.hpp"
#include "ops/state.hpp"
#include "state/pending_restore.hpp"

namespace reel {
namespace detail {

Tensor first_state(std::optional<std::uint64_t> seed) {
  if (!seed) {
    std::random_device entropy;
    seed = std::uint64_t{entropy()} << 32 | entropy();
  }
  return tensor({*seed, std::uint64_t{0}});
}

Tensor make_generator(std::int64_t words, std::function<Tensor()> first) {
  const Context& context = current_context();
  auto slot = std::make_shared<Slot>("random_state", Spec{uint64, {words}});
  slot->fresh_value = std::move(first);
  const bool in_graph = context.registry->is_graph();
  const bool has_value = !in_graph || context.graph->is_live();
  if (has_value) slot->value = slot->fresh_value();
  Tensor handle = handle_for(slot, has_value);
  if (in_graph) {
    context.graph->record({variable_handle_op, InputList(), {}, slot->name}, {&handle, 1});
    offer_to_restores(*context.registry, Operation(handle).name(), handle);
  }
  return handle;
}

namespace {

Tensor generator_from(std::optional<std::uint64_t> seed) {
  return make_generator(2, [seed] { return first_state(seed); });
}

Registry& drawing_registry() {
  const Context& context = current_context();
  return *(context.drawing_store ? context.drawing_store : context.registry);
}

}  // namespace

Tensor current_generator() {
  const Context& context = current_context();
  if (context.generator.defined()) return context.generator;
  Registry& registry = drawing_registry();
  const std::lock_guard lock(registry.mutex);
  if (!registry.generator.defined()) registry.generator = generator_from(registry.seed);
  return registry.generator;
}

Tensor next_key(const random::Seed& seed) {
  if (Access::tensor(seed).defined()) return Access::tensor(seed);
  const std::optional<std::uint64_t>& number = Access::number(seed);
  return apply(assign_add_op,
               {number ? generator_from(number) : current_generator(), tensor({0, 1}, uint64)});
}

Scope private_generator(std::uint64_t seed) {
  Context context = derived_context();
  context.generator = generator_from(seed);
  return open_scope(std::move(context));
}

// FNV-1a, started from the seed.
std::uint64_t seed_for_name(std::uint64_t seed, std::string_view name) {
  constexpr std::uint64_t prime = 0x100000001B3;
  std::uint64_t hash = (0xCBF29CE484222325 ^ seed) * prime;
  for (const char c : name) hash = (hash ^ static_cast<unsigned char>(c)) * prime;
  return hash;
}

}  // namespace detail

using namespace detail;

void random::seed(std::uint64_t seed) {
  const Context& context = current_context();
  {
    const std::lock_guard lock(context.registry->mutex);
    context.registry->seed = seed;
  }
  // Each replay of a traced function starts the draws again, as each eager call does.
  if (listeners.recorder != nullptr && !context.registry->is_graph()) {
    set_state(first_state(seed));
    return;
  }
  Registry& registry = drawing_registry();
  std::unique_lock lock(registry.mutex);
  registry.seed = seed;
  registry.passes.clear();
  registry.shard_passes.clear();
  const Tensor generator = registry.generator;
  lock.unlock();
  if (!generator.defined()) return;
  // The slot stays the same one, since recorded draws refer to it.
  Slot& slot = *body(generator).slot;
  const WriteLocks slot_lock(slot);
  slot.fresh_value = [seed] { return first_state(seed); };
  if (slot.value.defined()) slot.value = slot.fresh_value();
}

Tensor random::state() { return apply(read_variable_op, {current_generator()}); }

Tensor random::set_state(const Tensor& state) {
  return composed("random::set_state", [&] {
    require_key(state);
    return apply(assign_op, {current_generator(), state});
  });
}

}  // namespace reel
