// What a Dataset is made of.
#pragma once

#include <optional>

#include "data/host_op.hpp"

namespace reel::detail {

// Gives the next element, or nothing from the end on.
using Stream = std::function<std::optional<data::Element>()>;

struct DatasetRecipe {
  data::Element inputs;
  // Starts a pass on the values of `inputs`. The seed decides all that is random in it.
  std::function<Stream(const data::Element& values, std::uint64_t seed)> open;
  std::function<std::vector<Spec>()> specs;
};

Stream prefetched(Stream source, std::int64_t count);

}  // namespace reel::detail
