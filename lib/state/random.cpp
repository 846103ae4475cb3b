#include <reel/random.hpp>

#include <cmath>
#include <random>

#include "ops/all.hpp"
#include "ops/draws.hpp"
#include "ops/state.hpp"
#include "state/generator.hpp"

namespace reel {
namespace detail {
namespace {

Tensor first_state(std::optional<std::uint64_t> seed) {
  if (!seed) {
    std::random_device entropy;
    seed = std::uint64_t{entropy()} << 32 | entropy();
  }
  return tensor({*seed, std::uint64_t{0}});
}

Tensor make_generator(std::optional<std::uint64_t> seed) {
  const Context& context = current_context();
  auto slot = std::make_shared<Slot>("random_state", Spec{uint64, {2}});
  slot->fresh_value = [seed] { return first_state(seed); };
  const bool in_graph = context.registry->is_graph();
  const bool has_value = !in_graph || context.graph->is_live();
  if (has_value) slot->value = slot->fresh_value();
  Tensor handle = handle_for(slot, has_value);
  if (in_graph) {
    context.graph->record({variable_handle_op, InputList(), {}, slot->name}, {&handle, 1});
  }
  return handle;
}

Tensor current_generator() {
  const Context& context = current_context();
  if (context.generator.defined()) return context.generator;
  Registry& registry = *context.registry;
  const std::lock_guard lock(registry.mutex);
  if (!registry.generator.defined()) registry.generator = make_generator(registry.seed);
  return registry.generator;
}

// Standard values, in float32 for the 16-bit types.
template <class Options>
Tensor next_draw(Distribution distribution, const Sizes& shape, const Options& options) {
  if (!is_floating(options.dtype)) {
    fail("random: needs a floating-point type, got {}", options.dtype);
  }
  const Tensor generator = options.seed ? make_generator(options.seed) : current_generator();
  const Tensor key = apply(assign_add_op, {generator, tensor({0, 1}, uint64)});
  return draw(distribution, key, shape, options.dtype == float64 ? float64 : float32);
}

Tensor scaled(Tensor standard, double scale, double shift, DType dtype) {
  if (scale != 1) standard = std::move(standard) * scale;
  if (shift != 0) standard = std::move(standard) + shift;
  return cast(standard, dtype);
}

Tensor around_mean(Distribution distribution, const Sizes& shape,
                   const random::NormalOptions& options) {
  if (!(options.stddev >= 0)) fail("random: the deviation cannot be {}", options.stddev);
  return scaled(next_draw(distribution, shape, options), options.stddev, options.mean,
                options.dtype);
}

}  // namespace

Scope private_generator(std::uint64_t seed) {
  Context context = derived_context();
  context.generator = make_generator(seed);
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
  Registry& registry = *current_context().registry;
  const std::lock_guard lock(registry.mutex);
  registry.seed = seed;
  if (!registry.generator.defined()) return;
  // The slot stays the same one, since recorded draws refer to it.
  Slot& slot = *body(registry.generator).slot;
  const std::lock_guard slot_lock(slot.mutex);
  slot.fresh_value = [seed] { return first_state(seed); };
  if (slot.value.defined()) slot.value = slot.fresh_value();
}

Tensor random::uniform(const Sizes& shape, const UniformOptions& options) {
  const double range = options.high - options.low;
  if (range < 0 || !std::isfinite(range)) {
    fail("random::uniform: [{}, {}) is not a finite range", options.low, options.high);
  }
  const Tensor values =
      scaled(next_draw(Distribution::uniform, shape, options), range, options.low, options.dtype);
  // Rounding can reach the upper bound.
  return where(values < options.high, values, options.low);
}

Tensor random::normal(const Sizes& shape, const NormalOptions& options) {
  return around_mean(Distribution::normal, shape, options);
}

Tensor random::truncated_normal(const Sizes& shape, const NormalOptions& options) {
  return around_mean(Distribution::truncated_normal, shape, options);
}

}  // namespace reel
