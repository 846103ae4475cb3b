// Random generators: slots that hold a seed and the number of draws made.
#pragma once

#include <cstdint>
#include <string_view>

#include <reel/random.hpp>

#include "state/context.hpp"

namespace reel::detail {

// The key for one draw, which advances the generator that `seed` chooses, if it is not a key
// itself.
Tensor next_key(const random::Seed& seed);

// While the result lives, draws come from a new generator with this seed.
Scope private_generator(std::uint64_t seed);

// The seed for the initial value of variable `name`. It is the same in every build.
std::uint64_t seed_for_name(std::uint64_t seed, std::string_view name);

}  // namespace reel::detail
