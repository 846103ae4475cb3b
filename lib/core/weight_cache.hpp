// What is computed from weights alone, such as a packed matrix or a cast, is kept with the weights'
// buffer. So eager calls and all plans share it, and it is freed with them. A buffer's elements
// change only after `claim_buffer`, which starts a new version; no stale result outlives that.
#pragma once

#include <span>

#include "base/function_ref.hpp"
#include "core/attributes.hpp"
#include "core/body.hpp"

namespace reel::detail {

// Some elements of a buffer.
struct WeightView {
  const BufferHeader* buffer;
  const Array* array;
};

inline WeightView weight_view(const Tensor& x) { return {body(x).buffer.get(), &body(x)}; }

// Only a variable's value and a plan's constant count as weights. Results are not kept for others,
// which seldom come again.
inline bool holds_weights(const BufferHeader* buffer) {
  return buffer != nullptr && buffer->cache.load(std::memory_order_relaxed) != nullptr;
}

// In elements. A smaller one is packed or cast in less time than it takes to find the result.
inline constexpr std::int64_t smallest_cached_variable = 4096;

// False for borrowed memory, whose owner may change it at any time.
bool mark_as_weights(const BufferHeader* buffer);

// The result of `make`, which is called only if no result is kept for this `recipe` and these
// versions of the `sources`. It is kept with the first of them, and must share no buffer with any.
Tensor derived_from(std::span<const WeightView> sources, Attributes recipe,
                    FunctionRef<Tensor()> make);

// The same from the second request for one version, and else undefined. So a training step, which
// asks once before each update, takes no memory for it.
Tensor derived_if_reused(WeightView source, Attributes recipe, FunctionRef<Tensor()> make);

// Drops all kept results.
void clear_weight_cache() noexcept;

}  // namespace reel::detail
