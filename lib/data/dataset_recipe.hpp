// What a Dataset is made of.
#pragma once

#include "data/host_op.hpp"
#include "data/stream.hpp"

namespace reel::detail {

struct DatasetRecipe {
  data::Element inputs;
  // Starts a pass on the values of `inputs`. The seed decides all that is random in it.
  std::function<StreamPtr(const data::Element& values, std::uint64_t seed)> open;
  std::function<std::vector<Spec>()> specs;

  bool uses_seed = false;
  bool shuffles = false;
  bool has_alike_passes = true;  // as `repeated` means it
  // The count and index of each shard that follows a shuffle. Its siblings need the same seed.
  std::vector<std::pair<std::int64_t, std::int64_t>> shuffled_shards{};
  // Differs between sibling shards, so that the functions after them draw other numbers.
  std::uint64_t shard_salt = 0;
};

}  // namespace reel::detail
