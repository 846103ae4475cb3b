#include <reel/attention.hpp>

#include <cmath>

#include "ops/all.hpp"

namespace reel {

using namespace detail;

namespace {

Tensor earlier_keys(const Tensor& query, const Tensor& key) {
  return arange(extent_of(key, -2)) <= expand_dims(arange(extent_of(query, -2)), 1);
}

}  // namespace

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  return in_floats("attention", query, [&](const Tensor& wide) {
    const auto widened = [&](const Tensor& x) {
      require_same_type(query, x);
      return cast(x, wide.dtype());
    };
    for (const Tensor& matrices : {query, key, value}) known_rank(matrices, 2);
    const Tensor scale = options.scale ? tensor(*options.scale, wide.dtype())
                                       : rsqrt(cast(extent_of(query, -1), wide.dtype()));
    Tensor scores = matmul(wide * scale, widened(key), {.transpose_b = true});
    if (options.bias.defined()) scores = std::move(scores) + widened(options.bias);
    if (options.causal) scores = where(earlier_keys(query, key), std::move(scores), -INFINITY);
    if (options.mask.defined()) {
      if (options.mask.dtype() != boolean) {
        fail("the mask must be bool, got {}", describe(options.mask));
      }
      scores = where(options.mask, std::move(scores), -INFINITY);
    }
    if (!options.mask.defined() && !options.bias.defined()) {
      return matmul(softmax(scores), widened(value));
    }
    // A row of only -inf would make NaN, in the gradient too.
    const Tensor sees_any = max(stop_gradient(scores), -1, true) != -INFINITY;
    return where(sees_any, matmul(softmax(where(sees_any, std::move(scores), 0)), widened(value)),
                 0);
  });
}

}  // namespace reel
