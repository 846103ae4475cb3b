#pragma once

#include <optional>

#include <reel/tensor.hpp>

#pragma GCC visibility push(default)
namespace reel {

/// Options of `attention`. `mask` and `bias` broadcast against [..., queries, keys].
struct AttentionOptions {
  Tensor mask{};                  ///< True where a query may see a key.
  Tensor bias{};                  ///< Added to the scaled scores.
  bool causal = false;            ///< Query i sees only the keys up to i.
  std::optional<double> scale{};  ///< By default, 1 / sqrt(depth).
};

/// softmax(query key' * scale) value, for a `query` of [..., queries, depth], a `key` of
/// [..., keys, depth] and a `value` of [..., keys, width]. The leading axes, such as batch and
/// heads, broadcast. A query that may see no key gives zeros. What a query may not see, by the
/// mask, by `causal` or by a bias of -inf, has no part in its result or gradients, even a NaN.
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

}  // namespace reel
#pragma GCC visibility pop
