#pragma once

#include <optional>

#include <reel/random.hpp>
#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Options of `attention`. `mask` and `bias` broadcast against [..., queries, keys].
struct AttentionOptions {
  Tensor mask{};                  ///< True where a query may see a key.
  Tensor bias{};                  ///< Added to the scaled scores.
  bool causal = false;            ///< Query i sees only the keys up to i.
  std::optional<double> scale{};  ///< By default, 1 / sqrt(depth).
  /// An integer scalar: only so many of the first keys count, as in a cache that is not full. The
  /// queries are the last of those positions, so `causal` lets query i of n see up to key
  /// length - n + i.
  Tensor length{};
  double dropout = 0;   ///< The share of the weights that are dropped; the others grow to match.
  random::Seed seed{};  ///< Of dropout.
};

/// softmax(query key' * scale) value, for a `query` of [..., queries, depth], a `key` of
/// [..., keys, depth] and a `value` of [..., keys, width]. The leading axes, such as batch and
/// heads, broadcast. Keys and values may also have fewer heads (axis -3) than the queries, each
/// for a run of query heads. It never holds all the scores. A query that may see no key gives
/// zeros. What a query may not see, by the mask, by `causal` or by a bias of -inf, has no part in
/// its result or gradients, even a NaN.
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

/// Options of `rotary`.
struct RotaryOptions {
  double base = 10000;  ///< Pair i turns by base ^ (-2 i / depth) for each position.
  /// A vector of those rates, in their place. With fewer than depth / 2, the last elements stay.
  Tensor frequencies{};
  /// A pair is two neighbours. By default, element i goes with element i + the number of pairs.
  bool interleaved = false;
};

/// Rotary position embedding: turns the pairs in each row of `x` by angles in proportion to the
/// row's position. `positions` broadcasts against all axes of `x` but the last.
///
///     Tensor queries = random::normal({2, 4, 10, 16});  // [batch, heads, positions, depth]
///     rotary(queries, arange(10));
Tensor rotary(const Tensor& x, const Tensor& positions, const RotaryOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
