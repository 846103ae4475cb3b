#include "data/pass.hpp"

#include <algorithm>
#include <sstream>

#include <fmt/ranges.h>
#include <reel/distributed.hpp>

#include "data/monitor.hpp"
#include "distributed/world.hpp"
#include "ops/all.hpp"
#include "state/generator.hpp"

namespace reel::detail {
namespace {

// Far from that of any other number, since an initializer adds one to a seed.
std::uint64_t numbered_seed(std::uint64_t seed, std::string_view name, std::uint64_t number) {
  return seed_for_name(seed, name) + number * 0x9E3779B97F4A7C15;
}

// It advances the generator, so a run that resumes with its random state goes on to new orders.
std::uint64_t drawn_seed(std::string_view name) {
  if (name.empty()) {
    return random::integers({}, 0, INT64_MAX).item<std::uint64_t>();
  }
  const auto key = next_key({}).to_vector<std::uint64_t>();
  return numbered_seed(key[0], name, key[1] - 1);
}

// A saved iterator has its seed in its position, and a graph's is counted as the graph is built.
std::uint64_t count_pass(const DatasetRecipe& recipe, std::string_view name, bool is_saved,
                         Registry& registry) {
  const std::lock_guard lock(registry.mutex);
  const bool is_state =
      !recipe.shuffled_shards.empty() && !is_saved && (name.empty() || !registry.is_graph());
  return (is_state ? registry.shard_passes
                   : registry.passes)[fmt::format("{}{}", name, recipe.shuffled_shards)]++;
}

// A run that resumes may make its iterators after it has restored the generator, and must then draw
// what the unbroken run did. So an iterator only looks at the generator, unless it shuffles and is
// not saved: such a one is made for each epoch, as a loop is.
std::uint64_t eager_seed(const DatasetRecipe& recipe, std::string_view name, bool is_saved,
                         Registry& registry) {
  if (name.empty() || (recipe.shuffles && !is_saved)) {
    return drawn_seed(name);
  }
  const auto state = random::state().to_vector<std::uint64_t>();
  return numbered_seed(mixed(state[0], state[1]), name,
                       count_pass(recipe, name, is_saved, registry));
}

// The nth pass over each of a set of shards has one seed, whatever else has been drawn.
std::uint64_t counted_seed(const DatasetRecipe& recipe, std::string_view name, bool is_saved,
                           Registry& registry) {
  const std::lock_guard lock(registry.mutex);
  return numbered_seed(registry.seed.value_or(0), name,
                       count_pass(recipe, name, is_saved, registry));
}

bool is_dealt_to_ranks(const DatasetRecipe& recipe) {
  return !recipe.shuffled_shards.empty() && World::has_others() &&
         std::ranges::count(
             recipe.shuffled_shards,
             std::pair<std::int64_t, std::int64_t>(distributed::size(), distributed::rank())) > 0;
}

}  // namespace

std::optional<std::uint64_t> seed_for_pass(const DatasetRecipe& recipe, std::string_view name,
                                           bool is_saved) {
  const Unobserved unobserved;
  Registry& registry = *current_context().registry;
  if (!recipe.uses_seed && !name.empty()) {
    return 0;
  }
  const bool in_graph = registry.is_graph() && !name.empty();
  if (is_dealt_to_ranks(recipe)) {
    const std::uint64_t own = !in_graph       ? eager_seed(recipe, name, is_saved, registry)
                              : registry.seed ? counted_seed(recipe, name, is_saved, registry)
                                              : first_state({})(0).item<std::uint64_t>();
    return distributed::broadcast(tensor(own), {.name = "the order of a shuffled Dataset"})
        .item<std::uint64_t>();
  }
  if (!recipe.shuffled_shards.empty() || (in_graph && registry.seed)) {
    return counted_seed(recipe, name, is_saved, registry);
  }
  return in_graph ? std::nullopt : std::optional(eager_seed(recipe, name, is_saved, registry));
}

// A count and a kind on each line.
Tensor shard_passes_in(Registry& registry) {
  const std::lock_guard lock(registry.mutex);
  std::string text;
  for (const auto& [kind, count] : registry.shard_passes)
    text += fmt::format("{} {}\n", count, kind);
  return text.empty() ? Tensor() : tensor(std::vector<std::uint8_t>(text.begin(), text.end()));
}

void set_shard_passes(Registry& registry, const Tensor& saved) {
  const auto bytes =
      saved.defined() ? saved.to_vector<std::uint8_t>() : std::vector<std::uint8_t>();
  std::istringstream lines(std::string(bytes.begin(), bytes.end()));
  const std::lock_guard lock(registry.mutex);
  registry.shard_passes.clear();
  std::string kind;
  for (std::uint64_t count = 0; std::getline((lines >> count).ignore(), kind);) {
    registry.shard_passes[kind] = count;
  }
}

std::optional<Item> PassReader::item_at(Position wanted) {
  std::optional<Position> at = std::exchange(at_, std::nullopt);
  if (!at || at->seed != wanted.seed || at->taken > wanted.taken ||
      opened_in_ != fork_generation.load()) {
    close();
    opened_in_ = fork_generation.load();
    stream_ = recipe_->open(values_, wanted.seed);
    at = {wanted.seed, 0};
  }
  if (at->taken < wanted.taken) {
    stream_->skip(wanted.taken - at->taken);
  }
  std::optional<Item> item;
  try {
    item = stream_->next(Work::now);
  } catch (...) {
    // The stream is not closed here, since that would wait for a prefetching thread's element.
    if (stream_->lost_nothing()) at_ = wanted;
    throw;
  }
  if (item) {
    item = std::move(*item).settled();
    ++wanted.taken;
  }
  at_ = wanted;
  return item;
}

void PassReader::close() {
  // A forked child can neither join the parent's threads, nor trust what they were changing.
  if (opened_in_ != fork_generation.load()) {
    [[maybe_unused]] const Stream* abandoned = stream_.release();
  }
  stream_.reset();
}

}  // namespace reel::detail
