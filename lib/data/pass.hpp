// Reading a Dataset by position, for Iterators and loops alike.
#pragma once

#include "data/dataset_recipe.hpp"

namespace reel::detail {

class Registry;

struct Position {
  std::uint64_t seed = 0;
  std::int64_t taken = 0;
};

// The seed of a new Iterator called `name`, or with no name that of a loop. Nothing if each session
// is to choose its own.
std::optional<std::uint64_t> seed_for_pass(const DatasetRecipe& recipe, std::string_view name,
                                           bool is_saved);

// How many passes a store has made over the shards of shuffles, as the bytes that a checkpoint has
// under this key. They are undefined for none.
inline constexpr char shard_passes_key[] = "random_state_passes";
Tensor shard_passes_in(Registry& registry);
void set_shard_passes(Registry& registry, const Tensor& saved);

// Keeps a stream open between reads. One thread uses it at a time.
class PassReader {
 public:
  PassReader(std::shared_ptr<const DatasetRecipe> recipe, data::Element values)
      : recipe_(std::move(recipe)), values_(std::move(values)) {}
  PassReader(const PassReader&) = delete;
  PassReader& operator=(const PassReader&) = delete;
  ~PassReader() { close(); }

  // The element there or its error, or nothing past the end. It throws only if it was stopped.
  std::optional<Item> item_at(Position wanted);

 private:
  void close();

  std::shared_ptr<const DatasetRecipe> recipe_;
  data::Element values_;
  StreamPtr stream_;
  int opened_in_ = 0;           // a fork generation
  std::optional<Position> at_;  // of the stream, if that is known
};

}  // namespace reel::detail
