// Random generators: slots that hold a seed and the number of draws made.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include <reel/random.hpp>

#include "state/context.hpp"

namespace reel::detail {

// A handle on a new generator, of the current graph or store, whose state starts as `first()`.
Tensor make_generator(std::int64_t words, std::function<Tensor()> first);

Tensor current_generator();

// The state of a generator that has made no draw. Without a seed it differs each time.
Tensor first_state(std::optional<std::uint64_t> seed);

// The key for one draw, which advances the generator that `seed` chooses, if it is not a key
// itself.
Tensor next_key(const random::Seed& seed);

// While the result lives, draws come from a new generator with this seed.
Scope private_generator(std::uint64_t seed);

// The seed for the initial value of variable `name`. It is the same in every build.
std::uint64_t seed_for_name(std::uint64_t seed, std::string_view name);

}  // namespace reel::detail
